/* Compiler differences, and the run-time choice between AVX2 and plain C. */
#ifndef TTR_IMAGING_SIMD_H
#define TTR_IMAGING_SIMD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))
#define HAVE_AVX2 1
#include <immintrin.h>
#else
#define HAVE_AVX2 0
#endif

#if defined(__GNUC__) || defined(__clang__)
#define AVX2 __attribute__((target("avx2,bmi2")))
#define INLINE static inline __attribute__((always_inline))
#define RARELY(condition) __builtin_expect(!!(condition), 0)
#else
#define AVX2
#define INLINE static __forceinline
#define RARELY(condition) (condition)
#endif

/* GCC unrolls a short loop before it tries to vectorise it, and then does worse. */
#if defined(__GNUC__) && !defined(__clang__)
#define KEEP_LOOP _Pragma("GCC unroll 1")
#else
#define KEEP_LOOP
#endif

/* Both paths give the same bits. */
extern bool use_avx2;

bool processor_has_avx2(void);

#if HAVE_AVX2
/* A batch outgrows the cache, and the processor's own prefetching stops at each page's end. */
AVX2 INLINE void fetch_ahead(const void *at) { _mm_prefetch((const char *)((uintptr_t)at + 3072), _MM_HINT_T1); }

AVX2 INLINE __m128i load16(const void *from) { return _mm_loadu_si128((const __m128i *)from); }

AVX2 INLINE void store16(void *to, __m128i bytes) { _mm_storeu_si128((__m128i *)to, bytes); }

AVX2 INLINE __m256i load32(const void *from) { return _mm256_loadu_si256((const __m256i *)from); }

AVX2 INLINE void store32(void *to, __m256i bytes) { _mm256_storeu_si256((__m256i *)to, bytes); }

AVX2 INLINE __m256i load_halves(const void *low, const void *high)
{
    return _mm256_inserti128_si256(_mm256_castsi128_si256(load16(low)), load16(high), 1);
}

/* A square of 16 bytes a side. Four riffles of its rows make a transpose. */
AVX2 INLINE void transpose_bytes(const uint8_t *from, ptrdiff_t from_step, uint8_t *to, ptrdiff_t to_step)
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

AVX2 INLINE __m256 load8_as_floats(const void *from)
{
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)from)));
}
#endif

#endif
