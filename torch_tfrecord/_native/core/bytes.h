/* Byte ranges, little-endian loads and a growing array. */
#ifndef TTR_BYTES_H
#define TTR_BYTES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The C core needs a little-endian processor"
#endif

typedef struct {
    const uint8_t *at, *end;
} Range;

static inline size_t range_size(Range range) { return (size_t)(range.end - range.at); }

static inline uint32_t load32(const uint8_t *at) {
    uint32_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

static inline uint64_t load64(const uint8_t *at) {
    uint64_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

enum { CACHE_LINE = 64 };

/* Asks for output that is soon due. A batch outgrows the cache, and the processor's own prefetching stops
 * at each page's end. */
static inline void prepare_to_write(const uint8_t *at) {
#ifdef __GNUC__
    __builtin_prefetch((const void *)((uintptr_t)at + 2048), 1, 2);
#else
    (void)at;
#endif
}

typedef struct {
    uint8_t *data;
    size_t size, capacity;
    bool fixed; /* The memory is somebody else's and cannot grow. */
} Vector;

/* Makes room for `extra` more bytes. */
static inline bool vector_reserve(Vector *vector, size_t extra) {
    if (extra <= vector->capacity - vector->size) return true;
    if (vector->fixed || extra > SIZE_MAX / 4 || vector->size > SIZE_MAX / 4) return false;
    size_t capacity = vector->size + (extra > vector->size ? extra : vector->size) + 256;
    uint8_t *data = realloc(vector->data, capacity);
    if (!data) return false;
    vector->data = data;
    vector->capacity = capacity;
    return true;
}

static inline bool vector_append(Vector *vector, const void *data, size_t size) {
    if (!size) return true;
    if (!vector_reserve(vector, size)) return false;
    memcpy(vector->data + vector->size, data, size);
    vector->size += size;
    return true;
}

static inline bool vector_append64(Vector *vector, uint64_t value) {
    return vector_append(vector, &value, sizeof value);
}

#endif
