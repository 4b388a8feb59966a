/* The scan: for some keys of each record, how many items they hold and where those lie.
 *
 * Like the parser, it gives up on anything unusual without saying why, and leaves that to the portable engine. */
#ifndef TTR_FIELDS_H
#define TTR_FIELDS_H

#include "example.h"

/* A piece is one bytes value, one step of a feature list, or up to this many packed numbers. */
enum { NUMBERS_IN_PIECE = 256 };

/* What is collected for a key. Sizes and counts are uint32. */
enum {
    KINDS,      /* A byte for each record, with bit `1 << kind` set for each kind of list found. */
    COUNTS,     /* For each record: its values, or the steps of a feature list. */
    PIECES,     /* For each piece: its offset in the frame, its size and its masked CRC. */
    ITEMS,      /* The values that the slot's kind can hold, end to end. */
    ITEM_SIZES, /* Of each bytes value in ITEMS. */
    ROW_SIZES,  /* How many values ITEMS got from each record, or from each step. */
    OUTPUTS
};

/* The scan of one slot of a schema. */
typedef struct {
    bool wants_pieces, wants_values;
    Vector out[OUTPUTS];
} Field;

/* Appends one record to the outputs of each slot's field. Offsets count from `origin`. */
bool scan_fields(Parser *parser, Field *fields, Range payload, const uint8_t *origin);

#endif
