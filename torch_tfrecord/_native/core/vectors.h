/* A ceiling on the instructions in use, so that tests and fuzzing reach every path that a processor has. */
#ifndef TTR_VECTORS_H
#define TTR_VECTORS_H

/* Each path gives the same results. */
typedef enum {
    NO_VECTORS,
    NARROW_VECTORS, /* SSE4.2 and AVX2; NEON and ARM's CRC instructions. */
    WIDE_VECTORS,   /* AVX-512. */
    VECTOR_LEVELS
} VectorLevel;

/* Change it only while no other thread is in the core. */
extern VectorLevel vector_limit;

#endif
