/* What the kernels of `augment=` share. They are plain loops over one plane of bytes, written so that
   compilers vectorise them for SSE2, AVX2 and NEON alike. Each follows Pillow's arithmetic. */
#ifndef TTR_IMAGING_EDITS_H
#define TTR_IMAGING_EDITS_H

#include "imaging.h"
#include "simd.h"

/* `Operation` in edits.py has the same numbers, and says what an edit's other fields mean for each. */
typedef enum {
    NO_EDIT, SHEAR_X, SHEAR_Y, TRANSLATE_X, TRANSLATE_Y, ROTATE, BRIGHTNESS, SATURATION, CONTRAST, SHARPNESS,
    POSTERIZE, SOLARIZE, AUTOCONTRAST, EQUALIZE, HUE, BLUR, ERASE, ERASE_RANDOMLY
} Operation;

enum {
    MOST_WARPED_SIDE = 8192, /* Positions then fit in 16.16 fixed point. */
    MOST_BLUR_RADIUS = 255,
    BLUR_REACH = MOST_BLUR_RADIUS + 1,
    MARGIN = 2, /* Pixels that a bicubic filter reaches past the edge. */
};

/* One plane, or red, green and blue, each a run of `height * width` bytes. */
typedef struct {
    uint8_t *planes;
    ptrdiff_t channels, height, width;
    uint8_t *spare; /* Room for each plane with its margins, and four further rows. */
    float *rows;    /* Room for two rows, one of them with a blur's reach on either side. */
} Canvas;

void edit_colours(const Canvas *canvas, const Edit *edit);
void edit_places(const Canvas *canvas, const Edit *edit);

/* Defines `name` as the inline function `body`, compiled for each kind of processor. */
#if HAVE_AVX2
#define ON_EACH_PROCESSOR(name, body)                                                          \
    AVX2 static void name##_avx2(const Canvas *canvas, const Edit *edit) { body(canvas, edit); } \
    void name(const Canvas *canvas, const Edit *edit) { use_vectors ? name##_avx2(canvas, edit) : body(canvas, edit); }
#else
#define ON_EACH_PROCESSOR(name, body) \
    void name(const Canvas *canvas, const Edit *edit) { body(canvas, edit); }
#endif

INLINE int smaller(int a, int b) { return a < b ? a : b; }

INLINE int larger(int a, int b) { return a > b ? a : b; }

INLINE uint8_t clipped(int value) { return (uint8_t)smaller(larger(value, 0), 255); }

/* From `base` at a factor of 0 to `value` at 1, and beyond. */
INLINE uint8_t blended(int base, int value, float factor)
{
    return clipped((int)((float)base + factor * (float)(value - base)));
}

#endif
