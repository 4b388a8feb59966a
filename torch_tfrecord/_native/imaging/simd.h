/* Compiler differences, and the run-time choice between vector instructions and plain C.

   Every ARM64 processor has NEON, so there the compiler vectorises the plain loops of resizing, conversion and
   augmentation. What it cannot vectorise is written once for both processors, with the operations of lanes.h. */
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

#ifdef __AARCH64EL__
#define HAVE_NEON 1
#include <arm_neon.h>
#else
#define HAVE_NEON 0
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
extern bool use_vectors;

bool processor_has_vectors(void);

#if HAVE_AVX2
/* A batch outgrows the cache, and the processor's own prefetching stops at each page's end. */
AVX2 INLINE void fetch_ahead(const void *at) { _mm_prefetch((const char *)((uintptr_t)at + 3072), _MM_HINT_T1); }

AVX2 INLINE __m256i load32(const void *from) { return _mm256_loadu_si256((const __m256i *)from); }

AVX2 INLINE void store32(void *to, __m256i bytes) { _mm256_storeu_si256((__m256i *)to, bytes); }

AVX2 INLINE __m256i load_halves(const void *low, const void *high)
{
    return _mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128(low)), _mm_loadu_si128(high), 1);
}

AVX2 INLINE __m256 load8_as_floats(const void *from)
{
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)from)));
}
#endif

#endif
