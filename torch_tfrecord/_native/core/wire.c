#include "wire.h"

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
#endif

bool read_packed_varints(Range run, Vector *values) {
#ifdef WIDE
    if (__builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vbmi2")) read_wide(&run, values);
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
