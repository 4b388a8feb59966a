/* The edits that make each pixel from others: warps, sharpening and blurring. They copy the planes to the
   canvas's spare memory, and read them from there. */
#include <math.h>
#include <string.h>

#include "edits.h"

enum { RUN = 256 }; /* pixels that a warp locates, then fetches, then blends */

/* ---- Warps ---- */

/* The output's position (x, y) shows the source at (xx * x + xy * y + x0, yx * x + yy * y + y0). */
typedef struct {
    double xx, xy, x0, yx, yy, y0;
} Matrix;

static Matrix matrix_of(const Edit *edit, double height, double width)
{
    const double amount = edit->amount;
    switch ((Operation)edit->operation) {
    case SHEAR_X:
        return (Matrix){1, amount, 0, 0, 1, 0};
    case SHEAR_Y:
        return (Matrix){1, 0, 0, amount, 1, 0};
    case TRANSLATE_X:
        return (Matrix){1, 0, -trunc(amount), 0, 1, 0};
    case TRANSLATE_Y:
        return (Matrix){1, 0, 0, 0, 1, -trunc(amount)};
    default: {
        /* Rounded, so that a quarter turn is exact. */
        double angle = -(amount < 0 ? amount + 360 : amount) * (3.14159265358979323846 / 180);
        double cosine = round(cos(angle) * 1e15) / 1e15, sine = round(sin(angle) * 1e15) / 1e15;
        double x = width / 2, y = height / 2;
        return (Matrix){cosine, sine, cosine * -x + sine * -y + x, -sine, cosine, -sine * -x + cosine * -y + y};
    }
    }
}

/* Copies of the planes, whose margins repeat their edges. Below each lies a square of its fill, at `outside`. */
typedef struct {
    const uint8_t *corner;
    int channels, height, width;
    int stride, plane_step, outside;
} Framed;

static Framed framed(const Canvas *canvas, const double *fill)
{
    const int channels = (int)canvas->channels, height = (int)canvas->height, width = (int)canvas->width;
    const int stride = width + 2 * MARGIN;
    uint8_t *to = canvas->spare;
    for (int channel = 0; channel < channels; channel++, to += 4 * stride) {
        for (int row = -MARGIN; row < height + MARGIN; row++, to += stride) {
            const uint8_t *from = canvas->planes + (channel * height + smaller(larger(row, 0), height - 1)) * width;
            memset(to, from[0], MARGIN);
            memcpy(to + MARGIN, from, (size_t)width);
            memset(to + MARGIN + width, from[width - 1], MARGIN);
        }
        memset(to, (int)fill[channel], 4 * (size_t)stride);
    }
    return (Framed){canvas->spare + MARGIN * stride + MARGIN, channels, height, width,
                    stride, (height + 2 * MARGIN + 4) * stride, (height + MARGIN) * stride - MARGIN};
}

/* In 16.16 fixed point. A negative position wraps round to one far past the image. */
INLINE uint32_t fixed(double position) { return (uint32_t)(int64_t)floor(position * 65536 + 0.5); }

/* This and `blend_run` make `count` pixels of a row in each plane. `to` is the first of them in the first. */
INLINE void pick_run(Framed source, Matrix m, int row, int first, int count, uint8_t *restrict to)
{
    const uint32_t x_step = fixed(m.xx), y_step = fixed(m.yx);
    uint32_t x = fixed(m.x0 + m.xx * 0.5 + m.xy * 0.5) + (uint32_t)row * fixed(m.xy) + (uint32_t)first * x_step;
    uint32_t y = fixed(m.y0 + m.yx * 0.5 + m.yy * 0.5) + (uint32_t)row * fixed(m.yy) + (uint32_t)first * y_step;
    const int left = (int16_t)(x >> 16), top = (int)(y >> 16), area = source.height * source.width;
    const int start = larger(-left, 0), end = smaller(source.width - left, count);
    const bool is_one_row = x_step == 1 << 16 && y_step == 0;
    int places[RUN];
    for (int i = 0; i < (is_one_row ? 0 : count); i++, x += x_step, y += y_step) {
        int across = (int)(x >> 16), down = (int)(y >> 16), place = down * source.stride + across;
        places[i] = ((across < source.width) & (down < source.height)) ? place : source.outside;
    }
    for (int channel = 0; channel < source.channels; channel++, to += area) {
        const uint8_t *from = source.corner + channel * source.plane_step;
        if (!is_one_row) {
            for (int i = 0; i < count; i++)
                to[i] = from[places[i]];
            continue;
        }
        memset(to, from[source.outside], (size_t)count);
        if (top < source.height && start < end)
            memcpy(to + start, from + top * source.stride + left + start, (size_t)(end - start));
    }
}

