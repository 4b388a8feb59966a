/* A parser for Example and SequenceExample that decodes only what a schema asks for.
 *
 * It never says why it gave up. The caller then runs the portable engine, which either explains the
 * fault or handles an encoding too unusual to be worth code here. */
#ifndef TTR_EXAMPLE_H
#define TTR_EXAMPLE_H

#include "lookup.h"
#include "wire.h"

/* One output. Several may read the same key. */
typedef struct {
    Range key;
    bool is_list;  /* A SequenceExample's feature list. */
    Kind kind;
    bool is_exact; /* A FLOAT slot refuses an int64 list. */
    bool is_dense; /* Every record, or step of a list, fills exactly `row_bytes`: with numbers or one bytes value. */
    size_t row_bytes;
    const Lookup *lookup; /* If set, the values come out as their int64 ids. */
    Range fallback; /* The row for a dense feature that is absent or empty; `at` is NULL without one. */
    size_t owner;   /* The first slot with this key. Set by schema_link, as are these two. */
    uint64_t start[2], start_mask[2]; /* A short key's map entry, up to its value's length. */
} Slot;

typedef struct {
    Slot *slots;
    size_t count;
    bool is_closed; /* A key without a slot is a fault. */
    bool reads_lists;
    size_t *table, mask; /* Open addressing; holds an owner's number plus one. */
} Schema;

/* Whether the size of a slot's output is known beforehand, so that the caller supplies the array. */
static inline bool has_known_size(const Slot *slot) { return slot->is_dense && !slot->is_list; }

/* Beside `values` are int64 running totals that start with a zero. A slot uses those that it needs. */
typedef struct {
    Vector values;
    Vector value_ends; /* Bytes after each bytes value. */
    Vector row_ends;   /* Values after each record, or after each step of a list. */
    Vector list_ends;  /* Steps after each record. */
} Column;

typedef struct {
    const Schema *schema;
    Column *columns;
    Range *found; /* By owner: the encoded value in the record at hand. */
    size_t *follower; /* By owner plus one: the owner whose entry last came next. */
} Parser;

/* Builds the key table once `slots`, `count` and `is_closed` are set. The caller frees `table`. */
bool schema_link(Schema *schema);

bool parser_init(Parser *parser, const Schema *schema);
void parser_free(Parser *parser);

/* Makes room for the growing columns to become `times` their size, which spares copies. It may do nothing. */
void parser_expect(Parser *parser, double times);

/* Appends one record to every column. */
bool parse_example(Parser *parser, Range payload);

/* The steps of parse_example, which the scan takes too. */

/* Walks over a record, and notes where the key of each slot has its Feature or FeatureList. */
bool find_features(Parser *parser, Range payload);

/* What find_features noted for a slot. It is empty if the record lacks the key. */
static inline Range found_for(const Parser *parser, const Slot *slot, Range payload) {
    Range found = parser->found[slot->owner];
    return found.at ? found : (Range){payload.at, payload.at};
}

/* The one list of a Feature that is not empty, and its kind. */
static inline bool open_feature(Range feature, Kind *stored, Range *list) {
    uint8_t tag = *feature.at++;
    *stored = (Kind)(tag >> 3);
    return (tag & 7) == DELIMITED && *stored >= BYTES && *stored <= INT64 && read_delimited(&feature, list) &&
           feature.at == feature.end;
}

/* Appends a list of numbers as the slot's kind. */
bool append_numbers(Range list, Kind stored, const Slot *slot, Vector *values);

#endif
