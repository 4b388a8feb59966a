#include "simd.h"

bool use_vectors;

#if !HAVE_AVX2

bool processor_has_vectors(void) { return HAVE_NEON; }

#elif defined(_MSC_VER)

#include <intrin.h>

#ifdef __clang__
__attribute__((target("xsave")))
#endif
bool processor_has_vectors(void)
{
    const int osxsave_and_avx = 1 << 27 | 1 << 28, avx2_and_bmi2 = 1 << 5 | 1 << 8;
    int registers[4];
    __cpuid(registers, 1);
    /* The system must also save the wide registers on a switch. */
    if ((registers[2] & osxsave_and_avx) != osxsave_and_avx || (_xgetbv(0) & 6) != 6)
        return false;
    __cpuidex(registers, 7, 0);
    return (registers[1] & avx2_and_bmi2) == avx2_and_bmi2;
}

#else

bool processor_has_vectors(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"); }

#endif
