/* Antialiased bilinear resizing: a triangle filter, widened by the factor of shrinking.

   Blending rows suits vectors and blending columns does not. So a strip of output rows is blended down from
   the source, turned on its side, blended again, and turned back, all within the cache.

   Values have 8 bits of fraction and weights 16. Each tap then errs by at most 1/256 of a level, which
   RESAMPLE_MAX_SHRINK keeps under half a level in all. */
#include <stdlib.h>
#include <string.h>

#include "imaging.h"
#include "simd.h"

enum {
    STRIP = 16,  /* output rows */
    CHUNK = 256, /* samples of each row that are turned at a time */
    ONE = 0xFFFF,
    MAX_TAPS = 2 * RESAMPLE_MAX_SHRINK,
};

/* Output i is the sum, over `taps` source pixels from firsts[i] on, of the pixel times its weight. */
typedef struct {
    ptrdiff_t count, taps;
    ptrdiff_t *firsts;
    uint16_t *weights;
} Filter;

/* The weighted source rows of one output row. */
typedef struct {
    const uint8_t *data;
    const uint16_t *weights;
    ptrdiff_t step, count;
} Stack;

/* One sample of every row of a strip. */
typedef struct {
    uint16_t rows[STRIP];
} Column;

static bool make_filter(Filter *filter, Footprint span, Visible part, bool flip)
{
    double scale = span.scale, radius = scale > 1 ? scale : 1;
    ptrdiff_t length = span.length, taps = (ptrdiff_t)(2 * radius);
    taps += (double)taps < 2 * radius;
    taps = taps < length ? taps : length;
    taps = taps < MAX_TAPS ? taps : MAX_TAPS;
    *filter = (Filter){part.count, taps, calloc((size_t)part.count, sizeof(ptrdiff_t)),
                       calloc((size_t)part.count, (size_t)taps * sizeof(uint16_t))};
    if (!filter->firsts || !filter->weights)
        return false;

    for (ptrdiff_t i = 0; i < part.count; i++) {
        double centre = ((double)(part.from + i) + 0.5) * scale - 0.5 + span.origin;
        ptrdiff_t first = centre < radius ? 0 : (ptrdiff_t)(centre - radius) + 1;
        first = first < length - taps ? first : length - taps;
        double sums[MAX_TAPS], total = 0;
        for (ptrdiff_t tap = 0; tap < taps; tap++) {
            double distance = (double)(first + tap) - centre;
            double height = radius - (distance > -distance ? distance : -distance);
            sums[tap] = total += height > 0 ? height : 0;
        }
        ptrdiff_t output = flip ? part.count - 1 - i : i;
        filter->firsts[output] = first;
        /* Rounding the running sum makes the weights add up to ONE exactly. */
        double unit = ONE / total;
        int32_t before = 0;
        for (ptrdiff_t tap = 0; tap < taps; tap++) {
            int32_t after = (int32_t)(sums[tap] * unit + 0.5);
            filter->weights[output * taps + tap] = (uint16_t)(after - before);
            before = after;
        }
    }
    return true;
}

static void free_filter(Filter *filter)
{
    free(filter->firsts);
    free(filter->weights);
}

/* ---- Plain C ---- */

INLINE uint16_t weighed(uint16_t value, uint16_t weight)
{
    return (uint16_t)((uint32_t)value * weight >> 16);
}

static void blend_down(Stack rows, uint16_t *restrict to, ptrdiff_t count)
{
    memset(to, 0, (size_t)count * sizeof *to);
    for (ptrdiff_t row = 0; row < rows.count; row++) {
        const uint8_t *restrict from = rows.data + row * rows.step;
        uint16_t weight = rows.weights[row];
        for (ptrdiff_t i = 0; i < count; i++)
            to[i] += weighed((uint16_t)(from[i] << 8), weight);
    }
}

