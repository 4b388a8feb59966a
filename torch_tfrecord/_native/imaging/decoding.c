/* From one encoded image to its views, decoding no more of it than they show. */
#include "decoding.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_REDUCTION = 8 };

uint8_t *reserve(Scratch *scratch, size_t size)
{
    if (!scratch->data || size > scratch->size) {
        free(scratch->data);
        *scratch = (Scratch){malloc(size), size};
    }
    return scratch->data;
}

void close_decoder(Decoder *decoder)
{
    free(decoder->pixels.data);
    free(decoder->stream.data);
    free(decoder->rows.data);
    free_inflater(decoder->inflater);
    close_jpeg(decoder->jpeg);
}

Header read_header(Bytes file)
{
    Header header = read_jpeg_header(file);
    return header.format ? header : read_png_header(file);
}

/* The most by which a JPEG can be made smaller as it is decoded, with no view having to enlarge it again. */
static int reduction_for(const View *views, ptrdiff_t count)
{
    int reduction = MOST_REDUCTION;
    for (const View *view = views; view < views + count; view++) {
        Span rows = view->cut.rows, columns = view->cut.columns;
        while (reduction > 1 && (view->interpolation == NEAREST || rows.length < rows.resized * reduction ||
                                 columns.length < columns.resized * reduction))
            reduction /= 2;
    }
    return reduction;
}

static Image interleaved(Header header, const Image *like, int reduction)
{
    ptrdiff_t height = (ptrdiff_t)(header.height + reduction - 1) / reduction;
    ptrdiff_t width = (ptrdiff_t)(header.width + reduction - 1) / reduction;
    ptrdiff_t pixel = like->channels * like->item_size;
    return (Image){NULL, like->item_size, like->channels, height, width, like->item_size, width * pixel, pixel};
}

static bool is_opaque(const Image *image)
{
    uint8_t all = 255;
    for (ptrdiff_t row = 0; image->channels % 2 == 0 && row < image->height; row++)
        for (ptrdiff_t column = 1; column <= image->width; column++)
            all &= image->data[row * image->row_step + column * image->channels - 1];
    return all == 255;
}

bool decode_views(Decoder *decoder, Bytes file, Header header, const View *views, ptrdiff_t count)
{
    Header found = read_header(file);
    if (!header.format || memcmp(&found, &header, sizeof header))
        return false;
    Image image = interleaved(header, &views->target, 1);
    if (image.item_size != header.item_size || (decoder->as_stored && image.channels != header.channels))
        return false;
    bool blends = false;
    for (const View *view = views; view < views + count; view++) {
        if (!view_fits(view, &image))
            return false;
        blends |= view_blends(view);
    }

    int reduction = decoder->fast && header.format == JPEG ? reduction_for(views, count) : 1;
    image = interleaved(header, &views->target, reduction);
    Region needed = {image.height, 0, image.width, 0};
    for (const View *view = views; view < views + count; view++)
        add_needed_region(view, reduction, &needed);
    if (needed.top >= needed.bottom || needed.left >= needed.right)
        needed = (Region){0, 1, 0, 1};

    if (header.format == JPEG) {
        /* libjpeg writes a row that is aligned to 16 bytes past the cache, and we are about to read it. */
        enum { MISALIGNMENT = 4 };
        image.row_step = (image.row_step + 7) / 8 * 8;
        if (!reserve(&decoder->pixels, (size_t)image.height * (size_t)image.row_step + MISALIGNMENT))
            return false;
        image.data = decoder->pixels.data + MISALIGNMENT;
        if (!decode_jpeg(decoder, file, reduction, needed, &image))
            return false;
    } else {
        /* Pillow blends images with transparency, because it weighs colours by their alpha. */
        bool may_be_clear = blends && image.channels % 2 == 0;
        if (!decode_png(decoder, file, may_be_clear ? image.height : needed.bottom, &image) ||
            (may_be_clear && !is_opaque(&image)))
            return false;
    }
    for (const View *view = views; view < views + count; view++)
        if (!draw_view(view, &image, reduction))
            return false;
    return true;
}
