/* A frame is a 64-bit length, its CRC, the payload and its CRC. */
#ifndef TTR_FRAMING_H
#define TTR_FRAMING_H

#include "bytes.h"

enum { HEADER_SIZE = 12, FRAMING_SIZE = 16 };

/* Follows headers from the start of `data`, appending the offset of each to `offsets`. `stop` is the
 * offset of the first header that is damaged or not wholly in `data`. False means out of memory. */
bool scan_frames(Range data, Vector *offsets, uint64_t *stop);

/* Checks that `frame` is exactly one frame with both CRCs right, and narrows it to the payload. */
bool open_frame(Range *frame);

/* Writes the framing around a payload that already lies at `frame + HEADER_SIZE`. */
void seal_frame(uint8_t *frame, size_t payload_size);

#endif
