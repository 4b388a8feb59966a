/* Fuzzes our JPEG and PNG code, and the kernels that make views. Each vector path must give the same pixels.
 *
 * The input is twelve bytes for the view, and a file. JPEGs go through the system's libjpeg-turbo. A PNG's rows
 * are stored rather than deflated and its CRCs always pass, so that mutations reach our own code. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "decoding.h"
#include "simd.h"

enum { OPTIONS = 12, MOST_PIXELS = 1 << 14, MOST_SIDE = 48 };

static void *new_inflater(void) { return malloc(1); }

static int copy_rows(void *inflater, const void *from, size_t from_size, void *to, size_t size, size_t *written) {
    for (size_t i = 0; i < size; i++) ((uint8_t *)to)[i] = i < from_size ? ((const uint8_t *)from)[i] : 0;
    return 0;
}

static uint32_t stored_crc(uint32_t crc, const uint8_t *data, size_t size) { return big_endian(data + size, 4); }

static Function find(const char *name, void *libjpeg) {
    if (strstr(name, "jpeg_")) return (Function)dlsym(libjpeg, name);
    return strstr(name, "alloc") ? (Function)new_inflater
           : strstr(name, "free") ? (Function)free
           : strstr(name, "crc")  ? (Function)stored_crc
                                  : (Function)copy_rows;
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    void *libjpeg = dlopen("libjpeg.so.62", RTLD_NOW);
    if (!(libjpeg = libjpeg ? libjpeg : dlopen("libjpeg.so.8", RTLD_NOW)) || !use_libjpeg(find, libjpeg))
        fputs("libjpeg-turbo is not installed, so only PNGs are fuzzed\n", stderr);
    return !use_libdeflate(find, NULL);
}

static Span span_in(int64_t size, const uint8_t *options) {
    int64_t start = options[0] % size, length = 1 + options[1] % (size - start);
    return (Span){start, length, options[2] & 1 ? length : 1 + options[2] / 2, options[3] % 32 - 8};
}

int LLVMFuzzerTestOneInput(const uint8_t *options, size_t length) {
    if (length < OPTIONS) return 0;
    Bytes file = {options + OPTIONS, length - OPTIONS};
    Header header = read_header(file);
    if (!header.format || header.height * header.width > MOST_PIXELS) return 0;

    Decoder decoder = {.as_stored = options[0] & 1, .fast = options[0] & 2};
    ptrdiff_t channels = decoder.as_stored ? header.channels : (int[]){1, 3, 3, 4}[options[0] >> 2 & 3];
    ptrdiff_t height = 1 + options[1] % MOST_SIDE, width = 1 + options[2] % MOST_SIDE, item = header.item_size;
    int32_t picks[2 * MOST_SIDE];
    for (ptrdiff_t i = 0; i < height + width; i++)
        picks[i] = (int32_t)((options[4] + i * options[5]) % (1 + (i < height ? header.height : header.width))) - 1;
    View view = {
        .target = {NULL, item, channels, height, width, item, width * channels * item, channels * item},
        .interpolation = (Interpolation)(options[3] % 3),
        .cut = {span_in(header.height, options + 4), span_in(header.width, options + 8), options[0] >> 4 & 1},
        .picks = picks,
    };

    size_t size = (size_t)(height * view.target.row_step);
    uint8_t *first = NULL;
    for (int level = 0; level <= processor_has_vectors(); level++) {
        use_vectors = level;
        view.target.data = calloc(size, 1);
        bool done = decode_views(&decoder, file, header, &view, 1);
        if (first && (!done || memcmp(first, view.target.data, size))) abort();
        if (done && !first) first = view.target.data;
        else free(view.target.data);
    }
    free(first);
    close_decoder(&decoder);
    return 0;
}
