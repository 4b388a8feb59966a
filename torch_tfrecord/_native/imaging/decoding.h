/* Decodes the common kinds of JPEG and PNG straight into views.

   Anything unusual or damaged is declined, never reported: Python then decodes that image with Pillow,
   which has the last word. So this code need only be right about the files that it accepts. */
#ifndef TTR_IMAGING_DECODING_H
#define TTR_IMAGING_DECODING_H

#include "imaging.h"

typedef struct {
    const uint8_t *data;
    size_t size;
} Bytes;

enum { DECLINED, JPEG, PNG };

/* One row of the table in encoded.py. Channels and item size are those of the pixels as stored. */
typedef struct {
    int64_t format, height, width, channels, item_size;
} Header;

/* Memory that grows to the largest image of a batch. */
typedef struct {
    uint8_t *data;
    size_t size;
} Scratch;

/* Seek point i is the decoder's state before MCU (i + 1) * stride. The first `known` have been noted. */
typedef struct {
    uint64_t *list;
    int64_t stride, capacity, known;
    uint64_t hash[2]; /* This and the rest tell seek_table.c where they go. */
    int64_t stored, slot, place;
} SeekPoints;

/* A file of seek points. Start with zeros after the first five fields, and end with `close_seek_table`. */
typedef struct {
    const char *path;
    const uint8_t *key; /* 32 bytes */
    int64_t start, buckets, most_bytes;
    int64_t nanoseconds; /* Spent on the file. */
    bool is_open;
    int file, appender;
} SeekTable;

/* Start with zeros and the three options, and end with `close_decoder`. */
typedef struct {
    bool as_stored; /* A palette image gives its indices, and no channel is converted. */
    bool fast;
    SeekTable *seek_table; /* Or NULL. */
    Scratch pixels, stream, rows;
    void *inflater;
    struct JpegSession *jpeg;
} Decoder;

/* The libraries are those that Python has loaded already, so their functions are found by name. */
typedef void (*Function)(void);
typedef Function Finder(const char *name, void *context);

/* decoding.c */
Header read_header(Bytes file);
/* `header` is the one that the caller has checked against its limits. All views have one pixel type. */
bool decode_views(Decoder *decoder, Bytes file, Header header, const View *views, ptrdiff_t count);
void close_decoder(Decoder *decoder);
/* Loses the contents, and gives NULL when memory runs out. */
uint8_t *reserve(Scratch *scratch, size_t size);

/* jpeg.c. Decodes at least `needed` into `image`, whose size is the file's over `reduction`, rounded up. */
bool use_libjpeg(Finder *find, void *context);
Header read_jpeg_header(Bytes file);
bool decode_jpeg(Decoder *decoder, Bytes file, int reduction, Region needed, const Image *image);
void close_jpeg(struct JpegSession *session);
/* Set if huffman.c passed its test with this library. Without it, libjpeg does all the work. */
extern bool use_own_huffman;

/* seek_table.c. A small file gets no capacity, and one that the table lacks no known points. */
SeekPoints load_points(SeekTable *table, Bytes file, int64_t mcus, Scratch *memory);
void save_points(SeekTable *table, const SeekPoints *points);
/* Takes in the entries of another table. */
void add_entries(SeekTable *table, Bytes entries);
void close_seek_table(SeekTable *table);

/* png.c. Decodes the rows above `bottom`, and sets the data and the row step of `image`. */
bool use_libdeflate(Finder *find, void *context);
Header read_png_header(Bytes file);
bool decode_png(Decoder *decoder, Bytes file, ptrdiff_t bottom, Image *image);
void free_inflater(void *inflater);

/* png_filters.c. Each row is a filter's number and `size` bytes. A row of zeros lies before the first. */
enum { NONE, SUB, UP, AVERAGE, PAETH };
void unfilter_rows(uint8_t *rows, ptrdiff_t count, ptrdiff_t size, int pixel_size, Scratch *scratch);

static inline uint32_t big_endian(const uint8_t *bytes, int count)
{
    uint32_t value = 0;
    for (int i = 0; i < count; i++)
        value = value << 8 | bytes[i];
    return value;
}

#endif
