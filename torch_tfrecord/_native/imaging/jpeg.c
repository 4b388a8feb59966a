/* Grey and colour JPEGs of 8 bits, through libjpeg-turbo. Any warning of the library declines the file.

   For a baseline file, huffman.c takes the place of the library's entropy decoder, and decodes only the MCUs
   that are needed. The inverse DCT, upsampling and colours remain the library's, so the pixels are the same. */
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include "libjpeg.h"

enum {
    BASELINE = 0xC0, PROGRESSIVE = 0xC2, HUFFMAN_TABLES = 0xC4, FIRST_RESTART = 0xD0, END_OF_IMAGE = 0xD9,
    START_OF_SCAN = 0xDA, QUANTIZATION_TABLES = 0xDB, RESTART_INTERVAL = 0xDD,
};

static Libjpeg jpeg;
static const Interface *interface;
bool use_own_huffman;

/* What `read_segments` finds besides the header. */
typedef struct {
    const uint8_t *scan; /* The body of the first scan's header. */
    Bytes coded;         /* From that scan's data to the file's end. */
    int64_t interval;
    uint64_t tables; /* A bit for each table that is defined before the scan. */
} Layout;

static uint64_t tables_in(const uint8_t *body, size_t size, bool is_huffman)
{
    uint64_t tables = 0;
    for (size_t at = 0, length; at + LONGEST_CODE < size; at += 1 + length) {
        tables |= (uint64_t)1 << (is_huffman ? 16 + body[at] % 32 : body[at] % 16);
        length = is_huffman ? LONGEST_CODE : body[at] >> 4 ? 128 : 64;
        for (int i = 1; is_huffman && i <= LONGEST_CODE; i++)
            length += body[at + i];
    }
    return tables;
}

static Header read_segments(Bytes file, Layout *layout)
{
    Header header = {0};
    if (!interface || file.size < 2 || big_endian(file.data, 2) != 0xFFD8)
        return header;
    for (size_t at = 2; file.size - at >= 4 && file.data[at] == 0xFF;) {
        const uint8_t marker = file.data[at + 1], *body = file.data + at + 4;
        size_t length = big_endian(file.data + at + 2, 2);
        bool has_length = marker >= BASELINE && marker < 0xFF && (marker < FIRST_RESTART || marker > END_OF_IMAGE);
        if (!has_length || length < 2 || length > file.size - at - 2)
            break;
        at += 2 + length;
        if (marker == START_OF_SCAN) {
            layout->scan = body, layout->coded = (Bytes){file.data + at, file.size - at};
            return header;
        }
        if (marker == HUFFMAN_TABLES || marker == QUANTIZATION_TABLES)
            layout->tables |= tables_in(body, length - 2, marker == HUFFMAN_TABLES);
        if (marker == RESTART_INTERVAL && length == 4)
            layout->interval = big_endian(body, 2);
        if (marker < FIRST_RESTART && marker != HUFFMAN_TABLES) {
            if (header.format || marker > PROGRESSIVE || length < 8 || body[0] != 8)
                break;
            header = (Header){JPEG, big_endian(body + 1, 2), big_endian(body + 3, 2), body[5], 1};
            if (!header.height || !header.width || (header.channels != 1 && header.channels != 3))
                break;
        }
    }
    return (Header){0};
}

Header read_jpeg_header(Bytes file) { return read_segments(file, &(Layout){0}); }

/* ---- One decompressor and one set of codes for a batch, since making them costs as much as a small image ---- */

typedef struct JpegSession {
    Decompressor state;
    ErrorManager errors;
    jmp_buf escape;
    uint64_t tables; /* Those that `state` holds from the file before, or 0 if that is not known. */

    Code dc_codes[4], ac_codes[4];
    Scan scan;
    Scratch points;
    bool is_own; /* huffman.c decodes this image. */
    /* The library asks for each MCU in turn: `mcu` is next, in `column` of the `columns`. */
    int64_t mcu, column, columns, first_column, end_column;
} Session;

