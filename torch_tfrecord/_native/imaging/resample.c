/* Antialiased bilinear resizing: a triangle filter, widened by the factor of shrinking.

   Each output row is blended down from whole source rows first, which suits vectors, and then across. The
   row in between holds floats and stays in the cache, so a value is rounded once. */
#include <stdlib.h>
#include <string.h>

#include "imaging.h"
#include "simd.h"

/* A pixel is blended across as one vector of four floats, whose spare lanes the next pixel overwrites. */
enum { LANES = RESAMPLE_MAX_CHANNELS, GROUP = 4 };

/* Output i is the sum, over `taps` source pixels from firsts[i] on, of the pixel times its weight. */
typedef struct {
    ptrdiff_t count, taps;
    ptrdiff_t *firsts;
    float *weights;
} Filter;

/* Where the weights of an output start, and how far apart its taps are. Filters for blending across keep
   each weight once for each lane, with the outputs of a group side by side. */
static ptrdiff_t weights_at(const Filter *filter, ptrdiff_t output, bool across)
{
    return across ? (output / GROUP * filter->taps * GROUP + output % GROUP) * LANES : output * filter->taps;
}

static double triangle(double distance)
{
    double height = 1 - (distance < 0 ? -distance : distance);
    return height > 0 ? height : 0;
}

static bool make_filter(Filter *filter, Span span, Visible part, bool flip, bool across)
{
    double scale = (double)span.length / (double)span.resized;
    double radius = scale > 1 ? scale : 1, per_pixel = 1 / radius;
    ptrdiff_t length = (ptrdiff_t)span.length, taps = (ptrdiff_t)(2 * radius);
    taps += (double)taps < 2 * radius;
    taps = taps < length ? taps : length;
    ptrdiff_t copies = across ? LANES : 1, tap_step = across ? GROUP * LANES : 1;
    size_t slots = (size_t)(part.count + GROUP - 1) / GROUP * GROUP;

    *filter = (Filter){part.count, taps, calloc(slots, sizeof(ptrdiff_t)),
                       calloc(slots, (size_t)(taps * copies) * sizeof(float))};
    if (!filter->firsts || !filter->weights)
        return false;
    for (ptrdiff_t i = 0; i < part.count; i++) {
        double centre = ((double)(part.from + i) + 0.5) * scale - 0.5;
        ptrdiff_t first = centre < radius ? 0 : (ptrdiff_t)(centre - radius) + 1;
        first = first < length - taps ? first : length - taps;
        double total = 0;
        for (ptrdiff_t tap = 0; tap < taps; tap++)
            total += triangle(((double)(first + tap) - centre) * per_pixel);

        ptrdiff_t output = flip ? part.count - 1 - i : i;
        float *weights = filter->weights + weights_at(filter, output, across);
        filter->firsts[output] = first;
        for (ptrdiff_t tap = 0; tap < taps; tap++) {
            float weight = (float)(triangle(((double)(first + tap) - centre) * per_pixel) / total);
            for (ptrdiff_t copy = 0; copy < copies; copy++)
                weights[tap * tap_step + copy] = weight;
        }
    }
    return true;
}

static void free_filter(Filter *filter)
{
    free(filter->firsts);
    free(filter->weights);
}

/* The weighted source rows of one output row. */
typedef struct {
    const uint8_t *data;
    const float *weights;
    ptrdiff_t step, count;
} Stack;

/* ---- AVX2. Each returns how much it did, and leaves the rest to the plain version. ---- */

#if HAVE_AVX2
AVX2 static ptrdiff_t blend_down_avx2(Stack rows, float *to, ptrdiff_t count)
{
    if (count < 32)
        return 0;
    for (ptrdiff_t next = 0; next < count; next += 32) {
        ptrdiff_t at = next < count - 32 ? next : count - 32;
        __m256 sums[4], weight = _mm256_broadcast_ss(rows.weights);
        for (int i = 0; i < 4; i++)
            sums[i] = _mm256_mul_ps(load8_as_floats(rows.data + at + 8 * i), weight);
        for (ptrdiff_t row = 1; row < rows.count; row++) {
            const uint8_t *from = rows.data + row * rows.step + at;
            weight = _mm256_broadcast_ss(rows.weights + row);
            for (int i = 0; i < 4; i++)
                sums[i] = _mm256_add_ps(sums[i], _mm256_mul_ps(load8_as_floats(from + 8 * i), weight));
        }
        for (int i = 0; i < 4; i++)
            _mm256_storeu_ps(to + at + 8 * i, sums[i]);
    }
    return count;
}

AVX2 INLINE __m256 load_two_pixels(const float *low, const float *high)
{
    return _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(low)), _mm_loadu_ps(high), 1);
}

AVX2 static ptrdiff_t blend_across_avx2(const float *from, float *to, Filter filter, ptrdiff_t channels)
{
    const float *weights = filter.weights;
    for (ptrdiff_t i = 0; i < filter.count; i += GROUP, to += GROUP * channels) {
        const float *a = from + filter.firsts[i], *b = from + filter.firsts[i + 1];
        const float *c = from + filter.firsts[i + 2], *d = from + filter.firsts[i + 3];
        __m256 ab = _mm256_setzero_ps(), cd = ab;
        for (ptrdiff_t at = 0; at < filter.taps * channels; at += channels, weights += GROUP * LANES) {
            ab = _mm256_add_ps(ab, _mm256_mul_ps(load_two_pixels(a + at, b + at), _mm256_loadu_ps(weights)));
            cd = _mm256_add_ps(cd, _mm256_mul_ps(load_two_pixels(c + at, d + at), _mm256_loadu_ps(weights + 8)));
        }
        _mm_storeu_ps(to, _mm256_castps256_ps128(ab));
        _mm_storeu_ps(to + channels, _mm256_extractf128_ps(ab, 1));
        _mm_storeu_ps(to + 2 * channels, _mm256_castps256_ps128(cd));
        _mm_storeu_ps(to + 3 * channels, _mm256_extractf128_ps(cd, 1));
    }
    return filter.count;
}