static void blend_across(const Column *restrict from, Column *restrict to, Filter filter, ptrdiff_t channels,
                         uint16_t bias)
{
    for (ptrdiff_t i = 0; i < filter.count; i++)
        for (ptrdiff_t channel = 0; channel < channels; channel++) {
            const Column *column = from + filter.firsts[i] * channels + channel;
            uint16_t *restrict sums = to[i * channels + channel].rows;
            for (int row = 0; row < STRIP; row++)
                sums[row] = bias;
            for (ptrdiff_t tap = 0; tap < filter.taps; tap++, column += channels) {
                uint16_t weight = filter.weights[i * filter.taps + tap];
                KEEP_LOOP
                for (int row = 0; row < STRIP; row++)
                    sums[row] += weighed(column->rows[row], weight);
            }
        }
}

INLINE void riffle(const uint16_t *restrict from, uint16_t *restrict to)
{
    KEEP_LOOP
    for (int i = 0; i < STRIP * STRIP / 2; i++) {
        to[2 * i] = from[i];
        to[2 * i + 1] = from[STRIP * STRIP / 2 + i];
    }
}

/* Transposes a square of STRIP values a side. Four riffles do that, and compilers vectorise a riffle. */
static void turn(const uint16_t *from, ptrdiff_t from_step, uint16_t *to, ptrdiff_t to_step)
{
    uint16_t square[STRIP * STRIP], other[STRIP * STRIP];
    for (int row = 0; row < STRIP; row++)
        memcpy(square + row * STRIP, from + row * from_step, sizeof(Column));
    for (int pair = 0; pair < 2; pair++) {
        riffle(square, other);
        riffle(other, square);
    }
    for (int row = 0; row < STRIP; row++)
        memcpy(to + row * to_step, square + row * STRIP, sizeof(Column));
}

static void narrow(const uint16_t *restrict from, uint8_t *restrict to, ptrdiff_t count)
{
    for (ptrdiff_t i = 0; i < count; i++)
        to[i] = (uint8_t)(from[i] >> 8);
}

/* ---- The same steps in AVX2 ---- */

#if HAVE_AVX2
AVX2 INLINE __m256i add_weighed(__m256i sums, __m256i values, __m256i weight)
{
    return _mm256_add_epi16(sums, _mm256_mulhi_epu16(values, weight));
}

AVX2 static void blend_down_avx2(Stack rows, uint16_t *to, ptrdiff_t count)
{
    if (count < 64) {
        blend_down(rows, to, count);
        return;
    }
    const __m256i zero = _mm256_setzero_si256();
    for (ptrdiff_t next = 0; next < count; next += 64) {
        ptrdiff_t at = next < count - 64 ? next : count - 64;
        __m256i low[2] = {zero, zero}, high[2] = {zero, zero};
        for (ptrdiff_t row = 0; row < rows.count; row++) {
            __m256i weight = _mm256_set1_epi16((short)rows.weights[row]);
            for (int i = 0; i < 2; i++) {
                __m256i bytes = load32(rows.data + row * rows.step + at + 32 * i);
                low[i] = add_weighed(low[i], _mm256_unpacklo_epi8(zero, bytes), weight);
                high[i] = add_weighed(high[i], _mm256_unpackhi_epi8(zero, bytes), weight);
            }
        }
        for (int i = 0; i < 2; i++) {
            store32(to + at + 32 * i, _mm256_permute2x128_si256(low[i], high[i], 0x20));
            store32(to + at + 32 * i + 16, _mm256_permute2x128_si256(low[i], high[i], 0x31));
        }
    }
}

/* Blends the first `together` of each pixel's `channels`. */
AVX2 INLINE void blend_channels_avx2(const Column *from, Column *to, Filter filter, ptrdiff_t channels,
                                     int together, uint16_t bias)
{
    const uint16_t *weights = filter.weights;
    for (ptrdiff_t i = 0; i < filter.count; i++, to += channels) {
        const Column *column = from + filter.firsts[i] * channels;
        __m256i sums[3];
        for (int j = 0; j < together; j++)
            sums[j] = _mm256_set1_epi16((short)bias);
        for (ptrdiff_t tap = 0; tap < filter.taps; tap++, column += channels) {
            __m256i weight = _mm256_set1_epi16((short)*weights++);
            for (int j = 0; j < together; j++)
                sums[j] = add_weighed(sums[j], load32(column + j), weight);
        }
        for (int j = 0; j < together; j++)
            store32(to + j, sums[j]);
    }
}

