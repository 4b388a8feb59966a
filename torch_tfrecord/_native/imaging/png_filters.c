/* Undoes PNG's filters, each of which stored a byte as its difference from a guess made from the pixels to
   its left, above it, and above and to the left. */
#include <stdlib.h>
#include <string.h>

#include "decoding.h"
#include "lanes.h"

enum { STRIP = 16 /* rows */ };

/* Whichever neighbour is nearest to `left + above - corner`. */
INLINE int paeth(int left, int above, int corner)
{
    int to_left = abs(above - corner), to_above = abs(left - corner), to_corner = abs(left + above - 2 * corner);
    int other = to_above <= to_corner ? above : corner;
    return to_left <= (to_above < to_corner ? to_above : to_corner) ? left : other;
}

INLINE void unfilter_row(int filter, uint8_t *restrict row, const uint8_t *restrict above, ptrdiff_t size, int pixel)
{
    int left[4] = {0}, corner[4] = {0};
    for (ptrdiff_t at = 0; at < size; at += pixel)
        for (int i = 0; i < pixel; i++) {
            int up = above[at + i];
            int guess = filter == SUB ? left[i] : filter == AVERAGE ? (left[i] + up) >> 1 : paeth(left[i], up, corner[i]);
            left[i] = row[at + i] = (uint8_t)(row[at + i] + guess);
            corner[i] = up;
        }
}

/* Constant arguments give each case a loop of its own. */
INLINE void unfilter_pixels(int filter, uint8_t *row, const uint8_t *above, ptrdiff_t size, int pixel)
{
    if (filter == SUB)
        unfilter_row(SUB, row, above, size, pixel);
    else if (filter == AVERAGE)
        unfilter_row(AVERAGE, row, above, size, pixel);
    else
        unfilter_row(PAETH, row, above, size, pixel);
}

static void add_row(uint8_t *restrict row, const uint8_t *restrict above, ptrdiff_t size)
{
    for (ptrdiff_t i = 0; i < size; i++)
        row[i] += above[i];
}

static void unfilter_one_by_one(uint8_t *rows, ptrdiff_t count, ptrdiff_t size, int pixel)
{
    for (uint8_t *row = rows + 1; count--; row += size + 1) {
        const uint8_t filter = row[-1], *above = row - size - 1;
        if (filter == NONE)
            continue;
        if (filter == UP)
            add_row(row, above, size);
        else if (pixel == 1)
            unfilter_pixels(filter, row, above, size, 1);
        else if (pixel == 2)
            unfilter_pixels(filter, row, above, size, 2);
        else if (pixel == 3)
            unfilter_pixels(filter, row, above, size, 3);
        else
            unfilter_pixels(filter, row, above, size, 4);
    }
}

/* ---- A strip of rows at once ----

   Each pixel waits for the one to its left, so a row can't be vectorised. But with each row of a strip set
   one pixel further right than the row above, a column depends only on earlier columns. So the strip is
   copied with that slant and turned on its side, and each lane of a vector works along one row. */

#if HAVE_LANES
LANES INLINE Lanes paeth_of_lanes(Lanes left, Lanes above, Lanes corner)
{
    Lanes to_left = distance(above, corner), to_above = distance(left, corner);
    /* Unless the corner lies between the other two it is the furthest, and 255 will do for its distance. */
    Lanes is_outside = equal(at_most(corner, left), at_most(corner, above));
    Lanes to_corner = either(distance(to_left, to_above), is_outside);
    Lanes other = chosen(at_most(to_above, to_corner), above, corner);
    return chosen(at_most(to_left, least(to_above, to_corner)), left, other);
}

/* `slanted` has STRIP rows of `step` bytes, and before them the finished row above, with no slant. */
LANES INLINE void unfilter_slanted(uint8_t *slanted, ptrdiff_t step, Lanes filters, int pixel)
{
    Lanes is[PAETH + 1], done[4 + STRIP], above[4 + STRIP];
    for (int filter = SUB; filter <= PAETH; filter++)
        is[filter] = equal(filters, all_of((uint8_t)filter));
    for (int i = 0; i < pixel; i++)
        done[i] = above[i] = all_of(0);
    for (ptrdiff_t at = 0; at < step; at += STRIP) {
        Lanes top = load16(slanted - step + at);
        transpose_bytes(slanted + at, step, (uint8_t *)(done + pixel), STRIP);
        for (int i = 0; i < STRIP; i++, top = without_first(top)) {
            Lanes left = done[i], up = led_by(top, left);
            Lanes guess = either(both(left, is[SUB]), both(up, is[UP]));
            guess = either(guess, both(mean_rounded_down(left, up), is[AVERAGE]));
            guess = either(guess, both(paeth_of_lanes(left, up, above[i]), is[PAETH]));
            done[pixel + i] = plus(done[pixel + i], guess);
            above[pixel + i] = up;
        }
        transpose_bytes((const uint8_t *)(done + pixel), STRIP, slanted + at, step);
        for (int i = 0; i < pixel; i++)
            done[i] = done[STRIP + i], above[i] = above[STRIP + i];
    }
}

LANES static bool unfilter_strip(uint8_t *rows, ptrdiff_t count, ptrdiff_t size, int pixel, Scratch *scratch)
{
    uint8_t filters[STRIP] = {0};
    int cost = 0; /* Of going row by row, against a strip's 6. */
    for (ptrdiff_t row = 0; row < count; row++) {
        filters[row] = rows[row * (size + 1)];
        cost += filters[row] == PAETH ? 3 : filters[row] == SUB || filters[row] == AVERAGE;
    }
    ptrdiff_t step = (size + (STRIP - 1) * pixel + STRIP - 1) / STRIP * STRIP;
    if (cost < 6 || !reserve(scratch, (size_t)step * (STRIP + 1)))
        return false;
    uint8_t *slanted = (uint8_t *)memset(scratch->data, 0, (size_t)step * (STRIP + 1)) + step;
    memcpy(slanted - step, rows - size, (size_t)size);
    for (ptrdiff_t row = 0; row < count; row++)
        memcpy(slanted + row * (step + pixel), rows + row * (size + 1) + 1, (size_t)size);
    if (pixel == 1)
        unfilter_slanted(slanted, step, load16(filters), 1);
    else if (pixel == 3)
        unfilter_slanted(slanted, step, load16(filters), 3);
    else
        unfilter_slanted(slanted, step, load16(filters), pixel);
    for (ptrdiff_t row = 0; row < count; row++)
        memcpy(rows + row * (size + 1) + 1, slanted + row * (step + pixel), (size_t)size);
    return true;
}
#endif

void unfilter_rows(uint8_t *rows, ptrdiff_t count, ptrdiff_t size, int pixel_size, Scratch *scratch)
{
    for (ptrdiff_t top = 0; top < count; top += STRIP) {
        uint8_t *first = rows + top * (size + 1);
        ptrdiff_t strip = count - top < STRIP ? count - top : STRIP;
#if HAVE_LANES
        if (use_vectors && unfilter_strip(first, strip, size, pixel_size, scratch))
            continue;
#endif
        unfilter_one_by_one(first, strip, size, pixel_size);
    }
    (void)scratch;
}
