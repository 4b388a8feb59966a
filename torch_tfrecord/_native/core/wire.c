#include "wire.h"

#include "vectors.h"

#ifdef _MSC_VER
#include <intrin.h>
static inline unsigned lowest_bit(uint64_t bits) {
    unsigned long index;
    _BitScanForward64(&index, bits);
    return index;
}
#else
static inline unsigned lowest_bit(uint64_t bits) { return (unsigned)__builtin_ctzll(bits); }
#endif

enum { STRETCH = 64 };

/* Bit i says whether byte i is the last of a varint. The multiplication gathers eight top bits. */
static inline uint64_t final_bytes(const uint8_t *at) {
    uint64_t continued = 0;
    for (int i = 0; i < STRETCH; i += 8)
        continued |= ((load64(at + i) & 0x8080808080808080u) * 0x0002040810204081u >> 56) << i;
    return ~continued;
}

/* Decodes the varints that end within the next STRETCH bytes. Finding their ends first means that no
 * value waits for the one before it. Returns how many there were, or 0 if they are malformed. */
static inline size_t read_stretch(Range *run, uint64_t *restrict out) {
    const uint8_t *restrict at = run->at;
    uint64_t ends = final_bytes(at);
    if (ends == UINT64_MAX) {
        for (int i = 0; i < STRETCH; i++) out[i] = at[i];
        run->at += STRETCH;
        return STRETCH;
    }
    size_t count = 0;
    unsigned start = 0;
    for (; ends; ends &= ends - 1) {
        unsigned end = lowest_bit(ends) + 1;
        if (end - start <= 4) {
            uint32_t word = load32(at + start) & 0x7F7F7F7Fu >> (32 - 8 * (end - start));
            word = (word & 0x007F007F) | (word & 0x7F007F00) >> 1;
            out[count++] = (word & 0x3FFF) | (word & 0x3FFF0000) >> 2;
        } else if (!read_varint(&(Range){run->at + start, run->at + end}, &out[count++])) {
            return 0;
        }
        start = end;
    }
    run->at += start;
    return count;
}

#if defined(__x86_64__) && !defined(_WIN32)
#include <immintrin.h>
#define WIDE __attribute__((target("avx512f,avx512bw,avx512vbmi,avx512vbmi2,popcnt,lzcnt")))

/* With AVX-512, eight varints at a time are each moved into a lane of their own. It decodes up to the end,
 * or to the first stretch that holds a varint of more than eight bytes. */
WIDE static void read_wide(Range *run, Vector *values) {
    const __m512i place = _mm512_set1_epi64(0x0706050403020100), eight = _mm512_set1_epi8(8);
    const __m512i lane = _mm512_mullox_epi64(_mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7), _mm512_set1_epi8(1));
    const __m512i index = _mm512_add_epi8(_mm512_slli_epi64(lane, 3), place);
    while (run->at < run->end && vector_reserve(values, STRETCH * 8)) {
        uint64_t present = range_size(*run) < STRETCH ? (UINT64_C(1) << range_size(*run)) - 1 : UINT64_MAX;
        __m512i bytes = _mm512_maskz_loadu_epi8(present, run->at);
        uint64_t continued = _mm512_movepi8_mask(bytes), ends = ~continued & present;
        for (int span = 1; span < 8; span *= 2) continued &= continued >> span;
        if (continued || !ends) return;
        __m512i firsts = _mm512_maskz_compress_epi8(ends << 1 | 1, index), which = lane;
        __m512i lasts = _mm512_maskz_compress_epi8(ends, index);
        size_t size = 8 * (size_t)__builtin_popcountll(ends);
        bytes = _mm512_and_si512(bytes, _mm512_set1_epi8(127));
        for (size_t done = 0; done < size; done += 64, which = _mm512_add_epi8(which, eight)) {
            __m512i from = _mm512_add_epi8(_mm512_permutexvar_epi8(which, firsts), place);
            __mmask64 own = _mm512_cmple_epu8_mask(from, _mm512_permutexvar_epi8(which, lasts));
            __m512i bits = _mm512_maskz_permutexvar_epi8(own, from, bytes);
            /* Groups of 7 bits join into 14, 28 and then 56. */
            bits = _mm512_maddubs_epi16(_mm512_set1_epi16((short)0x8001), bits);
            bits = _mm512_madd_epi16(bits, _mm512_set1_epi32(0x40000001));
            bits = _mm512_or_si512(_mm512_maskz_mov_epi32(0x5555, bits), _mm512_slli_epi64(_mm512_srli_epi64(bits, 32), 28));
            _mm512_storeu_si512(values->data + values->size + done, bits);
        }
        values->size += size;
        run->at += STRETCH - __builtin_clzll(ends);
    }
}

