/* The part of libjpeg-turbo's binary interface that jpeg.c uses.

   The library is the one that Pillow loaded, so its header is not at hand when this is built. These leading
   fields are the same in versions 6b and 8 of the interface. The library is told the version and the whole
   struct's size, and refuses to start unless both are its own. */
#ifndef TTR_IMAGING_LIBJPEG_H
#define TTR_IMAGING_LIBJPEG_H

#include "huffman.h"

typedef struct Decompressor Decompressor;

/* struct jpeg_error_mgr */
typedef struct {
    void (*error_exit)(Decompressor *);
    void (*emit_message)(Decompressor *, int level);
    void *unused[32];
} ErrorManager;

/* jpeg_component_info */
typedef struct {
    int id, index, h_samp_factor, v_samp_factor, quant_tbl_no, dc_tbl_no, ac_tbl_no;
    void *unused[8];
} Component;

/* struct jpeg_entropy_decoder, the one thing here that is not public. */
typedef struct {
    void *start_pass;
    int (*decode_mcu)(Decompressor *, Block **blocks);
} EntropyDecoder;

/* The last fields of struct jpeg_decompress_struct. */
typedef struct {
    EntropyDecoder *entropy;
    void *idct, *upsample, *cconvert, *cquantize;
} Modules;

/* struct jpeg_decompress_struct */
struct Decompressor {
    ErrorManager *err;
    void *mem, *progress, *client_data;
    int is_decompressor, global_state;
    void *src;
    unsigned image_width, image_height;
    int num_components, jpeg_color_space, out_color_space;
    unsigned scale_num, scale_denom;
    double output_gamma;
    int buffered_image, raw_data_out, dct_method, do_fancy_upsampling;
    int unused_options[8];
    unsigned output_width, output_height;
    int out_color_components, output_components;
    void *unused_progress[6], *quant_tbl_ptrs[4];
    Definition *dc_huff_tbl_ptrs[4], *ac_huff_tbl_ptrs[4];
    int data_precision;
    Component *comp_info;
    void *unused[96];
};

typedef struct {
    int version;
    size_t size;
} Interface;

/* With 64-bit pointers. Wheels of Pillow have the first, and some systems and conda the second. */
static const Interface INTERFACES[] = {{62, 632}, {80, 656}};

enum { JCS_GRAYSCALE = 1, JCS_RGB = 2, JCS_EXT_RGBA = 12, JDCT_IFAST = 1 };

typedef struct {
    ErrorManager *(*std_error)(ErrorManager *);
    void (*CreateDecompress)(Decompressor *, int version, size_t size);
    void (*mem_src)(Decompressor *, const uint8_t *data, unsigned long size);
    int (*read_header)(Decompressor *, int require_image);
    int (*has_multiple_scans)(Decompressor *);
    int (*start_decompress)(Decompressor *);
    void (*crop_scanline)(Decompressor *, unsigned *left, unsigned *width);
    unsigned (*skip_scanlines)(Decompressor *, unsigned count);
    unsigned (*read_scanlines)(Decompressor *, uint8_t **rows, unsigned count);
    void (*abort_decompress)(Decompressor *);
    void (*destroy_decompress)(Decompressor *);
} Libjpeg;

#endif
