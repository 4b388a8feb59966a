/* Crops, pads and flips without resizing. Rows can be as short as CIFAR's, where a call to memcpy for each
   costs more than the copy, so they are moved in blocks of which the last overlaps the one before. */
#include <string.h>

#include "imaging.h"
#include "lanes.h"

enum { SHORT_ROW = 256 };

/* `count` rows of `pixels` pixels, each of `size` bytes. */
typedef struct {
    const uint8_t *from;
    uint8_t *to;
    ptrdiff_t from_step, to_step, count, pixels, size;
} Rows;

static void copy_rows(Rows rows)
{
    ptrdiff_t bytes = rows.pixels * rows.size;
    for (ptrdiff_t row = 0; row < rows.count; row++) {
        const uint8_t *from = rows.from + row * rows.from_step;
        uint8_t *to = rows.to + row * rows.to_step;
        if (bytes < 16 || bytes > SHORT_ROW) {
            memcpy(to, from, (size_t)bytes);
            continue;
        }
        memcpy(to, from, 16);
        for (ptrdiff_t at = bytes - 16; at > 0; at -= 16)
            memcpy(to + at, from + at, 16);
    }
}

INLINE void mirror_row(const uint8_t *restrict from, uint8_t *restrict to, ptrdiff_t pixels, ptrdiff_t size)
{
    for (ptrdiff_t i = 0; i < pixels; i++)
        for (ptrdiff_t byte = 0; byte < size; byte++)
            to[i * size + byte] = from[(pixels - 1 - i) * size + byte];
}

#if HAVE_LANES
/* A block is as many whole pixels as fit in 16 bytes. Its spare bytes are overwritten by the next block. */
LANES INLINE void mirror_blocks(Rows rows, int size)
{
    const int used = 16 / size * size, spare = 16 - used;
    uint8_t inner[16], last[16];
    for (int i = 0; i < 16; i++) {
        /* Inner blocks line up at their first output byte, and the last one at the end of the row. */
        inner[i] = (uint8_t)(i < used ? 16 - size - i / size * size + i % size : 0);
        last[i] = (uint8_t)((15 - i) / size * size + size - 1 - (15 - i) % size);
    }
    Lanes inner_mask = load16(inner), last_mask = load16(last);
    ptrdiff_t bytes = rows.pixels * size;
    for (ptrdiff_t row = 0; row < rows.count; row++) {
        const uint8_t *from = rows.from + row * rows.from_step;
        uint8_t *to = rows.to + row * rows.to_step;
        for (ptrdiff_t at = 0; at + 16 < bytes; at += used)
            store16(to + at, picked(load16(from + bytes - 16 - at), inner_mask));
        store16(to + bytes - 16, picked(load16(from), last_mask));
        /* Three-byte pixels: the last block starts with the end of a pixel that it did not load. */
        if (spare)
            to[bytes - 16] = from[17];
    }
}

LANES static bool mirror_rows_in_blocks(Rows rows)
{
    if (rows.pixels * rows.size < 16)
        return false;
    if (rows.size == 1)
        mirror_blocks(rows, 1);
    else if (rows.size == 3)
        mirror_blocks(rows, 3);
    else if (rows.size == 4)
        mirror_blocks(rows, 4);
    else
        return false;
    return true;
}
#endif

static void mirror_rows(Rows rows)
{
#if HAVE_LANES
    if (use_vectors && mirror_rows_in_blocks(rows))
        return;
#endif
    for (ptrdiff_t row = 0; row < rows.count; row++) {
        const uint8_t *from = rows.from + row * rows.from_step;
        uint8_t *to = rows.to + row * rows.to_step;
        /* Constant sizes let the compiler unroll and vectorise. */
        if (rows.size == 1)
            mirror_row(from, to, rows.pixels, 1);
        else if (rows.size == 3)
            mirror_row(from, to, rows.pixels, 3);
        else
            mirror_row(from, to, rows.pixels, rows.size);
    }
}

void crop_image(const Image *source, const Image *target, const Cut *cut)
{
    Visible down = visible_part(cut->rows, target->height, false);
    Visible across = visible_part(cut->columns, target->width, cut->flip);
    if (!down.count || !across.count)
        return;

    ptrdiff_t together = is_interleaved(source) && is_interleaved(target) ? source->channels : 1;
    const uint8_t *from = source->data + (cut->rows.start + down.from) * source->row_step +
                          (cut->columns.start + across.from) * source->column_step;
    uint8_t *to = target->data + down.first * target->row_step + across.first * target->column_step;
    for (ptrdiff_t channel = 0; channel < source->channels; channel += together) {
        Rows rows = {
            .from = from + channel * source->channel_step,
            .to = to + channel * target->channel_step,
            .from_step = source->row_step,
            .to_step = target->row_step,
            .count = down.count,
            .pixels = across.count,
            .size = together,
        };
        if (cut->flip)
            mirror_rows(rows);
        else
            copy_rows(rows);
    }
}
