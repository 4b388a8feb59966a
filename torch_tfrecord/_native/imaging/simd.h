/* Compiler differences, and the run-time choice between AVX2 and plain C. */
#ifndef TTR_IMAGING_SIMD_H
#define TTR_IMAGING_SIMD_H

#include <stdbool.h>

#if defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))
#define HAVE_AVX2 1
#include <immintrin.h>
#else
#define HAVE_AVX2 0
#endif

#if defined(__GNUC__) || defined(__clang__)
#define AVX2 __attribute__((target("avx2")))
#define INLINE static inline __attribute__((always_inline))
#else
#define AVX2
#define INLINE static __forceinline
#endif

/* Both paths give the same bits. */
extern bool use_avx2;

bool processor_has_avx2(void);

#if HAVE_AVX2
AVX2 INLINE __m128i load16(const void *from) { return _mm_loadu_si128((const __m128i *)from); }

AVX2 INLINE void store16(void *to, __m128i bytes) { _mm_storeu_si128((__m128i *)to, bytes); }

AVX2 INLINE __m256 load8_as_floats(const void *from)
{
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)from)));
}
#endif

#endif