static void give_up(Decompressor *state) { longjmp(((Session *)state)->escape, 1); }

static void give_up_on_warning(Decompressor *state, int level)
{
    if (level < 0)
        give_up(state);
}

static Modules *modules_of(Session *session) { return (Modules *)((char *)&session->state + interface->size) - 1; }

/* A used decompressor would lend its tables to a file that lacks them, so it serves only one that replaces
   them all. Some versions of the library also follow a pointer to a module of the image before. */
static void ready_library(Session *session, const Interface *kind, uint64_t tables)
{
    bool is_reusable = tables && tables == session->tables;
    session->tables = 0;
    if (is_reusable) {
        jpeg.abort_decompress(&session->state);
        *modules_of(session) = (Modules){0};
        return;
    }
    jpeg.destroy_decompress(&session->state);
    session->state.err = jpeg.std_error(&session->errors);
    session->errors.error_exit = give_up;
    session->errors.emit_message = give_up_on_warning;
    jpeg.CreateDecompress(&session->state, kind->version, kind->size);
}

void close_jpeg(Session *session)
{
    if (!session)
        return;
    jpeg.destroy_decompress(&session->state);
    free(session->scan.data.data);
    free(session->scan.restarts.data);
    free(session->points.data);
    free(session);
}

/* ---- One image ---- */

typedef struct {
    Decoder *decoder;
    Bytes file;
    int reduction;
    Region needed;
    const Image *image;
} Job;

/* The library passes no blocks for the rows that it skips, and ignores those beside its crop. */
static int give_mcu(Decompressor *state, Block **blocks)
{
    Session *session = (Session *)state;
    int64_t mcu = session->mcu++, column = session->column;
    session->column = column + 1 < session->columns ? column + 1 : 0;
    if (blocks && column >= session->first_column && column < session->end_column &&
        !decode_mcu(&session->scan, mcu, blocks))
        give_up(state);
    return true;
}

/* Puts huffman.c in place for the `width` output columns from `left`, unless the file is unusual. */
static bool take_over(Session *session, const Job *job, const Layout *layout, int64_t left, int64_t width)
{
    const Decompressor *state = &session->state;
    Scan *scan = &session->scan;
    bool is_ready = scan->is_regular;
    int64_t mcu_width = 8, mcu_height = 8;
    scan->block_count = 0;
    for (int i = 0; i < state->num_components; i++) {
        const Component *component = &state->comp_info[i];
        if (layout->scan[1 + 2 * i] != component->id || (i && component->id <= component[-1].id))
            return false;
        Code *dc = &session->dc_codes[component->dc_tbl_no], *ac = &session->ac_codes[component->ac_tbl_no];
        is_ready &= prepare_code(dc, state->dc_huff_tbl_ptrs[component->dc_tbl_no], true, job->file.size);
        is_ready &= prepare_code(ac, state->ac_huff_tbl_ptrs[component->ac_tbl_no], false, job->file.size);
        int across = component->h_samp_factor, down = component->v_samp_factor;
        if (state->num_components == 1) /* A lone component has one block in each MCU, whatever it says. */
            across = down = 1;
        mcu_width = 8 * across > mcu_width ? 8 * across : mcu_width;
        mcu_height = 8 * down > mcu_height ? 8 * down : mcu_height;
        for (int block = 0; block < across * down; block++)
            scan->blocks[scan->block_count++] = (BlockCodes){dc, ac, i};
    }
    if (!is_ready)
        return false;
    session->mcu = session->column = 0;
    session->columns = (state->image_width + mcu_width - 1) / mcu_width;
    session->first_column = left * job->reduction / mcu_width;
    session->end_column = ((left + width) * job->reduction + mcu_width - 1) / mcu_width;

    /* Seek points cost a hash of the file, so they are left alone unless they spare an eighth of the MCUs. */
    int64_t mcus = session->columns * ((state->image_height + mcu_height - 1) / mcu_height);
    int64_t top = job->needed.top * job->reduction / mcu_height;
    int64_t bottom = (job->needed.bottom * job->reduction + mcu_height - 1) / mcu_height;
    if (8 * (bottom * session->columns - (bottom - top) * (session->end_column - session->first_column)) > mcus)
        scan->points = load_points(job->decoder->seek_table, job->file, mcus, &session->points);
    modules_of(session)->entropy->decode_mcu = give_mcu;
    return true;
}