/* Between the middle two of `taps` values. Equal values give exactly that value. */
INLINE float interpolated(int taps, float a, float b, float c, float d, float part)
{
    if (taps == 2)
        return a + (b - a) * part;
    return b + part * (c - a + part * (2 * (a - b) + c - d + part * (b - a - c + d)));
}

/* `bytes` holds neighbours in a row, the leftmost lowest. Shifts vectorise better than every fourth byte. */
INLINE float across_row(int taps, uint32_t bytes, float part)
{
    return interpolated(taps, (float)(int)(bytes & 255), (float)(int)(bytes >> 8 & 255),
                        (float)(int)(bytes >> 16 & 255), (float)(int)(bytes >> 24), part);
}

/* Bilinear with 2 taps, and bicubic with 4. */
INLINE void blend_run(int taps, Framed source, Matrix m, int row, int first, int count, uint8_t *restrict to)
{
    int places[RUN];
    float across[RUN], down[RUN];
    uint32_t near[4][RUN];
    for (int i = 0; i < count; i++) {
        double x = m.xx * (first + i + 0.5) + m.xy * (row + 0.5) + m.x0;
        double y = m.yx * (first + i + 0.5) + m.yy * (row + 0.5) + m.y0;
        /* The pixels whose centres come next after the position. */
        int right = (int)(x + 0.5), below = (int)(y + 0.5), place = (below - taps / 2) * source.stride + right - taps / 2;
        across[i] = (float)(x + 0.5 - right);
        down[i] = (float)(y + 0.5 - below);
        int is_inside = ((float)x >= 0) & ((float)y >= 0) & ((int)x < source.width) & ((int)y < source.height);
        places[i] = is_inside ? place : source.outside;
    }
    for (int channel = 0; channel < source.channels; channel++, to += source.height * source.width) {
        for (int i = 0; i < count; i++)
            for (ptrdiff_t tap = 0; tap < taps; tap++) {
                const uint8_t *at = source.corner + channel * source.plane_step + tap * source.stride + places[i];
                near[tap][i] = at[0] | (uint32_t)at[1] << 8 | (uint32_t)at[2] << 16 | (uint32_t)at[3] << 24;
            }
        for (int i = 0; i < count; i++) {
            float a = across_row(taps, near[0][i], across[i]), b = across_row(taps, near[1][i], across[i]);
            float c = across_row(taps, near[taps - 2][i], across[i]), d = across_row(taps, near[taps - 1][i], across[i]);
            int value = (int)interpolated(taps, a, b, c, d, down[i]);
            to[i] = taps == 2 ? (uint8_t)value : clipped(value);
        }
    }
}

INLINE void warp(const Canvas *canvas, const Edit *edit)
{
    const Framed source = framed(canvas, edit->fill);
    const Matrix matrix = matrix_of(edit, source.height, source.width);
    const bool is_shift = matrix.xy == 0 && matrix.yx == 0 && matrix.xx == 1;
    const Interpolation interpolation = is_shift ? NEAREST : (Interpolation)edit->details[0];
    for (int row = 0; row < source.height; row++)
        for (int first = 0; first < source.width; first += RUN) {
            int count = smaller(source.width - first, RUN);
            uint8_t *to = canvas->planes + row * source.width + first;
            if (interpolation == NEAREST)
                pick_run(source, matrix, row, first, count, to);
            else if (interpolation == BILINEAR)
                blend_run(2, source, matrix, row, first, count, to);
            else
                blend_run(4, source, matrix, row, first, count, to);
        }
}

/* ---- Filters ---- */

/* Blends with a smoothed plane, in which a pixel weighs 5 and each neighbour 1. The edges stay. */
INLINE void sharpen(float factor, const uint8_t *restrict from, uint8_t *restrict to, ptrdiff_t height, ptrdiff_t width)
{
    for (ptrdiff_t row = 1; row < height - 1; row++)
        for (ptrdiff_t i = row * width + 1; i < (row + 1) * width - 1; i++) {
            const uint8_t *above = from + i - width, *at = from + i, *below = from + i + width;
            uint16_t sum = (uint16_t)(above[-1] + above[0] + above[1] + at[-1] + 5 * at[0] + at[1] + below[-1] +
                                      below[0] + below[1] + 6);
            to[i] = blended(sum / 13, at[0], factor);
        }
}

