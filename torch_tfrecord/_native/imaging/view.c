/* Makes one output from one source: chooses the kernel, and fills what the source does not cover. */
#include <string.h>

#include "imaging.h"
#include "simd.h"

/* Far above any real size, and low enough for a double to hold a position and its half. */
#define LARGEST_FIELD ((int64_t)1 << 52)

static bool span_fits(Span span, ptrdiff_t size)
{
    return span.start >= 0 && span.length > 0 && span.start < size && span.length <= size - span.start &&
           span.resized > 0 && span.resized < LARGEST_FIELD && span.offset > -LARGEST_FIELD &&
           span.offset < LARGEST_FIELD && span.length <= span.resized * RESAMPLE_MAX_SHRINK;
}

static bool picks_fit(const int32_t *picks, ptrdiff_t count, ptrdiff_t size)
{
    bool fit = true;
    for (ptrdiff_t i = 0; i < count; i++)
        fit &= picks[i] >= -1 && picks[i] < size;
    return fit;
}

bool view_blends(const View *view)
{
    const Cut *cut = &view->cut;
    return view->interpolation != NEAREST &&
           (cut->rows.length != cut->rows.resized || cut->columns.length != cut->columns.resized);
}

bool view_fits(const View *view, const Image *source)
{
    const Image *target = &view->target;
    bool interleaved = is_interleaved(source) && is_interleaved(target);
    if (source->channels != target->channels || source->item_size != target->item_size || !edits_fit(view))
        return false;
    if (view->interpolation == NEAREST)
        return interleaved && source->channels <= MAX_FILL && picks_fit(view->picks, target->height, source->height) &&
               picks_fit(view->picks + target->height, target->width, source->width);
    return source->item_size == 1 && span_fits(view->cut.rows, source->height) &&
           span_fits(view->cut.columns, source->width) &&
           (interleaved || (!view_blends(view) && is_planar(source) && is_planar(target)));
}

/* ---- What a view reads ---- */

static void widen(ptrdiff_t *low, ptrdiff_t *high, ptrdiff_t first, ptrdiff_t end)
{
    *low = first < *low ? first : *low;
    *high = end > *high ? end : *high;
}

static void add_picks(const int32_t *picks, ptrdiff_t count, ptrdiff_t *low, ptrdiff_t *high)
{
    for (ptrdiff_t i = 0; i < count; i++)
        if (picks[i] >= 0)
            widen(low, high, picks[i], picks[i] + 1);
}

static void add_span(Span span, ptrdiff_t size, int reduction, int radius, ptrdiff_t *low, ptrdiff_t *high)
{
    Visible part = visible_part(span, size, false);
    Footprint box = footprint_of(span, reduction);
    double reach = radius * (box.scale > 1 ? box.scale : 1) + 1;
    double first = box.origin + (double)part.from * box.scale - reach;
    double end = box.origin + (double)(part.from + part.count) * box.scale + reach;
    widen(low, high, box.start + (first > 0 ? (ptrdiff_t)first : 0),
          box.start + (end < (double)box.length ? (ptrdiff_t)end : box.length));
}

void add_needed_region(const View *view, int reduction, Region *region)
{
    const Image *target = &view->target;
    if (view->interpolation == NEAREST) {
        add_picks(view->picks, target->height, &region->top, &region->bottom);
        add_picks(view->picks + target->height, target->width, &region->left, &region->right);
        return;
    }
    int radius = view->interpolation == BICUBIC ? 2 : 1;
    add_span(view->cut.rows, target->height, reduction, radius, &region->top, &region->bottom);
    add_span(view->cut.columns, target->width, reduction, radius, &region->left, &region->right);
}

/* ---- Filling ---- */

static uint8_t fill_of(const View *view, ptrdiff_t channel)
{
    return (uint8_t)view->fill[channel < MAX_FILL ? channel : MAX_FILL - 1];
}