AVX2 static void blend_across_avx2(const Column *from, Column *to, Filter filter, ptrdiff_t channels,
                                   uint16_t bias)
{
    if (channels == 3)
        blend_channels_avx2(from, to, filter, 3, 3, bias);
    else
        for (ptrdiff_t channel = 0; channel < channels; channel++)
            blend_channels_avx2(from + channel, to + channel, filter, channels, 1, bias);
}

AVX2 INLINE void riffle_avx2(const __m256i *from, __m256i *to)
{
    for (int i = 0; i < 4; i++) {
        to[2 * i] = _mm256_unpacklo_epi16(from[i], from[4 + i]);
        to[2 * i + 1] = _mm256_unpackhi_epi16(from[i], from[4 + i]);
    }
}

/* The halves of the registers hold two squares of eight, one from above the other. */
AVX2 static void turn_avx2(const uint16_t *from, ptrdiff_t from_step, uint16_t *to, ptrdiff_t to_step)
{
    for (int half = 0; half < STRIP; half += 8) {
        __m256i square[8], other[8];
        for (int row = 0; row < 8; row++)
            square[row] = load_halves(from + row * from_step + half, from + (row + 8) * from_step + half);
        riffle_avx2(square, other);
        riffle_avx2(other, square);
        riffle_avx2(square, other);
        for (int row = 0; row < 8; row++)
            store32(to + (half + row) * to_step, other[row]);
    }
}

AVX2 static void narrow_avx2(const uint16_t *from, uint8_t *to, ptrdiff_t count)
{
    ptrdiff_t done = 0;
    for (; done + 32 <= count; done += 32) {
        __m256i bytes = _mm256_packus_epi16(_mm256_srli_epi16(load32(from + done), 8),
                                            _mm256_srli_epi16(load32(from + done + 16), 8));
        store32(to + done, _mm256_permute4x64_epi64(bytes, 0xD8));
    }
    narrow(from + done, to + done, count - done);
}
#endif

/* ---- Whole images ---- */

typedef struct {
    Image source, target; /* Only the columns that are read, and the window that is written. */
    Filter down, across;
    uint16_t *rows; /* STRIP by CHUNK */
    Column *blended_down, *blended_across;
} Job;

typedef struct {
    void (*blend_down)(Stack, uint16_t *, ptrdiff_t);
    void (*blend_across)(const Column *, Column *, Filter, ptrdiff_t, uint16_t);
    void (*turn)(const uint16_t *, ptrdiff_t, uint16_t *, ptrdiff_t);
    void (*narrow)(const uint16_t *, uint8_t *, ptrdiff_t);
} Steps;

static Stack stack_for(const Job *job, ptrdiff_t row)
{
    /* Every output has room for the most taps that any needs; a last row of no weight is left out. */
    const uint16_t *weights = job->down.weights + row * job->down.taps;
    ptrdiff_t count = job->down.taps - (weights[job->down.taps - 1] == 0);
    return (Stack){job->source.data + job->down.firsts[row] * job->source.row_step, weights,
                   job->source.row_step, count};
}

