/* Fuzzes our Huffman decoder and its table of seek points, against libjpeg's own decoder.
 *
 * The input is sixteen bytes for two crops and for what is done to the table, and a JPEG. The pixels must be
 * libjpeg's with no table, a new one, a used one and a damaged one. Points that are wrong but carry a right tag,
 * which takes the secret key, may give any pixels, but no read out of bounds. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "decoding.h"
#include "simd.h"

enum { OPTIONS = 16, MOST_PIXELS = 1 << 14, BUCKET = 64, MOST_BYTES = 1 << 14 };

static char path[] = "seek-table-XXXXXX";
static int table_file;

static Function find(const char *name, void *libjpeg) { return (Function)dlsym(libjpeg, name); }

static void remove_table(void) { unlink(path); }

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    void *libjpeg = dlopen(getenv("FUZZ_LIBJPEG") ? getenv("FUZZ_LIBJPEG") : "libjpeg.so.62", RTLD_NOW);
    if (!(libjpeg = libjpeg ? libjpeg : dlopen("libjpeg.so.8", RTLD_NOW)) || !use_libjpeg(find, libjpeg) ||
        !use_own_huffman || (table_file = mkstemp(path)) < 0) {
        fputs("libjpeg-turbo is not installed, or our decoder failed its self-test\n", stderr);
        exit(1);
    }
    return atexit(remove_table);
}

static Span span_in(int64_t size, const uint8_t *options) {
    int64_t start = options[0] % size, length = 1 + options[1] % (size - start);
    int64_t shrunk = (length + 7) / 8; /* Small enough for `fast` to decode at a smaller size. */
    return (Span){start, length, options[0] & 128 ? shrunk : length, 0};
}

/* The crop's pixels, or NULL. */
static uint8_t *decoded(Decoder *decoder, Bytes file, const uint8_t *options, size_t *size) {
    Header header = read_header(file);
    Cut cut = {span_in(header.height, options), span_in(header.width, options + 2), 0};
    ptrdiff_t height = cut.rows.resized, width = cut.columns.resized;
    View view = {.target = {calloc(*size = height * width * 3, 1), 1, 3, height, width, 1, width * 3, 3},
                 .interpolation = BILINEAR, .cut = cut};
    if (decode_views(decoder, file, header, &view, 1)) return view.target.data;
    free(view.target.data);
    return NULL;
}

static void compare(Decoder *decoder, Bytes file, const uint8_t *options) {
    size_t size;
    Decoder fresh = {.fast = decoder->fast};
    use_own_huffman = false;
    uint8_t *expected = decoded(&fresh, file, options, &size);
    close_decoder(&fresh);
    use_own_huffman = true;
    uint8_t *found = decoded(decoder, file, options, &size);
    /* libjpeg also declines a file for damage that comes after the crop's last MCU. */
    if (expected && (!found || memcmp(expected, found, size))) abort();
    free(expected);
    free(found);
}

/* Signs points made of the file's own bytes, or nudges the true ones. */
static void forge(SeekTable *table, Bytes file, const uint8_t *options) {
    Header header = read_header(file);
    int64_t down = 8 << options[0] % 2, across = 8 << options[0] / 2 % 2;
    Scratch memory = {0};
    int64_t mcus = ((header.height - 1) / down + 1) * ((header.width - 1) / across + 1);
    SeekPoints points = load_points(table, file, mcus, &memory);
    for (int64_t i = 0; i < points.capacity; i++)
        if (options[0] & 4) points.list[i] += (uint64_t)(int8_t)options[1] << options[2] % 64;
        else memcpy(points.list + i, file.data + file.size - 8 * (i + 1), 8), points.list[i] >>= options[2] % 32;
    points.known = points.capacity, points.stored = 0;
    save_points(table, &points);
    free(memory.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *options, size_t length) {
    if (length < OPTIONS) return 0;
    Bytes file = {options + OPTIONS, length - OPTIONS};
    Header header = read_header(file);
    if (header.format != JPEG || header.height * header.width > MOST_PIXELS) return 0;

    if (ftruncate(table_file, 0) || ftruncate(table_file, BUCKET)) abort();
    SeekTable table = {path, (const uint8_t *)"thirty-two bytes of a secret key", 0, 1, MOST_BYTES};
    Decoder decoder = {.fast = options[8] & 1, .seek_table = options[8] & 2 ? NULL : &table};
    use_vectors = options[8] & 4 && processor_has_vectors();
    compare(&decoder, file, options);
    decoder.seek_table = &table;
    compare(&decoder, file, options + 4);

    size_t place = big_endian(options + 9, 2) % lseek(table_file, 0, SEEK_END);
    if (options[8] & 8) add_entries(&table, (Bytes){file.data + place % file.size, file.size - place % file.size});
    else if (options[8] & 16 ? ftruncate(table_file, place) : pwrite(table_file, options + 11, 2, place) < 0) abort();
    compare(&decoder, file, options);

    size_t size;
    forge(&table, file, options + 13);
    free(decoded(&decoder, file, options + 4, &size));
    close_decoder(&decoder);
    close_seek_table(&table);
    return 0;
}