#define NARROW __attribute__((target("avx2,popcnt")))

NARROW static inline __m256i load256(const void *at) { return _mm256_loadu_si256((const __m256i *)at); }

/* Bit i is the top bit of byte i of a stretch. */
NARROW static inline uint64_t top_bits(const uint8_t *at) {
    return (uint32_t)_mm256_movemask_epi8(load256(at)) | (uint64_t)(uint32_t)_mm256_movemask_epi8(load256(at + 32)) << 32;
}

/* Decodes the varints of up to four bytes that `spread` picks from 16 bytes. It writes 8 values. */
NARROW static inline void read_eight(const uint8_t *at, const uint32_t *spread, uint8_t *out) {
    __m256i bits = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)at));
    bits = _mm256_shuffle_epi8(bits, load256(spread));
    __m256i finals = _mm256_andnot_si256(bits, _mm256_set1_epi8(-128));
    /* Subtracting one sets the bits below the first final byte's top bit, and no other low bit. */
    __m256i own = _mm256_and_si256(_mm256_sub_epi32(finals, _mm256_set1_epi32(1)), _mm256_set1_epi8(127));
    bits = _mm256_maddubs_epi16(_mm256_set1_epi16((short)0x8001), _mm256_and_si256(bits, own));
    bits = _mm256_madd_epi16(bits, _mm256_set1_epi32(0x40000001));
    _mm256_storeu_si256((__m256i *)out, _mm256_cvtepu32_epi64(_mm256_castsi256_si128(bits)));
    _mm256_storeu_si256((__m256i *)out + 1, _mm256_cvtepu32_epi64(_mm256_extracti128_si256(bits, 1)));
}

/* Makes a value of each of four bytes. */
NARROW static inline void widen_four(const uint8_t *at, uint8_t *out) {
    _mm256_storeu_si256((__m256i *)out, _mm256_cvtepu8_epi64(_mm_cvtsi32_si128((int)load32(at))));
}

static bool has_narrow_vectors(void) { return __builtin_cpu_supports("avx2"); }

#elif defined(__AARCH64EL__) && !defined(_WIN32)
#include <arm_neon.h>
#define NARROW

/* The same four functions for NEON. */
static inline uint64_t top_bits(const uint8_t *at) {
    const uint8x16_t weights = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201));
    uint8x16_t bits[4];
    for (int i = 0; i < 4; i++) bits[i] = vandq_u8(vcgeq_u8(vld1q_u8(at + 16 * i), vdupq_n_u8(128)), weights);
    uint8x16_t sums = vpaddq_u8(vpaddq_u8(bits[0], bits[1]), vpaddq_u8(bits[2], bits[3]));
    return vgetq_lane_u64(vreinterpretq_u64_u8(vpaddq_u8(sums, sums)), 0);
}

static inline void store_four(uint32x4_t values, uint8_t *out) {
    vst1q_u8(out, vreinterpretq_u8_u64(vmovl_u32(vget_low_u32(values))));
    vst1q_u8(out + 16, vreinterpretq_u8_u64(vmovl_high_u32(values)));
}

