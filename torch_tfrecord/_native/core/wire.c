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

bool read_packed_varints(Range run, Vector *values) {
    while (range_size(run) >= STRETCH + 4 && vector_reserve(values, STRETCH * 8)) {
        size_t count = read_stretch(&run, (uint64_t *)(values->data + values->size));
        if (!count) return false;
        values->size += count * 8;
    }
    for (uint64_t value; run.at < run.end;)
        if (!read_varint(&run, &value) || !vector_append64(values, value)) return false;
    return true;
}
