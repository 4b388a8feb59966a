/* Protobuf's wire format. Readers advance their range and return false on anything malformed. */
#ifndef TTR_WIRE_H
#define TTR_WIRE_H

#include "bytes.h"

enum { VARINT = 0, FIXED64 = 1, DELIMITED = 2, FIXED32 = 5 };
#define TAG(field, type) ((field) << 3 | (type))

enum { FIRST = TAG(1, DELIMITED), SECOND = TAG(2, DELIMITED) };

/* The fields of a Feature. DOUBLE is a FLOAT list delivered as float64. */
typedef enum { BYTES = 1, FLOAT = 2, INT64 = 3, DOUBLE = 4 } Kind;

static inline bool read_varint(Range *range, uint64_t *value) {
    if (range->at < range->end && *range->at < 128) {
        *value = *range->at++;
        return true;
    }
    uint64_t sum = 0;
    for (int shift = 0; shift < 70 && range->at < range->end; shift += 7) {
        uint8_t byte = *range->at++;
        sum |= (uint64_t)(byte & 127) << shift;
        if (byte < 128) {
            *value = sum;
            return true;
        }
    }
    return false;
}

static inline bool read_bytes(Range *range, uint64_t size, Range *bytes) {
    if (size > range_size(*range)) return false;
    *bytes = (Range){range->at, range->at + size};
    range->at += size;
    return true;
}

static inline bool read_delimited(Range *range, Range *body) {
    uint64_t size;
    return read_varint(range, &size) && read_bytes(range, size, body);
}

/* The next field, if it has this tag. */
static inline bool read_field(Range *message, uint8_t tag, Range *body) {
    return message->at < message->end && *message->at++ == tag && read_delimited(message, body);
}

/* Decodes a packed run of varints onto the end of `values`. */
bool read_packed_varints(Range run, Vector *values);

#endif