AVX2 static ptrdiff_t narrow_avx2(const float *from, uint8_t *to, ptrdiff_t count)
{
    const __m256i unmix = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    ptrdiff_t done = 0;
    for (; done + 32 <= count; done += 32) {
        __m256i whole[4];
        for (int i = 0; i < 4; i++)
            whole[i] = _mm256_cvttps_epi32(_mm256_add_ps(_mm256_loadu_ps(from + done + 8 * i), _mm256_set1_ps(0.5f)));
        __m256i bytes =
            _mm256_packus_epi16(_mm256_packs_epi32(whole[0], whole[1]), _mm256_packs_epi32(whole[2], whole[3]));
        _mm256_storeu_si256((__m256i *)(to + done), _mm256_permutevar8x32_epi32(bytes, unmix));
    }
    return done;
}
#define IF_AVX2(call) (use_avx2 ? (call) : 0)
#else
#define IF_AVX2(call) 0
#endif

/* ---- The three steps of a row ---- */

static void blend_down(Stack rows, float *restrict to, ptrdiff_t count)
{
    if (IF_AVX2(blend_down_avx2(rows, to, count)))
        return;
    memset(to, 0, (size_t)count * sizeof(float));
    for (ptrdiff_t row = 0; row < rows.count; row++) {
        const uint8_t *restrict from = rows.data + row * rows.step;
        float weight = rows.weights[row];
        for (ptrdiff_t i = 0; i < count; i++)
            to[i] += from[i] * weight;
    }
}

static void blend_across(const float *restrict from, float *restrict to, Filter filter, ptrdiff_t channels)
{
    for (ptrdiff_t i = IF_AVX2(blend_across_avx2(from, to, filter, channels)); i < filter.count; i++) {
        const float *weights = filter.weights + weights_at(&filter, i, true), *pixel = from + filter.firsts[i];
        float sums[LANES] = {0};
        for (ptrdiff_t tap = 0; tap < filter.taps; tap++, pixel += channels, weights += GROUP * LANES)
            for (int lane = 0; lane < LANES; lane++)
                sums[lane] += pixel[lane] * weights[lane];
        memcpy(to + i * channels, sums, sizeof sums);
    }
}

static void narrow(const float *restrict from, uint8_t *restrict to, ptrdiff_t count)
{
    for (ptrdiff_t i = IF_AVX2(narrow_avx2(from, to, count)); i < count; i++) {
        int32_t whole = (int32_t)(from[i] + 0.5f);
        to[i] = (uint8_t)(whole < 255 ? whole : 255);
    }
}

/* ---- Whole images ---- */

/* Makes `firsts` count floats from the first column that is needed, which it returns. */
static ptrdiff_t rebase(Filter *across, ptrdiff_t channels, ptrdiff_t *columns)
{
    ptrdiff_t one_end = across->firsts[0], other_end = across->firsts[across->count - 1];
    ptrdiff_t left = one_end < other_end ? one_end : other_end;
    *columns = one_end + other_end - 2 * left + across->taps;
    for (ptrdiff_t i = 0; i < across->count; i++)
        across->firsts[i] = (across->firsts[i] - left) * channels;
    return left;
}

static bool blend_rows(const Image *source, const Image *target, const Filter *down, Filter *across)
{
    ptrdiff_t channels = source->channels, columns;
    const uint8_t *corner = source->data + rebase(across, channels, &columns) * channels;
    ptrdiff_t wide_size = columns * channels + LANES, narrow_size = (across->count + GROUP) * channels + LANES;
    enum { LINE = 64 };
    uint8_t *memory = calloc((size_t)(wide_size + narrow_size + LINE), sizeof(float));
    if (!memory)
        return false;
    float *wide_row = (float *)(memory + (LINE - (uintptr_t)memory % LINE)), *narrow_row = wide_row + wide_size;

    for (ptrdiff_t row = 0; row < down->count; row++) {
        /* Every output has room for the most taps that any needs; rows of no weight are skipped. */
        const float *weights = down->weights + weights_at(down, row, false);
        ptrdiff_t first = 0, end = down->taps;
        while (end > 1 && weights[end - 1] == 0)
            end--;
        while (first < end - 1 && weights[first] == 0)
            first++;
        Stack rows = {corner + (down->firsts[row] + first) * source->row_step, weights + first,
                      source->row_step, end - first};
        blend_down(rows, wide_row, columns * channels);
        blend_across(wide_row, narrow_row, *across, channels);
        narrow(narrow_row, target->data + row * target->row_step, across->count * channels);
    }
    free(memory);
    return true;
}

bool resample_image(const Image *source, const Image *target, const Cut *cut)
{
    Visible rows = visible_part(cut->rows, target->height, false);
    Visible columns = visible_part(cut->columns, target->width, cut->flip);
    if (rows.count < target->height || columns.count < target->width)
        memset(target->data, 0, (size_t)(target->channels * target->height * target->width));
    if (!rows.count || !columns.count)
        return true;

    Image box = *source, window = *target;
    box.data += cut->rows.start * source->row_step + cut->columns.start * source->channels;
    window.data += rows.first * target->row_step + columns.first * target->channels;
    Filter down = {0}, across = {0};
    bool done = make_filter(&down, cut->rows, rows, false, false) &&
                make_filter(&across, cut->columns, columns, cut->flip, true) &&
                blend_rows(&box, &window, &down, &across);
    free_filter(&down);
    free_filter(&across);
    return done;
}
