/* HighwayHash (Alakuijala, Cox and Wassenberg, 2016), with its main loop on AVX2 where there is that. */
#include "highway.h"

#include "vectors.h"

enum { LANES = 4, PACKET = 32 };

typedef struct {
    uint64_t v0[LANES], v1[LANES], mul0[LANES], mul1[LANES];
} State;

static uint64_t swap_halves(uint64_t word) { return word >> 32 | word << 32; }

/* Mixes the bytes of two lanes, in the order of ZIPPER below, into two others. */
static void add_zipped(const uint64_t *from, uint64_t *to) {
    uint64_t a = from[0], b = from[1];
    to[0] += ((a & 0xFF000000) | (b & 0xFF00000000)) >> 24 | ((a & 0xFF0000000000) | (b & 0xFF000000000000)) >> 16 |
             (a & 0xFF0000) | (a & 0xFF00) << 32 | (b & 0xFF00000000000000) >> 8 | a << 56;
    to[1] += ((b & 0xFF000000) | (a & 0xFF00000000)) >> 24 | (b & 0xFF0000) | (b & 0xFF0000000000) >> 16 |
             (b & 0xFF00) << 24 | (a & 0xFF000000000000) >> 8 | (b & 0xFF) << 48 | (a & 0xFF00000000000000);
}

static void update(State *state, const uint8_t *packet) {
    for (int i = 0; i < LANES; i++) {
        state->v1[i] += state->mul0[i] + load64(packet + 8 * i);
        state->mul0[i] ^= (state->v1[i] & 0xFFFFFFFF) * (state->v0[i] >> 32);
        state->v0[i] += state->mul1[i];
        state->mul1[i] ^= (state->v0[i] & 0xFFFFFFFF) * (state->v1[i] >> 32);
    }
    for (int i = 0; i < LANES; i += 2) add_zipped(state->v1 + i, state->v0 + i);
    for (int i = 0; i < LANES; i += 2) add_zipped(state->v0 + i, state->v1 + i);
}

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#define HAS_AVX2 (vector_limit >= NARROW_VECTORS && __builtin_cpu_supports("avx2"))
#define ZIPPER 3, 12, 2, 5, 14, 1, 15, 0, 11, 4, 10, 13, 9, 6, 8, 7
#define LOAD(at) _mm256_loadu_si256((const __m256i *)(at))
#define STORE(at, value) _mm256_storeu_si256((__m256i *)(at), value)

__attribute__((target("avx2"))) static void update_on_avx2(State *state, const uint8_t *data, size_t packets) {
    const __m256i zipper = _mm256_setr_epi8(ZIPPER, ZIPPER);
    __m256i v0 = LOAD(state->v0), v1 = LOAD(state->v1), mul0 = LOAD(state->mul0), mul1 = LOAD(state->mul1);
    for (; packets; packets--, data += PACKET) {
        v1 = _mm256_add_epi64(v1, _mm256_add_epi64(mul0, LOAD(data)));
        mul0 = _mm256_xor_si256(mul0, _mm256_mul_epu32(v1, _mm256_srli_epi64(v0, 32)));
        v0 = _mm256_add_epi64(v0, mul1);
        mul1 = _mm256_xor_si256(mul1, _mm256_mul_epu32(v0, _mm256_srli_epi64(v1, 32)));
        v0 = _mm256_add_epi64(v0, _mm256_shuffle_epi8(v1, zipper));
        v1 = _mm256_add_epi64(v1, _mm256_shuffle_epi8(v0, zipper));
    }
    STORE(state->v0, v0), STORE(state->v1, v1), STORE(state->mul0, mul0), STORE(state->mul1, mul1);
}
#endif

static void update_packets(State *state, const uint8_t *data, size_t packets) {
#ifdef HAS_AVX2
    if (HAS_AVX2) {
        update_on_avx2(state, data, packets);
        return;
    }
#endif
    for (; packets; packets--, data += PACKET) update(state, data);
}

/* For the last 1 to 31 bytes. */
static void update_remainder(State *state, const uint8_t *data, unsigned size) {
    for (int i = 0; i < LANES; i++) {
        uint32_t low = (uint32_t)state->v1[i], high = (uint32_t)(state->v1[i] >> 32);
        state->v0[i] += (uint64_t)size << 32 | size;
        state->v1[i] = (uint64_t)(high << size | high >> (32 - size)) << 32 | (low << size | low >> (32 - size));
    }
    uint8_t packet[PACKET] = {0};
    unsigned odd = size % 4, whole = size - odd;
    memcpy(packet, data, whole);
    if (size >= 16) {
        memcpy(packet + PACKET - 4, data + size - 4, 4);
    } else if (odd) {
        packet[16] = data[whole];
        packet[17] = data[whole + odd / 2];
        packet[18] = data[size - 1];
    }
    update(state, packet);
}

static State absorb(const uint8_t *key, const uint8_t *data, size_t size, int last_rounds) {
    State state = {
        .mul0 = {0xDBE6D5D5FE4CCE2F, 0xA4093822299F31D0, 0x13198A2E03707344, 0x243F6A8885A308D3},
        .mul1 = {0x3BD39E10CB0EF593, 0xC0ACF169B5F18A8C, 0xBE5466CF34E90C6C, 0x452821E638D01377},
    };
    for (int i = 0; i < LANES; i++) {
        state.v0[i] = state.mul0[i] ^ load64(key + 8 * i);
        state.v1[i] = state.mul1[i] ^ swap_halves(load64(key + 8 * i));
    }
    update_packets(&state, data, size / PACKET);
    if (size % PACKET) update_remainder(&state, data + size - size % PACKET, size % PACKET);
    for (int round = 0; round < last_rounds; round++) {
        uint64_t permuted[LANES];
        for (int i = 0; i < LANES; i++) permuted[i] = swap_halves(state.v0[i ^ 2]);
        update(&state, (const uint8_t *)permuted);
    }
    return state;
}

uint64_t highway_hash(const uint8_t *data, size_t size) {
    State state = absorb((const uint8_t *)"Riegeli/records\nRiegeli/records\n", data, size, 4);
    return state.v0[0] + state.v1[0] + state.mul0[0] + state.mul1[0];
}

void keyed_highway_hash(const uint8_t *key, const uint8_t *data, size_t size, uint64_t hash[2]) {
    State state = absorb(key, data, size, 6);
    for (int i = 0; i < 2; i++) hash[i] = state.v0[i] + state.mul0[i] + state.v1[2 + i] + state.mul1[2 + i];
}