/* The last square of a row and the last strip may be partly stale; those lanes are never written out. */
INLINE void resample_strip(const Job *job, ptrdiff_t top, Steps steps)
{
    ptrdiff_t height = job->down.count - top < STRIP ? job->down.count - top : STRIP;
    ptrdiff_t channels = job->source.channels, samples = job->source.width * channels;
    Stack stacks[STRIP];
    for (ptrdiff_t row = 0; row < height; row++)
        stacks[row] = stack_for(job, top + row);
    for (ptrdiff_t left = 0; left < samples; left += CHUNK) {
        ptrdiff_t count = samples - left < CHUNK ? samples - left : CHUNK;
        for (ptrdiff_t row = 0; row < height; row++) {
            Stack stack = stacks[row];
            stack.data += left;
            steps.blend_down(stack, job->rows + row * CHUNK, count);
        }
        for (ptrdiff_t at = 0; at < count; at += STRIP)
            steps.turn(job->rows + at, CHUNK, (uint16_t *)(job->blended_down + left + at), STRIP);
    }

    /* Half a level, to round to nearest, and what the taps lose on average by rounding down. */
    uint16_t bias = (uint16_t)(128 + (job->down.taps + job->across.taps) / 2);
    steps.blend_across(job->blended_down, job->blended_across, job->across, channels, bias);

    samples = job->across.count * channels;
    for (ptrdiff_t left = 0; left < samples; left += CHUNK) {
        ptrdiff_t count = samples - left < CHUNK ? samples - left : CHUNK;
        for (ptrdiff_t at = 0; at < count; at += STRIP)
            steps.turn((const uint16_t *)(job->blended_across + left + at), STRIP, job->rows + at, CHUNK);
        uint8_t *corner = job->target.data + top * job->target.row_step + left;
        for (ptrdiff_t row = 0; row < height; row++)
            steps.narrow(job->rows + row * CHUNK, corner + row * job->target.row_step, count);
    }
}

#if HAVE_AVX2
AVX2 static void resample_strip_avx2(const Job *job, ptrdiff_t top)
{
    resample_strip(job, top, (Steps){blend_down_avx2, blend_across_avx2, turn_avx2, narrow_avx2});
}
#endif

/* Narrows the source to the columns that the filter reads. */
static void trim_columns(Job *job)
{
    Filter *across = &job->across;
    ptrdiff_t one_end = across->firsts[0], other_end = across->firsts[across->count - 1];
    ptrdiff_t left = one_end < other_end ? one_end : other_end;
    for (ptrdiff_t i = 0; i < across->count; i++)
        across->firsts[i] -= left;
    job->source.data += left * job->source.channels;
    job->source.width = one_end + other_end - 2 * left + across->taps;
}

static bool resample_strips(Job *job)
{
    trim_columns(job);
    ptrdiff_t read = job->source.width * job->source.channels + STRIP;
    ptrdiff_t written = job->across.count * job->source.channels + STRIP;
    uint8_t *memory = calloc((size_t)(1 + CHUNK + read + written), sizeof(Column));
    if (!memory)
        return false;
    Column *aligned = (Column *)(memory + (sizeof(Column) - (uintptr_t)memory % sizeof(Column)));
    job->rows = (uint16_t *)aligned;
    job->blended_down = aligned + CHUNK;
    job->blended_across = job->blended_down + read;

    for (ptrdiff_t top = 0; top < job->down.count; top += STRIP) {
#if HAVE_AVX2
        if (use_vectors) {
            resample_strip_avx2(job, top);
            continue;
        }
#endif
        resample_strip(job, top, (Steps){blend_down, blend_across, turn, narrow});
    }
    free(memory);
    return true;
}

bool resize_bilinear(const Image *source, const Image *target, const Cut *cut, int reduction)
{
    Visible rows = visible_part(cut->rows, target->height, false);
    Visible columns = visible_part(cut->columns, target->width, cut->flip);
    if (!rows.count || !columns.count)
        return true;

    Job job = {.source = *source, .target = *target};
    Footprint down = footprint_of(cut->rows, reduction), across = footprint_of(cut->columns, reduction);
    job.source.data += down.start * source->row_step + across.start * source->channels;
    job.target.data += rows.first * target->row_step + columns.first * target->channels;
    bool done = make_filter(&job.down, down, rows, false) &&
                make_filter(&job.across, across, columns, cut->flip) && resample_strips(&job);
    free_filter(&job.down);
    free_filter(&job.across);
    return done;
}