static bool decode(Session *session, const Job *job, bool may_be_own)
{
    /* Colour is interpolated from its neighbours, which the edge of a crop lacks. */
    enum { MARGIN = 4, NARROWEST = 32, ROWS_AT_ONCE = 16 };
    Decompressor *state = &session->state;
    const Image *image = job->image;
    Layout layout = {0};
    read_segments(job->file, &layout);
    ready_library(session, interface, layout.tables);
    jpeg.mem_src(state, job->file.data, (unsigned long)job->file.size);
    jpeg.read_header(state, true);
    /* Pillow makes grey from red, green and blue, which is not quite the luminance that is stored. */
    if (image->channels == 2 || (image->channels == 1 && state->num_components != 1))
        return false;
    /* Several scans are read to the end marker before the first row comes out. One scan may be left before
       its last row, yet a file that is cut short must not pass. Damage within coded data is never an error to
       libjpeg, so it is enough that the data runs up to the end marker. */
    bool has_one_scan = !jpeg.has_multiple_scans(state);
    if (has_one_scan && !open_scan(&session->scan, layout.coded, layout.interval))
        return false;
    state->out_color_space = image->channels == 1 ? JCS_GRAYSCALE : image->channels == 3 ? JCS_RGB : JCS_EXT_RGBA;
    state->scale_num = 1;
    state->scale_denom = (unsigned)job->reduction;
    if (job->decoder->fast) {
        state->dct_method = JDCT_IFAST;
        state->do_fancy_upsampling = false;
    }
    jpeg.start_decompress(state);
    if (state->output_height != image->height || state->output_width != image->width ||
        state->output_components != image->channels)
        return false;

    Region region = job->needed;
    unsigned left = 0;
    ptrdiff_t row = 0;
    if (has_one_scan) {
        /* The library also changes its way of interpolating for a crop of very few pixels. */
        ptrdiff_t right = region.right + MARGIN > NARROWEST ? region.right + MARGIN : NARROWEST;
        right = right < image->width ? right : image->width;
        ptrdiff_t first = region.left - MARGIN < right - NARROWEST ? region.left - MARGIN : right - NARROWEST;
        left = first > 0 ? (unsigned)first : 0;
        unsigned width = (unsigned)right - left;
        jpeg.crop_scanline(state, &left, &width);
        session->is_own = may_be_own && take_over(session, job, &layout, left, width);
        row = jpeg.skip_scanlines(state, (unsigned)region.top);
    }
    while (row < region.bottom) {
        uint8_t *rows[ROWS_AT_ONCE];
        ptrdiff_t count = region.bottom - row < ROWS_AT_ONCE ? region.bottom - row : ROWS_AT_ONCE;
        for (ptrdiff_t i = 0; i < count; i++)
            rows[i] = image->data + (row + i) * image->row_step + left * image->channels;
        if (!(count = jpeg.read_scanlines(state, rows, (unsigned)count)))
            return false;
        row += count;
    }
    session->tables = has_one_scan ? layout.tables : 0; /* Later scans may bring more. */
    return true;
}

static bool attempt(Session *session, const Job *job, bool may_be_own)
{
    volatile bool done = false;
    session->is_own = false;
    session->scan.points = (SeekPoints){0};
    if (!setjmp(session->escape))
        done = decode(session, job, may_be_own);
    if (done)
        save_points(job->decoder->seek_table, &session->scan.points);
    return done;
}

