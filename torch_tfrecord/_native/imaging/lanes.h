/* Sixteen bytes side by side, with the same operations on x86 and on ARM. A mask has 255 or 0 in each lane. */
#ifndef TTR_IMAGING_LANES_H
#define TTR_IMAGING_LANES_H

#include "simd.h"

#define HAVE_LANES (HAVE_AVX2 || HAVE_NEON)

#if HAVE_AVX2

/* Marks a function that uses them. */
#define LANES AVX2
typedef __m128i Lanes;

LANES INLINE Lanes load16(const void *from) { return _mm_loadu_si128((const __m128i *)from); }
LANES INLINE void store16(void *to, Lanes bytes) { _mm_storeu_si128((__m128i *)to, bytes); }
LANES INLINE Lanes all_of(uint8_t value) { return _mm_set1_epi8((char)value); }
LANES INLINE Lanes both(Lanes a, Lanes b) { return _mm_and_si128(a, b); }
LANES INLINE Lanes either(Lanes a, Lanes b) { return _mm_or_si128(a, b); }
LANES INLINE Lanes plus(Lanes a, Lanes b) { return _mm_add_epi8(a, b); }
LANES INLINE Lanes least(Lanes a, Lanes b) { return _mm_min_epu8(a, b); }
LANES INLINE Lanes distance(Lanes a, Lanes b) { return either(_mm_subs_epu8(a, b), _mm_subs_epu8(b, a)); }
LANES INLINE Lanes equal(Lanes a, Lanes b) { return _mm_cmpeq_epi8(a, b); }
LANES INLINE Lanes at_most(Lanes a, Lanes b) { return equal(least(a, b), a); }
LANES INLINE Lanes chosen(Lanes mask, Lanes yes, Lanes no) { return _mm_blendv_epi8(no, yes, mask); }
LANES INLINE Lanes picked(Lanes bytes, Lanes places) { return _mm_shuffle_epi8(bytes, places); }
LANES INLINE Lanes without_first(Lanes bytes) { return _mm_srli_si128(bytes, 1); }

/* The first lane of `lead`, and then all but the last of `bytes`. */
LANES INLINE Lanes led_by(Lanes lead, Lanes bytes) { return _mm_alignr_epi8(bytes, _mm_slli_si128(lead, 15), 15); }

LANES INLINE Lanes mean_rounded_down(Lanes a, Lanes b)
{
    return _mm_sub_epi8(_mm_avg_epu8(a, b), both(_mm_xor_si128(a, b), all_of(1)));
}

/* A square of 16 bytes a side. Four riffles of its rows make a transpose. */
LANES INLINE void transpose_bytes(const uint8_t *from, ptrdiff_t from_step, uint8_t *to, ptrdiff_t to_step)
{
    __m256i rows[8], other[8];
    for (int i = 0; i < 8; i++)
        rows[i] = load_halves(from + i * from_step, from + (i + 8) * from_step);
    /* The halves of the registers do three of them side by side, and the fourth is a swap of quarters. */
    for (int riffle = 0; riffle < 3; riffle++) {
        for (int i = 0; i < 4; i++) {
            other[2 * i] = _mm256_unpacklo_epi8(rows[i], rows[4 + i]);
            other[2 * i + 1] = _mm256_unpackhi_epi8(rows[i], rows[4 + i]);
        }
        for (int i = 0; i < 8; i++)
            rows[i] = other[i];
    }
    for (int i = 0; i < 8; i++) {
        __m256i pair = _mm256_permute4x64_epi64(rows[i], 0xD8);
        store16(to + 2 * i * to_step, _mm256_castsi256_si128(pair));
        store16(to + (2 * i + 1) * to_step, _mm256_extracti128_si256(pair, 1));
    }
}

#elif HAVE_NEON

#define LANES
typedef uint8x16_t Lanes;

INLINE Lanes load16(const void *from) { return vld1q_u8(from); }
INLINE void store16(void *to, Lanes bytes) { vst1q_u8(to, bytes); }
INLINE Lanes all_of(uint8_t value) { return vdupq_n_u8(value); }
INLINE Lanes both(Lanes a, Lanes b) { return vandq_u8(a, b); }
INLINE Lanes either(Lanes a, Lanes b) { return vorrq_u8(a, b); }
INLINE Lanes plus(Lanes a, Lanes b) { return vaddq_u8(a, b); }
INLINE Lanes least(Lanes a, Lanes b) { return vminq_u8(a, b); }
INLINE Lanes distance(Lanes a, Lanes b) { return vabdq_u8(a, b); }
INLINE Lanes equal(Lanes a, Lanes b) { return vceqq_u8(a, b); }
INLINE Lanes at_most(Lanes a, Lanes b) { return vcleq_u8(a, b); }
INLINE Lanes chosen(Lanes mask, Lanes yes, Lanes no) { return vbslq_u8(mask, yes, no); }
INLINE Lanes picked(Lanes bytes, Lanes places) { return vqtbl1q_u8(bytes, places); }
INLINE Lanes without_first(Lanes bytes) { return vextq_u8(bytes, all_of(0), 1); }
INLINE Lanes led_by(Lanes lead, Lanes bytes) { return vextq_u8(vdupq_laneq_u8(lead, 0), bytes, 15); }
INLINE Lanes mean_rounded_down(Lanes a, Lanes b) { return vhaddq_u8(a, b); }

INLINE void transpose_bytes(const uint8_t *from, ptrdiff_t from_step, uint8_t *to, ptrdiff_t to_step)
{
    Lanes rows[16], other[16];
    for (int i = 0; i < 16; i++)
        rows[i] = load16(from + i * from_step);
    for (int riffle = 0; riffle < 4; riffle++) {
        for (int i = 0; i < 8; i++) {
            other[2 * i] = vzip1q_u8(rows[i], rows[8 + i]);
            other[2 * i + 1] = vzip2q_u8(rows[i], rows[8 + i]);
        }
        for (int i = 0; i < 16; i++)
            rows[i] = other[i];
    }
    for (int i = 0; i < 16; i++)
        store16(to + i * to_step, rows[i]);
}

#endif
#endif
