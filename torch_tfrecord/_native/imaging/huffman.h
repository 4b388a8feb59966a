/* Our own decoder for the coded data of a baseline JPEG, which can start in the middle.

   The data is a run of MCUs: the few blocks of 8 by 8 coefficients that cover one tile of the image. It gives
   the coefficients that libjpeg gives, or fails: at anything that libjpeg would warn of or pass over. */
#ifndef TTR_IMAGING_HUFFMAN_H
#define TTR_IMAGING_HUFFMAN_H

#include "decoding.h"

enum { AC_BITS = 10, DC_BITS = 8, LONGEST_CODE = 16, MOST_BLOCKS = 10, MOST_COMPONENTS = 3 };

typedef int16_t Block[64];

/* A Huffman table as a file states it: how many codes have each length, and their symbols in order. */
typedef struct {
    uint8_t counts[LONGEST_CODE + 1], symbols[256];
} Definition;

/* What the next bits hold: one coefficient, and before it perhaps a first one that they hold whole. */
typedef struct {
    uint8_t length, step; /* The bits that both take, or 0 for a long code; how far both move in the block. */
    uint8_t first_length, first_step;
    int16_t first_value;
    uint16_t bias; /* The last value is this plus the `length` bits read as a number, modulo 2^16. */
} Entry;

typedef struct {
    Entry entries[1 << AC_BITS];
    /* For each length: where its codes end among 16-bit numbers, and what turns a code into its symbol's place. */
    int32_t ends[LONGEST_CODE + 1], offsets[LONGEST_CODE + 1];
    Definition definition;
    bool is_built;
    size_t use; /* Bytes of the files that have had this definition. */
} Code;

typedef struct {
    const Code *dc, *ac;
    int component;
} BlockCodes;

/* Start with zeros. Fill in the first three fields for each file, after `open_scan`. */
typedef struct {
    BlockCodes blocks[MOST_BLOCKS];
    int block_count;
    SeekPoints points;

    Scratch data, restarts; /* The data without stuffing or markers, and where each restart interval ends. */
    int64_t interval, interval_count;
    bool is_regular; /* The restart markers are in order. */

    int64_t mcu, next_restart;
    uint64_t position, end; /* In bits: of the next MCU, and of its restart interval. */
    int dc[MOST_COMPONENTS];
} Scan;

/* Whether `code` is ready for this definition, which libjpeg has checked. A small file alone does not pay
   for building it, so that waits until enough bytes have come with the same definition. */
bool prepare_code(Code *code, const Definition *definition, bool is_dc, size_t file_size);
/* Whether the data runs up to the end marker. `interval` is the MCUs between restart markers, or 0. */
bool open_scan(Scan *scan, Bytes coded, int64_t interval);
/* Decodes MCU `number` into blocks of zeros, and notes the seek points that it passes. Numbers must rise. */
bool decode_mcu(Scan *scan, int64_t number, Block **blocks);

#endif