static void fill_region(const View *view, Region region)
{
    const Image *target = &view->target;
    if (region.top >= region.bottom || region.left >= region.right)
        return;
    uint8_t *corner = target->data + region.top * target->row_step + region.left * target->column_step;
    ptrdiff_t width = region.right - region.left, together = is_interleaved(target) ? target->channels : 1;
    for (ptrdiff_t channel = 0; channel < target->channels; channel += together) {
        uint8_t *first = corner + channel * target->channel_step;
        for (ptrdiff_t i = 0; i < width; i++)
            for (ptrdiff_t j = 0; j < together; j++)
                first[i * together + j] = fill_of(view, channel + j);
        for (ptrdiff_t row = 1; row < region.bottom - region.top; row++)
            memcpy(first + row * target->row_step, first, (size_t)(width * together));
    }
}

static void fill_margins(const View *view)
{
    enum { SMALL = 16 << 10 }; /* bytes, below which one memset beats four margins */
    ptrdiff_t height = view->target.height, width = view->target.width;
    Visible down = visible_part(view->cut.rows, height, false);
    Visible across = visible_part(view->cut.columns, width, view->cut.flip);
    if (down.count == height && across.count == width)
        return;
    ptrdiff_t size = height * width * view->target.channels;
    if (size < SMALL && !memcmp(view->fill, view->fill + 1, sizeof view->fill - sizeof *view->fill)) {
        memset(view->target.data, view->fill[0], (size_t)size);
        return;
    }
    ptrdiff_t bottom = down.first + down.count;
    fill_region(view, (Region){0, down.first, 0, width});
    fill_region(view, (Region){down.first, bottom, 0, across.first});
    fill_region(view, (Region){down.first, bottom, across.first + across.count, width});
    fill_region(view, (Region){bottom, height, 0, width});
}

/* ---- Nearest neighbour ---- */

INLINE void pick_row(const uint8_t *from, uint8_t *restrict to, const int32_t *picks, ptrdiff_t count,
                     const uint8_t *fill, size_t size)
{
    for (ptrdiff_t i = 0; i < count; i++)
        memcpy(to + (size_t)i * size, !from || picks[i] < 0 ? fill : from + (size_t)picks[i] * size, size);
}

static void pick_pixels(const View *view, const Image *source)
{
    const Image target = view->target;
    const int32_t *rows = view->picks, *columns = rows + target.height;
    size_t size = (size_t)(target.channels * target.item_size);
    uint8_t narrow[MAX_FILL];
    for (int channel = 0; channel < MAX_FILL; channel++)
        narrow[channel] = fill_of(view, channel);
    const uint8_t *fill = target.item_size == 1 ? narrow : (const uint8_t *)view->fill;

    for (ptrdiff_t row = 0; row < target.height; row++) {
        const uint8_t *from = rows[row] < 0 ? NULL : source->data + rows[row] * source->row_step;
        uint8_t *to = target.data + row * target.row_step;
        /* Constant sizes turn each memcpy into a move. */
        if (row && rows[row] == rows[row - 1])
            memcpy(to, to - target.row_step, (size_t)target.width * size);
        else if (size == 1)
            pick_row(from, to, columns, target.width, fill, 1);
        else if (size == 2)
            pick_row(from, to, columns, target.width, fill, 2);
        else if (size == 3)
            pick_row(from, to, columns, target.width, fill, 3);
        else
            pick_row(from, to, columns, target.width, fill, size);
    }
}

static bool place_pixels(const View *view, const Image *source, int reduction)
{
    if (view->interpolation == NEAREST) {
        pick_pixels(view, source);
        return true;
    }
    fill_margins(view);
    if (!view_blends(view)) {
        crop_image(source, &view->target, &view->cut);
        return true;
    }
    return (view->interpolation == BICUBIC ? resize_bicubic : resize_bilinear)(source, &view->target, &view->cut,
                                                                               reduction);
}

bool draw_view(const View *view, const Image *source, int reduction)
{
    return place_pixels(view, source, reduction) && apply_edits(view);
}
