/* Fuzzes the kernels of `augment=`. Edits that pass the check must stay within the image, whatever their
 * numbers, and each vector path must give the same pixels.
 *
 * The input is three bytes for the image's shape, then up to four edits, then its pixels. */
#include <stdlib.h>
#include <string.h>

#include "edits.h"

enum { MOST_EDITS = 4 };

typedef struct {
    const uint8_t *at, *end;
} Input;

static uint8_t next_byte(Input *input) { return input->at < input->end ? *input->at++ : 0; }

/* Mostly in the ranges that edits have, and now and then any double at all. */
static double next_number(Input *input) {
    uint8_t kind = next_byte(input) % 16, bytes[8];
    if (kind < 8) return next_byte(input) % (4 << kind % 7);
    if (kind < 15) return (int8_t)next_byte(input) * (double[]){1e-6, 0.004, 0.0078125, 0.01, 0.1, 1, 64}[kind - 8];
    double number;
    for (int i = 0; i < 8; i++) bytes[i] = next_byte(input);
    memcpy(&number, bytes, 8);
    return number;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length) {
    Input input = {data, data + length};
    uint8_t options = next_byte(&input);
    ptrdiff_t channels = options & 1 ? 1 : 3, height = 1 + next_byte(&input) % 24;
    ptrdiff_t width = 1 + next_byte(&input) % 48 + (options % 32 > 27 ? 240 : 0), area = height * width;
    Edit edits[MOST_EDITS];
    View view = {.edits = edits, .edit_count = 1 + (options >> 6)};
    view.target = options & 2 ? (Image){NULL, 1, channels, height, width, area, width, 1}
                              : (Image){NULL, 1, channels, height, width, 1, width * channels, channels};
    for (Edit *edit = edits; edit < edits + view.edit_count; edit++) {
        edit->operation = next_byte(&input) % (ERASE_RANDOMLY + 2);
        edit->amount = next_number(&input);
        for (int i = 0; i < 4; i++) edit->details[i] = next_number(&input);
        for (int i = 0; i < 3; i++) edit->fill[i] = next_number(&input);
    }
    if (!edits_fit(&view)) return 0;

    size_t size = (size_t)(channels * area), given = (size_t)(input.end - input.at);
    uint8_t *results[2] = {NULL, NULL};
    prepare_conversion();
    for (int level = 0; level <= processor_has_vectors(); level++) {
        use_vectors = level;
        view.target.data = results[level] = malloc(size);
        for (size_t i = 0; i < size; i++) view.target.data[i] = given ? input.at[i % given] : 0;
        if (!apply_edits(&view) || memcmp(results[0], results[level], size)) abort();
    }
    free(results[0]);
    free(results[1]);
    return 0;
}
