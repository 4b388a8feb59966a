/* Antialiased bicubic resizing, with the cubic that Pillow uses (a = -1/2).

   The filter overshoots, so the result depends on where values are rounded and clipped. To match Pillow 13
   this blends one axis into bytes and then the other, with weights of 22 bits. It goes across first, unless
   the image loses over twice as many rows as columns. Blending rows suits vectors, so a strip of rows is
   turned on its side to blend across. */
#include <stdlib.h>
#include <string.h>

#include "imaging.h"
#include "lanes.h"

enum { BITS = 22, STRIP = 16, MAX_TAPS = 4 * RESAMPLE_MAX_SHRINK + 2 };

/* One output is the sum, over `count` source pixels from `first` on, of the pixel times its weight. */
typedef struct {
    ptrdiff_t first, count;
    int32_t *weights;
} Taps;

/* The outputs along one axis, which between them read pixels `first` to `end`. */
typedef struct {
    Taps *outputs;
    ptrdiff_t count, first, end;
} Filter;

static double cubic(double x)
{
    x = x < 0 ? -x : x;
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

static bool make_filter(Filter *filter, Footprint span, Visible part, bool flip)
{
    double stretch = span.scale > 1 ? span.scale : 1, radius = 2 * stretch, squeeze = 1 / stretch;
    ptrdiff_t most = (ptrdiff_t)(2 * radius) + 2;
    Taps *outputs = malloc((size_t)part.count * (sizeof(Taps) + (size_t)most * sizeof(int32_t)));
    *filter = (Filter){outputs, part.count, span.start + span.length, 0};
    for (ptrdiff_t i = 0; outputs && i < part.count; i++) {
        double centre = ((double)(part.from + i) + 0.5) * span.scale + span.origin;
        ptrdiff_t first = centre > radius ? (ptrdiff_t)(centre - radius + 0.5) : 0;
        ptrdiff_t end = (ptrdiff_t)(centre + radius + 0.5);
        end = end < span.length ? end : span.length;
        Taps taps = {span.start + first, end - first, (int32_t *)(outputs + part.count) + i * most};
        double heights[MAX_TAPS], total = 0;
        for (ptrdiff_t tap = 0; tap < taps.count; tap++)
            total += heights[tap] = cubic(((double)(first + tap) - centre + 0.5) * squeeze);
        for (ptrdiff_t tap = 0; tap < taps.count; tap++)
            taps.weights[tap] = (int32_t)(heights[tap] / total * (1 << BITS) + (heights[tap] < 0 ? -0.5 : 0.5));
        outputs[flip ? part.count - 1 - i : i] = taps;
        filter->first = taps.first < filter->first ? taps.first : filter->first;
        filter->end = span.start + end;
    }
    return outputs;
}

/* Blends `count` bytes of rows that lie `step` apart. */
typedef void Blend(const uint8_t *from, ptrdiff_t step, Taps taps, uint8_t *to, ptrdiff_t count);
/* Transposes a square of STRIP bytes a side. */
typedef void Turn(const uint8_t *from, ptrdiff_t from_step, uint8_t *to, ptrdiff_t to_step);

static void blend(const uint8_t *from, ptrdiff_t step, Taps taps, uint8_t *to, ptrdiff_t count)
{
    enum { PIECE = 64 };
    for (ptrdiff_t at = 0; at < count; at += PIECE) {
        ptrdiff_t size = count - at < PIECE ? count - at : PIECE;
        int32_t sums[PIECE] = {0};
        for (ptrdiff_t tap = 0; tap < taps.count; tap++)
            for (ptrdiff_t i = 0; i < size; i++)
                sums[i] += from[tap * step + at + i] * taps.weights[tap];
        for (ptrdiff_t i = 0; i < size; i++) {
            int32_t value = sums[i] < 0 ? 0 : (sums[i] + (1 << (BITS - 1))) >> BITS;
            to[at + i] = (uint8_t)(value < 255 ? value : 255);
        }
    }
}

static void turn_part(const uint8_t *from, ptrdiff_t from_step, uint8_t *to, ptrdiff_t to_step, ptrdiff_t rows,
                      ptrdiff_t columns)
{
    for (ptrdiff_t row = 0; row < rows; row++)
        for (ptrdiff_t column = 0; column < columns; column++)
            to[column * to_step + row] = from[row * from_step + column];
}

static void turn(const uint8_t *from, ptrdiff_t from_step, uint8_t *to, ptrdiff_t to_step)
{
    turn_part(from, from_step, to, to_step, STRIP, STRIP);
}

#if HAVE_AVX2
AVX2 static void blend_avx2(const uint8_t *from, ptrdiff_t step, Taps taps, uint8_t *to, ptrdiff_t count)
{
    if (count < 16) {
        blend(from, step, taps, to, count);
        return;
    }
    for (ptrdiff_t next = 0; next < count; next += 16) {
        ptrdiff_t at = next < count - 16 ? next : count - 16;
        __m256i sums[2] = {_mm256_set1_epi32(1 << (BITS - 1)), _mm256_set1_epi32(1 << (BITS - 1))};
        for (ptrdiff_t tap = 0; tap < taps.count; tap++)
            for (int i = 0; i < 2; i++) {
                __m128i bytes = _mm_loadl_epi64((const __m128i *)(from + tap * step + at + 8 * i));
                __m256i weighed = _mm256_mullo_epi32(_mm256_cvtepu8_epi32(bytes), _mm256_set1_epi32(taps.weights[tap]));
                sums[i] = _mm256_add_epi32(sums[i], weighed);
            }
        __m256i words = _mm256_packs_epi32(_mm256_srai_epi32(sums[0], BITS), _mm256_srai_epi32(sums[1], BITS));
        words = _mm256_permute4x64_epi64(words, 0xD8);
        store16(to + at, _mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
    }
}
#endif

#if HAVE_LANES
LANES static void turn_in_lanes(const uint8_t *from, ptrdiff_t from_step, uint8_t *to, ptrdiff_t to_step)
{
    transpose_bytes(from, from_step, to, to_step);
}
#endif

/* Rows of bytes that lie `step` apart. The first byte is the first that a filter reads, or that it writes. */
typedef struct {
    uint8_t *data;
    ptrdiff_t step;
} Rows;

static void blend_down(Rows from, Rows to, ptrdiff_t bytes, const Filter *down, Blend *blend_rows)
{
    for (ptrdiff_t i = 0; i < down->count; i++) {
        Taps taps = down->outputs[i];
        blend_rows(from.data + (taps.first - down->first) * from.step, from.step, taps, to.data + i * to.step, bytes);
    }
}

static void turn_rectangle(Rows from, Rows to, ptrdiff_t rows, ptrdiff_t columns, Turn *turn_square)
{
    for (ptrdiff_t top = 0; top < rows; top += STRIP)
        for (ptrdiff_t left = 0; left < columns; left += STRIP) {
            uint8_t *source = from.data + top * from.step + left, *target = to.data + left * to.step + top;
            if (top + STRIP <= rows && left + STRIP <= columns)
                turn_square(source, from.step, target, to.step);
            else
                turn_part(source, from.step, target, to.step, rows - top < STRIP ? rows - top : STRIP,
                          columns - left < STRIP ? columns - left : STRIP);
        }
}

static bool blend_across(Rows from, Rows to, ptrdiff_t height, ptrdiff_t channels, const Filter *across,
                         Blend *blend_rows, Turn *turn_square)
{
    ptrdiff_t read = (across->end - across->first) * channels, written = across->count * channels;
    uint8_t *turned = calloc((size_t)(read + written), STRIP);
    if (!turned)
        return false;
    uint8_t *blended = turned + read * STRIP;
    ptrdiff_t pixel = channels * STRIP;
    for (ptrdiff_t top = 0; top < height; top += STRIP) {
        ptrdiff_t count = height - top < STRIP ? height - top : STRIP;
        turn_rectangle((Rows){from.data + top * from.step, from.step}, (Rows){turned, STRIP}, count, read, turn_square);
        blend_down((Rows){turned, pixel}, (Rows){blended, pixel}, pixel, across, blend_rows);
        turn_rectangle((Rows){blended, STRIP}, (Rows){to.data + top * to.step, to.step}, written, count, turn_square);
    }
    free(turned);
    return true;
}

bool resize_bicubic(const Image *source, const Image *target, const Cut *cut, int reduction)
{
    Visible rows = visible_part(cut->rows, target->height, false);
    Visible columns = visible_part(cut->columns, target->width, cut->flip);
    if (!rows.count || !columns.count)
        return true;
    Blend *blend_rows = blend;
    Turn *turn_square = turn;
#if HAVE_AVX2
    if (use_vectors)
        blend_rows = blend_avx2;
#endif
#if HAVE_LANES
    if (use_vectors)
        turn_square = turn_in_lanes;
#endif
    Footprint tall = footprint_of(cut->rows, reduction), wide = footprint_of(cut->columns, reduction);
    Filter down = {0}, across = {0};
    bool done = make_filter(&down, tall, rows, false) && make_filter(&across, wide, columns, cut->flip);
    int64_t lost_rows = tall.length - cut->rows.resized, lost_columns = wide.length - cut->columns.resized;
    bool goes_down_first = lost_rows > 0 && lost_rows > 2 * lost_columns;

    ptrdiff_t channels = source->channels, height = goes_down_first ? down.count : down.end - down.first;
    ptrdiff_t bytes = (goes_down_first ? across.end - across.first : across.count) * channels;
    Rows half = {done ? malloc((size_t)height * (size_t)bytes) : NULL, bytes};
    if ((done = half.data)) {
        Rows from = {source->data + down.first * source->row_step + across.first * channels, source->row_step};
        Rows to = {target->data + rows.first * target->row_step + columns.first * channels, target->row_step};
        if (goes_down_first) {
            blend_down(from, half, bytes, &down, blend_rows);
            done = blend_across(half, to, height, channels, &across, blend_rows, turn_square);
        } else if ((done = blend_across(from, half, height, channels, &across, blend_rows, turn_square)))
            blend_down(half, to, bytes, &down, blend_rows);
    }
    free(half.data);
    free(down.outputs);
    free(across.outputs);
    return done;
}