static inline void read_eight(const uint8_t *at, const uint32_t *spread, uint8_t *out) {
    for (int i = 0; i < 8; i += 4) {
        uint32x4_t bits = vreinterpretq_u32_u8(vqtbl1q_u8(vld1q_u8(at), vreinterpretq_u8_u32(vld1q_u32(spread + i))));
        uint32x4_t finals = vbicq_u32(vdupq_n_u32(0x80808080), bits);
        uint32x4_t own = vandq_u32(vsubq_u32(finals, vdupq_n_u32(1)), vdupq_n_u32(0x7F7F7F7F));
        uint16x8_t pairs = vreinterpretq_u16_u32(vandq_u32(bits, own));
        bits = vreinterpretq_u32_u16(vsliq_n_u16(pairs, vshrq_n_u16(pairs, 8), 7));
        store_four(vsliq_n_u32(bits, vshrq_n_u32(bits, 16), 14), out + 8 * i);
    }
}

static inline void widen_four(const uint8_t *at, uint8_t *out) {
    store_four(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(load32(at))))), out);
}

static bool has_narrow_vectors(void) { return true; }
#endif

#ifdef NARROW
/* By the mask of where varints start among eight bytes: a shuffle that gives each its first four bytes. */
static uint32_t spreads[256][8];

__attribute__((constructor)) static void fill_spreads(void) {
    for (uint32_t starts = 0; starts < 256; starts++)
        for (uint32_t place = 0, lane = 0; place < 8; place++)
            if (starts >> place & 1) spreads[starts][lane++] = place * 0x01010101 + 0x03020100;
}

/* It decodes up to the end, or to the first stretch that holds a varint of more than four bytes. */
NARROW static void read_narrow(Range *run, Vector *values) {
    uint8_t padded[STRETCH + 8] = {0};
    while (run->at < run->end && vector_reserve(values, STRETCH * 8)) {
        size_t left = range_size(*run);
        const uint8_t *at = left < sizeof padded ? memcpy(padded, run->at, left) : run->at;
        uint64_t continued = top_bits(at);
        uint64_t present = left < STRETCH ? (UINT64_C(1) << left) - 1 : UINT64_MAX, ends = ~continued & present;
        for (int span = 1; span < 4; span *= 2) continued &= continued >> span;
        if (continued & present || !ends) return;
        int unfinished = __builtin_clzll(ends);
        uint64_t starts = (ends << 1 | 1) & UINT64_MAX >> unfinished;
        uint8_t *out = values->data + values->size;
        for (int i = 0; i < STRETCH * 8; i += CACHE_LINE) prepare_to_write(out + i);
        if (ends == UINT64_MAX)
            for (int i = 0; i < STRETCH; i += 4, out += 32) widen_four(at + i, out);
        else
            for (int i = 0; i < STRETCH; i += 8, out += 8 * __builtin_popcount(starts & 255), starts >>= 8)
                read_eight(at + i, spreads[starts & 255], out);
        values->size = (size_t)(out - values->data);
        run->at += STRETCH - unfinished;
    }
}
#endif

bool read_packed_varints(Range run, Vector *values) {
#ifdef WIDE
    if (vector_limit >= WIDE_VECTORS && __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vbmi2"))
        read_wide(&run, values);
    else
#endif
#ifdef NARROW
    if (vector_limit >= NARROW_VECTORS && has_narrow_vectors())
        read_narrow(&run, values);
#endif
    while (range_size(run) >= STRETCH + 4 && vector_reserve(values, STRETCH * 8)) {
        size_t count = read_stretch(&run, (uint64_t *)(values->data + values->size));
        if (!count) return false;
        values->size += count * 8;
    }
    for (uint64_t value; run.at < run.end;)
        if (!read_varint(&run, &value) || !vector_append64(values, value)) return false;
    return true;
}