/* Half of a symmetric kernel, from its centre on, and then zeros. */
typedef struct {
    int radius;
    float weights[BLUR_REACH + 1];
} Kernel;

static Kernel gaussian(double sigma, int radius)
{
    /* Past four deviations lies less than a fiftieth of a level, and recipes ask for far wider kernels. */
    Kernel kernel = {4 * sigma < radius ? (int)(4 * sigma + 0.5) : radius, {1}};
    double total = 1;
    for (int i = 1; i <= kernel.radius; i++)
        total += 2 * (kernel.weights[i] = (float)exp(-0.5 * (i / sigma) * (i / sigma)));
    for (int i = 0; i <= kernel.radius; i++)
        kernel.weights[i] = (float)(kernel.weights[i] / total);
    return kernel;
}

/* Mirrors a position at the first and the last pixel, as often as it takes. */
INLINE ptrdiff_t reflected(ptrdiff_t position, ptrdiff_t size)
{
    while (size > 1 && (position < 0 || position >= size))
        position = position < 0 ? -position : 2 * (size - 1) - position;
    return size > 1 ? position : 0;
}

/* Down, then across. Each pass over the row takes two steps from the centre, to halve the stores. */
INLINE void blur_row(const Kernel *down, const Kernel *across, const uint8_t *restrict from, ptrdiff_t row,
                     ptrdiff_t height, ptrdiff_t width, float *restrict line, float *restrict sums, uint8_t *restrict to)
{
    for (ptrdiff_t i = 0; i < width; i++)
        line[i] = down->weights[0] * from[row * width + i];
    for (ptrdiff_t step = 1; step <= down->radius; step += 2) {
        const uint8_t *a = from + reflected(row - step, height) * width, *b = from + reflected(row + step, height) * width;
        const uint8_t *c = from + reflected(row - step - 1, height) * width;
        const uint8_t *d = from + reflected(row + step + 1, height) * width;
        for (ptrdiff_t i = 0; i < width; i++)
            line[i] += down->weights[step] * (float)(a[i] + b[i]) + down->weights[step + 1] * (float)(c[i] + d[i]);
    }
    for (ptrdiff_t step = 1; step <= across->radius + 1; step++) {
        line[-step] = line[reflected(-step, width)];
        line[width - 1 + step] = line[reflected(width - 1 + step, width)];
    }
    for (ptrdiff_t i = 0; i < width; i++)
        sums[i] = across->weights[0] * line[i] + 0.5f;
    for (ptrdiff_t step = 1; step <= across->radius; step += 2)
        for (ptrdiff_t i = 0; i < width; i++)
            sums[i] += across->weights[step] * (line[i - step] + line[i + step]) +
                       across->weights[step + 1] * (line[i - step - 1] + line[i + step + 1]);
    for (ptrdiff_t i = 0; i < width; i++)
        to[i] = (uint8_t)(int)sums[i];
}

INLINE void blur(const Canvas *canvas, const Edit *edit, uint8_t *plane)
{
    const ptrdiff_t height = canvas->height, width = canvas->width;
    const Kernel down = gaussian(edit->amount, (int)edit->details[0]);
    const Kernel across = gaussian(edit->amount, (int)edit->details[1]);
    float *sums = canvas->rows, *line = sums + width + BLUR_REACH;
    for (ptrdiff_t row = 0; row < height; row++)
        blur_row(&down, &across, canvas->spare, row, height, width, line, sums, plane + row * width);
}

INLINE void apply(const Canvas *canvas, const Edit *edit)
{
    const ptrdiff_t area = canvas->height * canvas->width;
    const Operation operation = (Operation)edit->operation;
    if (operation <= ROTATE) {
        warp(canvas, edit);
        return;
    }
    for (uint8_t *plane = canvas->planes; plane < canvas->planes + canvas->channels * area; plane += area) {
        memcpy(canvas->spare, plane, (size_t)area);
        if (operation == SHARPNESS)
            sharpen((float)edit->amount, canvas->spare, plane, canvas->height, canvas->width);
        else
            blur(canvas, edit, plane);
    }
}

ON_EACH_PROCESSOR(edit_places, apply)
