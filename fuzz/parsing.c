/* Fuzzes the Example parser and the scan under any schema, and each fast varint reader against the plain one.
 *
 * The input is a byte for the schema, two for each slot, and a payload with no framing. */
#include "crc32c.h"
#include "example.h"
#include "fields.h"
#include "fuzz.h"

enum { MOST_SLOTS = 7, CLOSED = 8, LOOKED_UP = 128, ROWS = 2 };
enum { RAGGED, LIST, DENSE, DENSE_WITH_DEFAULT };

static const char *const KEYS[] = {"a", "b", "c", "d", "", "image/encoded", "image/encodee", "steps/observation/image"};
static const uint8_t DEFAULT_ROW[256 * 8] = {1, 2, 3};

static const int64_t WORD_OFFSETS[] = {0, 0, 1, 2, 4, 21};
static Lookup lookup = {.text = (const uint8_t *)"a7-1a word of 17 long", .offsets = WORD_OFFSETS, .words = 5};

static size_t item_size(const Slot *slot) {
    return slot->kind == BYTES && !slot->lookup ? 1 : slot->kind == FLOAT ? 4 : 8;
}

/* Three bits of key, two of kind, two of form and one for a lookup; then the number of items in a dense row,
 * less one. A list is dense if that number is even. */
static Slot take_slot(Range *input) {
    uint8_t bits = take_byte(input), form = bits >> 5 & 3;
    size_t items = (size_t)take_byte(input) + 1;
    const uint8_t *key = (const uint8_t *)KEYS[bits & 7];
    Slot slot = {.key = {key, key + strlen(KEYS[bits & 7])}, .kind = (Kind)(1 + (bits >> 3 & 3)),
                 .is_list = form == LIST, .is_dense = form >= DENSE || (form == LIST && items % 2 == 0)};
    if (bits & LOOKED_UP && (slot.kind == BYTES || slot.kind == INT64)) slot.lookup = &lookup;
    if (slot.is_dense) slot.row_bytes = items * item_size(&slot);
    if (form == DENSE_WITH_DEFAULT) slot.fallback = (Range){DEFAULT_ROW, DEFAULT_ROW + slot.row_bytes};
    return slot;
}

/* Python indexes with these unchecked, so they must rise from zero to `total`. Returns how many runs. */
static size_t check_ends(Vector ends, size_t total) {
    REQUIRE(ends.size >= 8 && ends.size % 8 == 0 && load64(ends.data) == 0);
    for (size_t at = 8; at < ends.size; at += 8) REQUIRE(load64(ends.data + at - 8) <= load64(ends.data + at));
    REQUIRE(load64(ends.data + ends.size - 8) == total);
    return ends.size / 8 - 1;
}

static void check_column(const Slot *slot, const Column *column) {
    Vector values = column->values;
    size_t half = values.size / ROWS;
    REQUIRE(values.size % (ROWS * item_size(slot)) == 0);
    REQUIRE(!half || !memcmp(values.data, values.data + half, half));
    for (size_t at = 0; slot->lookup && !slot->fallback.at && at < values.size; at += 8)
        REQUIRE(load64(values.data + at) < lookup.words + lookup.buckets);
    if (slot->is_dense) {
        REQUIRE(slot->is_list ? check_ends(column->list_ends, values.size / slot->row_bytes) == ROWS
                              : half == slot->row_bytes);
        REQUIRE(half % slot->row_bytes == 0);
        return;
    }
    size_t items = item_size(slot) == 1 ? check_ends(column->value_ends, values.size) : values.size / item_size(slot);
    size_t rows = check_ends(column->row_ends, items);
    REQUIRE((slot->is_list ? check_ends(column->list_ends, rows) : rows) == ROWS);
}

static void check_varints(Range run) {
    Vector fast = {0};
    bool ok = read_packed_varints(run, &fast), is_sound = true;
    size_t at = 0;
    for (uint64_t value; run.at < run.end && (is_sound = read_varint(&run, &value)); at += 8)
        REQUIRE(!ok || (at < fast.size && load64(fast.data + at) == value));
    REQUIRE(ok == is_sound && (!ok || at == fast.size));
    free(fast.data);
}

/* Views read the pieces that the scan finds without looking further, so each must lie in the payload. */
static void check_scan(Parser *parser, Range payload) {
    const Schema *schema = parser->schema;
    Field fields[MOST_SLOTS] = {0};
    for (size_t i = 0; i < schema->count; i++)
        fields[i] = (Field){.wants_pieces = true, .wants_values = !schema->slots[i].is_dense};
    bool ok = scan_fields(parser, fields, payload, payload.at);
    for (Field *field = fields; field < fields + schema->count; field++) {
        Vector pieces = field->out[PIECES];
        REQUIRE(!ok || (field->out[KINDS].size == 1 && field->out[COUNTS].size == 4 && pieces.size % 12 == 0));
        for (size_t at = 0; ok && at < pieces.size; at += 12)
            REQUIRE((size_t)load32(pieces.data + at) + load32(pieces.data + at + 4) <= range_size(payload));
        for (int output = 0; output < OUTPUTS; output++) free(field->out[output].data);
    }
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    crc32c_init();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
    Range input = {bytes, bytes + length};
    uint8_t bits = take_byte(&input);
    Slot slots[MOST_SLOTS];
    Schema schema = {.slots = slots, .count = bits & MOST_SLOTS, .is_closed = bits & CLOSED};
    for (size_t i = 0; i < schema.count; i++) slots[i] = take_slot(&input);
    lookup.buckets = bits >> 4 & 3;
    vector_limit = (VectorLevel)((bits >> 6) % VECTOR_LEVELS);
    REQUIRE(lookup.table || lookup_link(&lookup));
    Parser parser;
    REQUIRE(schema_link(&schema) && parser_init(&parser, &schema));
    for (size_t i = 0; i < schema.count; i++) {
        size_t size = ROWS * slots[i].row_bytes;
        if (has_known_size(&slots[i])) parser.columns[i].values = (Vector){malloc(size), 0, size, true};
    }

    /* The same payload in two rows must give the same values, wherever the first one left the columns. */
    Range payload = copy_of(input);
    if (parse_example(&parser, payload)) {
        REQUIRE(parse_example(&parser, payload));
        for (size_t i = 0; i < schema.count; i++) check_column(&slots[i], &parser.columns[i]);
    }
    check_scan(&parser, payload);
    for (int level = NO_VECTORS; level < VECTOR_LEVELS; level++) {
        vector_limit = (VectorLevel)level;
        check_varints(payload);
    }
    volatile uint64_t hash = fingerprint(payload); /* Here the text has an allocation's edge at each end. */
    (void)hash;

    free((void *)payload.at);
    for (size_t i = 0; i < schema.count; i++)
        if (has_known_size(&slots[i])) free(parser.columns[i].values.data);
    parser_free(&parser);
    free(schema.table);
    return 0;
}