bool decode_jpeg(Decoder *decoder, Bytes file, int reduction, Region needed, const Image *image)
{
    if (image->channels > 4 || !(decoder->jpeg || (decoder->jpeg = calloc(1, sizeof(Session)))))
        return false;
    Job job = {decoder, file, reduction, needed, image};
    return attempt(decoder->jpeg, &job, use_own_huffman) || (decoder->jpeg->is_own && attempt(decoder->jpeg, &job, false));
}

/* ---- Binding the library ---- */

/* Whether huffman.c gives the library's own pixels for a crop of a 4:2:0 image. The file has no Huffman tables,
   so it gets the standard ones, under which these arbitrary bytes are sound. */
static bool passes_self_test(void)
{
    enum { SIDE = 64, QUANTIZATION = 7, SIZE = 8192 };
    static const char frame[] = "\xFF\xC0\0\x11\x08\0\x40\0\x40\x03\x01\x22\0\x02\x11\0\x03\x11\0"
                                "\xFF\xDA\0\x0C\x03\x01\0\x02\x11\x03\x11\0\x3F";
    uint8_t file[SIZE] = "\xFF\xD8\xFF\xDB\0\x43", pixels[2][SIDE * SIDE * 3] = {{0}};
    memset(file + QUANTIZATION, 1, 64);
    memcpy(file + QUANTIZATION + 64, frame, sizeof frame);
    for (uint32_t at = QUANTIZATION + 64 + sizeof frame, random = 1; at < SIZE; at++)
        file[at] = (uint8_t)((random = random * 69069 + 1) >> 24 & 0xBB);
    memcpy(file + SIZE - 2, "\xFF\xD9", 2);

    Decoder decoder = {.jpeg = calloc(1, sizeof(Session))};
    bool passes = decoder.jpeg;
    for (int is_own = 0; passes && is_own < 2; is_own++) {
        Image image = {pixels[is_own], 1, 3, SIDE, SIDE, 1, SIDE * 3, 3};
        passes = attempt(decoder.jpeg, &(Job){&decoder, {file, SIZE}, 1, {40, 60, 40, 60}, &image}, is_own) &&
                 (decoder.jpeg->scan.mcu > 0) == is_own;
    }
    close_jpeg(decoder.jpeg);
    return passes && !memcmp(pixels[0], pixels[1], sizeof *pixels);
}

static bool starts(Session *session, const Interface *kind)
{
    if (setjmp(session->escape))
        return false;
    ready_library(session, kind, 0);
    return true;
}

bool use_libjpeg(Finder *find, void *context)
{
    Libjpeg found;
#define FIND(name, ...) (found.name = (__VA_ARGS__)find("jpeg_" #name, context))
    if (interface || sizeof(void *) != 8 ||
        !(FIND(std_error, ErrorManager *(*)(ErrorManager *)) &&
          FIND(CreateDecompress, void (*)(Decompressor *, int, size_t)) &&
          FIND(mem_src, void (*)(Decompressor *, const uint8_t *, unsigned long)) &&
          FIND(read_header, int (*)(Decompressor *, int)) && FIND(has_multiple_scans, int (*)(Decompressor *)) &&
          FIND(start_decompress, int (*)(Decompressor *)) &&
          FIND(crop_scanline, void (*)(Decompressor *, unsigned *, unsigned *)) &&
          FIND(skip_scanlines, unsigned (*)(Decompressor *, unsigned)) &&
          FIND(read_scanlines, unsigned (*)(Decompressor *, uint8_t **, unsigned)) &&
          FIND(abort_decompress, void (*)(Decompressor *)) &&
          FIND(destroy_decompress, void (*)(Decompressor *))))
        return interface;
#undef FIND
    jpeg = found;
    Session *session = calloc(1, sizeof *session);
    for (size_t i = 0; session && !interface && i < sizeof INTERFACES / sizeof *INTERFACES; i++)
        interface = starts(session, &INTERFACES[i]) ? &INTERFACES[i] : NULL;
    close_jpeg(session);
    use_own_huffman = interface && passes_self_test();
    return interface;
}
