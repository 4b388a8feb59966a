/* The edits that make each pixel from itself. */
#include <math.h>
#include <string.h>

#include "edits.h"

INLINE int grey_of(int red, int green, int blue) { return (red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16; }

INLINE void blend_with(int base, float factor, uint8_t *bytes, ptrdiff_t count)
{
    for (ptrdiff_t i = 0; i < count; i++)
        bytes[i] = blended(base, bytes[i], factor);
}

INLINE int mean_grey(const uint8_t *red, const uint8_t *green, const uint8_t *blue, ptrdiff_t count)
{
    enum { RUN = 1 << 20 }; /* pixels whose sum fits the narrow lanes of an int */
    int64_t total = 0;
    for (ptrdiff_t first = 0; first < count; first += RUN) {
        int sum = 0;
        for (ptrdiff_t i = first, end = count < first + RUN ? count : first + RUN; i < end; i++)
            sum += grey_of(red[i], green[i], blue[i]);
        total += sum;
    }
    return (int)((double)total / (double)count + 0.5);
}

INLINE void saturate(float factor, uint8_t *restrict red, uint8_t *restrict green, uint8_t *restrict blue,
                     ptrdiff_t count)
{
    for (ptrdiff_t i = 0; i < count; i++) {
        int grey = grey_of(red[i], green[i], blue[i]);
        red[i] = blended(grey, red[i], factor);
        green[i] = blended(grey, green[i], factor);
        blue[i] = blended(grey, blue[i], factor);
    }
}

/* One channel of an HSV colour. `angle` is the hue as seen from that channel, in 1530ths of a turn. */
INLINE uint8_t channel_of(int angle, float value, float chroma)
{
    angle -= angle >= 1530 ? 1530 : 0;
    int share = smaller(larger(smaller(angle, 1020 - angle), 0), 255);
    return (uint8_t)(int)(value + 0.5f - chroma * (float)share);
}

/* Goes through 8-bit HSV. A hue that is one step off changes a channel by up to 6, so every rounding on the
   way there is Pillow's, in single and double precision by turns. */
INLINE void shift_hue(int shift, uint8_t *restrict red, uint8_t *restrict green, uint8_t *restrict blue,
                      ptrdiff_t count)
{
    for (ptrdiff_t i = 0; i < count; i++) {
        int r = red[i], g = green[i], b = blue[i];
        int most = larger(larger(r, g), b), least = smaller(smaller(r, g), b), middle = r + g + b - most - least;
        /* The largest channel picks a third of the circle, and the smallest the side of that third's centre. */
        int centre = r == most ? 0 : g == most ? 2 : 4;
        int side = (r == most ? b : g == most ? r : g) == least ? 1 : -1;
        float sixths = (float)(centre + side) - (float)(side * (most - middle)) / (float)larger(most - least, 1);
        float turn = (float)((double)sixths * (1.0 / 6) + (double)(sixths < 0));
        int hue = ((int)((double)turn * 255) + shift) & 255;
        int saturation = (int)((float)(255 * (most - least)) / (float)larger(most, 1));

        float chroma = (float)(most * saturation) * (1.0f / (255 * 255));
        red[i] = channel_of(6 * hue + 5 * 255, (float)most, chroma);
        green[i] = channel_of(6 * hue + 3 * 255, (float)most, chroma);
        blue[i] = channel_of(6 * hue + 255, (float)most, chroma);
    }
}

/* Vectorising this makes it slower, since the look-ups stay scalar. */
static void look_up(const uint8_t *restrict table, uint8_t *restrict bytes, ptrdiff_t count)
{
    ptrdiff_t i = 0;
    for (; i + 8 <= count; i += 8) {
        uint64_t before, after = 0;
        memcpy(&before, bytes + i, 8);
        for (int shift = 0; shift < 64; shift += 8)
            after |= (uint64_t)table[before >> shift & 255] << shift;
        memcpy(bytes + i, &after, 8);
    }
    for (; i < count; i++)
        bytes[i] = table[bytes[i]];
}

INLINE void stretch_contrast(uint8_t *plane, ptrdiff_t count)
{
    uint8_t least = 255, most = 0, table[256];
    for (ptrdiff_t i = 0; i < count; i++) {
        least = plane[i] < least ? plane[i] : least;
        most = plane[i] > most ? plane[i] : most;
    }
    if (most == least || most - least == 255)
        return;
    double scale = 255.0 / (most - least), offset = -least * scale;
    for (int value = 0; value < 256; value++)
        table[value] = clipped((int)(value * scale + offset));
    look_up(table, plane, count);
}

static void equalize(uint8_t *plane, ptrdiff_t count)
{
    /* Neighbours are often equal, and would wait for each other's counts in a single histogram. */
    ptrdiff_t counts[4][256] = {{0}}, i = 0;
    for (; i + 4 <= count; i += 4)
        for (int lane = 0; lane < 4; lane++)
            counts[lane][plane[i + lane]]++;
    for (; i < count; i++)
        counts[0][plane[i]]++;
    ptrdiff_t *histogram = counts[0], brightest = 0;
    for (int value = 0; value < 256; value++) {
        histogram[value] += counts[1][value] + counts[2][value] + counts[3][value];
        brightest = histogram[value] ? histogram[value] : brightest;
    }
    ptrdiff_t step = (count - brightest) / 255, darker = step / 2;
    if (!step)
        return;
    uint8_t table[256];
    for (int value = 0; value < 256; darker += histogram[value++])
        table[value] = (uint8_t)(darker < 255 * step ? darker / step : 255);
    look_up(table, plane, count);
}

INLINE void apply(const Canvas *canvas, const Edit *edit)
{
    const ptrdiff_t area = canvas->height * canvas->width, count = canvas->channels * area;
    const bool is_grey = canvas->channels == 1;
    uint8_t *bytes = canvas->planes, *green = is_grey ? bytes : bytes + area, *blue = is_grey ? bytes : green + area;
    const double amount = edit->amount;
    switch ((Operation)edit->operation) {
    case BRIGHTNESS:
        blend_with(0, (float)amount, bytes, count);
        break;
    case CONTRAST:
        blend_with(mean_grey(bytes, green, blue, area), (float)amount, bytes, count);
        break;
    case SATURATION:
        if (!is_grey)
            saturate((float)amount, bytes, green, blue, area);
        break;
    case HUE:
        if (!is_grey)
            shift_hue((int)(amount * 255), bytes, green, blue, area);
        break;
    case POSTERIZE: {
        const uint8_t kept = (uint8_t)(0xFF00 >> (int)amount);
        for (ptrdiff_t i = 0; i < count; i++)
            bytes[i] &= kept;
        break;
    }
    case SOLARIZE: {
        const uint8_t threshold = clipped((int)ceil(amount));
        for (ptrdiff_t i = 0, end = amount <= 255 ? count : 0; i < end; i++)
            bytes[i] = bytes[i] < threshold ? bytes[i] : (uint8_t)~bytes[i];
        break;
    }
    case AUTOCONTRAST:
        for (uint8_t *plane = bytes; plane < bytes + count; plane += area)
            stretch_contrast(plane, area);
        break;
    case EQUALIZE:
        for (uint8_t *plane = bytes; plane < bytes + count; plane += area)
            equalize(plane, area);
        break;
    default:
        break;
    }
}

ON_EACH_PROCESSOR(edit_colours, apply)
