#include "framing.h"

#include "crc32c.h"

static bool header_is_intact(const uint8_t *header) { return masked_crc32c(header, 8) == load32(header + 8); }

bool scan_frames(Range data, Vector *offsets, uint64_t *stop) {
    uint64_t at = 0;
    while (at + HEADER_SIZE <= range_size(data) && header_is_intact(data.at + at)) {
        uint64_t length = load64(data.at + at);
        if (length >> 62) break; /* Offsets must fit in an int64. */
        if (!vector_append64(offsets, at)) return false;
        at += length + FRAMING_SIZE;
    }
    *stop = at;
    return true;
}

bool open_frame(Range *frame) {
    size_t size = range_size(*frame);
    if (size < FRAMING_SIZE || load64(frame->at) != size - FRAMING_SIZE || !header_is_intact(frame->at))
        return false;
    frame->at += HEADER_SIZE;
    frame->end -= 4;
    return masked_crc32c(frame->at, size - FRAMING_SIZE) == load32(frame->end);
}

void seal_frame(uint8_t *frame, size_t payload_size) {
    uint64_t length = payload_size;
    memcpy(frame, &length, 8);
    uint32_t crc = masked_crc32c(frame, 8);
    memcpy(frame + 8, &crc, 4);
    crc = masked_crc32c(frame + HEADER_SIZE, payload_size);
    memcpy(frame + HEADER_SIZE + payload_size, &crc, 4);
}
