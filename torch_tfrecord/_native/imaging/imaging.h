/* The pixel kernels. They know nothing of Python and trust their arguments, which the bindings check. */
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
   `offset` of those, with the fill where that reaches past either end. */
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

/* The next three write only the part of the target that the cut shows. */

/* crop.c. Both images are planar or both interleaved, and the cut does not resize. */
void crop_image(const Image *source, const Image *target, const Cut *cut);

/* bilinear.c and bicubic.c. Both images are interleaved. The source may have been made smaller by the factor
   `reduction` since the cut was planned. They return false when memory runs out. */
enum { RESAMPLE_MAX_SHRINK = 32 };
bool resize_bilinear(const Image *source, const Image *target, const Cut *cut, int reduction);
bool resize_bicubic(const Image *source, const Image *target, const Cut *cut, int reduction);

/* Where a span lies in a source that was made smaller: within `length` pixels from `start`, beginning
   `origin` into the first, with `scale` of them for each resized pixel. */
typedef struct {
    ptrdiff_t start, length;
    double origin, scale;
} Footprint;

static inline Footprint footprint_of(Span span, int reduction)
{
    int64_t start = span.start / reduction, end = (span.start + span.length + reduction - 1) / reduction;
    return (Footprint){(ptrdiff_t)start, (ptrdiff_t)(end - start), (double)(span.start % reduction) / reduction,
                       (double)span.length / (double)span.resized / reduction};
}

/* ---- view.c: one output made from one source ---- */

/* `Filter` in cutting.py has the same numbers. */
typedef enum { NEAREST, BILINEAR, BICUBIC } Interpolation;

enum { MAX_FILL = 4 };

/* One change to a view's pixels: a row of the array that edits.py draws. */
typedef struct {
    double operation, amount, details[4], fill[3];
} Edit;

typedef struct {
    Image target; /* One run of memory. */
    Interpolation interpolation;
    Cut cut;
    /* In place of the cut, for NEAREST: the source's row for each of the target's, then the same for
       columns. -1 stands for the fill. */
    const int32_t *picks;
    uint16_t fill[MAX_FILL]; /* Further channels take the last. */
    const Edit *edits;       /* Applied in order, once the view is drawn. */
    ptrdiff_t edit_count;
} View;

/* Rows `top` to `bottom` and columns `left` to `right`, each without its end. */
typedef struct {
    ptrdiff_t top, bottom, left, right;
} Region;

/* Whether `draw_view` can make this view from an image of that shape and layout. */
bool view_fits(const View *view, const Image *source);
bool view_blends(const View *view);
/* Widens `region` to hold every pixel that shows in the view. */
void add_needed_region(const View *view, int reduction, Region *region);
/* Returns false when memory runs out. */
bool draw_view(const View *view, const Image *source, int reduction);

/* edits.c, for those two. */
bool edits_fit(const View *view);
bool apply_edits(const View *view);

#endif
