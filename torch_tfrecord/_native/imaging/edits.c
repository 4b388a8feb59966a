/* Checks a view's edits, and runs them on its pixels while those are still in the cache. */
#include "edits.h"

#include <stdlib.h>

/* False for NaN. */
static bool is_within(double value, double low, double high) { return value >= low && value <= high; }

static bool edit_fits(const Edit *edit, double height, double width)
{
    const double amount = edit->amount, *details = edit->details;
    if (!is_within(edit->operation, NO_EDIT, ERASE_RANDOMLY))
        return false;
    for (int channel = 0; channel < 3; channel++)
        if (!is_within(edit->fill[channel], 0, 255))
            return false;
    bool can_warp = height <= MOST_WARPED_SIDE && width <= MOST_WARPED_SIDE && is_within(details[0], NEAREST, BICUBIC);
    switch ((Operation)edit->operation) {
    case SHEAR_X:
    case SHEAR_Y:
        return can_warp && is_within(amount, -1, 1);
    case TRANSLATE_X:
    case TRANSLATE_Y:
    case ROTATE:
        return can_warp && is_within(amount, -MOST_WARPED_SIDE, MOST_WARPED_SIDE);
    case POSTERIZE:
        return is_within(amount, 1, 8);
    case HUE:
        return is_within(amount, -0.5, 0.5);
    case BLUR:
        return is_within(amount, 1e-100, 1e100) && is_within(details[0], 0, MOST_BLUR_RADIUS) &&
               is_within(details[1], 0, MOST_BLUR_RADIUS);
    case ERASE:
    case ERASE_RANDOMLY:
        return is_within(amount, 0, UINT32_MAX) && is_within(details[0], 0, height) && is_within(details[1], 0, width) &&
               is_within(details[2], 0, height - details[0]) && is_within(details[3], 0, width - details[1]);
    default:
        return is_within(amount, 0, 1 << 20);
    }
}

bool edits_fit(const View *view)
{
    const Image *target = &view->target;
    bool fit = !view->edit_count || (target->item_size == 1 && (target->channels == 1 || target->channels == 3));
    for (ptrdiff_t i = 0; fit && i < view->edit_count; i++)
        fit = edit_fits(&view->edits[i], (double)target->height, (double)target->width);
    return fit;
}

/* `_noise` in edits.py gives the same. */
static uint8_t noise_at(uint32_t position)
{
    position = (position ^ position >> 16) * 0x7FEB352Du;
    position = (position ^ position >> 15) * 0x846CA68Bu;
    return (uint8_t)(position >> 24);
}

static void erase(const Image *image, const Edit *edit)
{
    const ptrdiff_t top = (ptrdiff_t)edit->details[0], left = (ptrdiff_t)edit->details[1];
    const ptrdiff_t height = (ptrdiff_t)edit->details[2], width = (ptrdiff_t)edit->details[3];
    const ptrdiff_t step = image->column_step;
    const bool is_random = edit->operation >= ERASE_RANDOMLY;
    uint32_t position = (uint32_t)edit->amount;
    for (ptrdiff_t channel = 0; channel < image->channels; channel++) {
        const uint8_t fill = (uint8_t)edit->fill[channel];
        for (ptrdiff_t row = top; row < top + height; row++) {
            uint8_t *to = image->data + channel * image->channel_step + row * image->row_step + left * step;
            for (ptrdiff_t i = 0; i < width; i++)
                to[i * step] = is_random ? noise_at(position++) : fill;
        }
    }
}

bool apply_edits(const View *view)
{
    if (!view->edit_count)
        return true;
    const Edit *edit = view->edits, *end = edit + view->edit_count;
    while (edit < end && edit->operation == NO_EDIT)
        edit++;
    if (edit == end)
        return true;

    const Image *target = &view->target;
    const ptrdiff_t height = target->height, width = target->width, area = height * width;
    const size_t row_bytes = sizeof(float) * (size_t)(2 * width + 2 * BLUR_REACH);
    const size_t spare_bytes = (size_t)(target->channels * (height + 2 * MARGIN + 4) * (width + 2 * MARGIN));
    const bool is_split = is_planar(target) && (target->channels == 1 || target->channel_step == area);
    float *memory = malloc(row_bytes + spare_bytes + (is_split ? 0 : 3 * (size_t)area));
    if (!memory)
        return false;
    uint8_t *spare = (uint8_t *)memory + row_bytes;
    const Canvas canvas = {is_split ? target->data : spare + spare_bytes, target->channels, height, width, spare, memory};
    const Image planes = {canvas.planes, 1, target->channels, height, width, area, width, 1};
    static const float unused[3];

    if (!is_split)
        convert_image(target, &planes, unused, unused, false);
    for (; edit < end; edit++) {
        Operation operation = (Operation)edit->operation;
        if (operation >= ERASE)
            erase(&planes, edit);
        else if (operation == SHARPNESS || operation == BLUR || (operation >= SHEAR_X && operation <= ROTATE))
            edit_places(&canvas, edit);
        else
            edit_colours(&canvas, edit);
    }
    if (!is_split)
        convert_image(&planes, target, unused, unused, false);
    free(memory);
    return true;
}
