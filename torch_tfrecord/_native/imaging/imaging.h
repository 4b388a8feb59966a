/* The pixel kernels. They know nothing of Python and trust their arguments, which module.c checks. */
#ifndef TTR_IMAGING_H
#define TTR_IMAGING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* One image. Steps are in bytes. */
typedef struct {
    uint8_t *data;
    ptrdiff_t item_size;
    ptrdiff_t channels, height, width;
    ptrdiff_t channel_step, row_step, column_step;
} Image;

/* Along one axis: take `length` pixels from `start`, resize them to `resized`, and fill the output from
   `offset` of those, with zeros where that reaches past either end. */
typedef struct {
    int64_t start, length, resized, offset;
} Span;

/* One row of the array that geometry.py makes. The flip comes last. */
typedef struct {
    Span rows, columns;
    int64_t flip;
} Cut;

/* `count` output positions from `first` on show resized pixels from `from` on. */
typedef struct {
    ptrdiff_t first, count;
    int64_t from;
} Visible;

static inline Visible visible_part(Span span, ptrdiff_t size, bool flip)
{
    int64_t from = span.offset > 0 ? span.offset : 0;
    int64_t to = span.offset + size < span.resized ? span.offset + size : span.resized;
    if (to <= from)
        return (Visible){0, 0, 0};
    int64_t first = flip ? size - (to - span.offset) : from - span.offset;
    return (Visible){(ptrdiff_t)first, (ptrdiff_t)(to - from), from};
}

/* Each row of each channel is one run of memory. */
static inline bool is_planar(const Image *image)
{
    return image->width == 1 || image->column_step == image->item_size;
}

/* Each row is one run of memory, pixel after pixel. */
static inline bool is_interleaved(const Image *image)
{
    return (image->channels == 1 || image->channel_step == image->item_size) &&
           (image->width == 1 || image->column_step == image->channels * image->item_size);
}

/* convert.c. `multiply` and `add` hold a value for each target channel, and apply to float targets. */
void prepare_conversion(void);
void convert_image(const Image *source, const Image *target, const float *multiply, const float *add,
                   bool reverse);

/* crop.c. Both images are planar or both interleaved, and the cut does not resize. */
void crop_image(const Image *source, const Image *target, const Cut *cut);

/* resample.c. Both images are interleaved. Returns false when memory runs out. */
enum { RESAMPLE_MAX_SHRINK = 32 };
bool resample_image(const Image *source, const Image *target, const Cut *cut);

#endif
