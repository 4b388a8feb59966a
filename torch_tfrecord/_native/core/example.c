#include "example.h"

/* All the bytes of a key of up to eight, and the last eight of a longer one, without a loop. */
static inline uint64_t last_word(Range key) {
    size_t size = range_size(key);
    if (size >= 8) return load64(key.end - 8);
    if (size >= 4) return (uint64_t)load32(key.at) << 32 | load32(key.end - 4);
    return size ? (uint64_t)key.at[0] << 16 | (uint64_t)key.at[size / 2] << 8 | key.end[-1] : 0;
}

static inline size_t hash_key(Range key) {
    const uint64_t odd = 0x9E3779B97F4A7C15u;
    uint64_t hash = last_word(key) + range_size(key);
    for (; range_size(key) > 8; key.at += 8) hash = (hash ^ hash >> 32) * odd ^ load64(key.at);
    return (size_t)((hash ^ hash >> 32) * odd >> 32);
}

static inline bool same_key(Range a, Range b) {
    if (range_size(a) != range_size(b) || last_word(a) != last_word(b)) return false;
    for (; range_size(a) > 8; a.at += 8, b.at += 8)
        if (load64(a.at) != load64(b.at)) return false;
    return true;
}

/* The table's entry for a key, which is zero if no slot has it. */
static inline size_t *find_key(const Schema *schema, Range key, bool is_list) {
    for (size_t at = hash_key(key);; at++) {
        size_t *entry = &schema->table[at & schema->mask];
        if (!*entry) return entry;
        const Slot *slot = &schema->slots[*entry - 1];
        if (slot->is_list == is_list && same_key(slot->key, key)) return entry;
    }
}

static void set_start(Slot *slot) {
    uint8_t start[16] = {FIRST}, mask[16] = {0}; /* With no mask, nothing matches. */
    size_t size = range_size(slot->key);
    if (size + 3 <= sizeof start) {
        start[1] = (uint8_t)size;
        if (size) memcpy(start + 2, slot->key.at, size);
        start[size + 2] = SECOND;
        memset(mask, 255, size + 3);
    }
    memcpy(slot->start, start, sizeof start);
    memcpy(slot->start_mask, mask, sizeof mask);
}

bool schema_link(Schema *schema) {
    size_t size = 16;
    while (size < 8 * schema->count) size *= 2;
    schema->mask = size - 1;
    schema->table = calloc(size, sizeof *schema->table);
    if (!schema->table) return false;
    schema->reads_lists = schema->is_closed;
    for (size_t i = 0; i < schema->count; i++) {
        Slot *slot = &schema->slots[i];
        size_t *entry = find_key(schema, slot->key, slot->is_list);
        if (!*entry) *entry = i + 1;
        slot->owner = *entry - 1;
        set_start(slot);
        schema->reads_lists |= slot->is_list;
    }
    return true;
}

bool parser_init(Parser *parser, const Schema *schema) {
    parser->schema = schema;
    parser->columns = calloc(schema->count + 1, sizeof *parser->columns);
    parser->found = calloc(schema->count + 1, sizeof *parser->found);
    parser->follower = calloc(schema->count + 1, sizeof *parser->follower);
    bool ok = parser->columns && parser->found && parser->follower;
    for (size_t i = 0; ok && i < schema->count; i++) {
        Column *column = &parser->columns[i];
        ok = has_known_size(&schema->slots[i]) ||
             (vector_append64(&column->value_ends, 0) && vector_append64(&column->row_ends, 0) &&
              vector_append64(&column->list_ends, 0));
    }
    return ok;
}

void parser_free(Parser *parser) {
    for (size_t i = 0; parser->columns && i < parser->schema->count; i++) {
        Column *column = &parser->columns[i];
        if (!column->values.fixed) free(column->values.data);
        free(column->value_ends.data);
        free(column->row_ends.data);
        free(column->list_ends.data);
    }
    free(parser->columns);
    free(parser->found);
    free(parser->follower);
}

void parser_expect(Parser *parser, double times) {
    for (size_t i = 0; i < parser->schema->count; i++) {
        Vector *values = &parser->columns[i].values;
        vector_reserve(values, (size_t)((double)values->size * (times - 1)));
    }
}

/* Finding keys. */

/* Reads the next entry if it is a short one for this slot, without a branch on its key or its length. */
static inline bool read_expected(Range *map, const Slot *slot, Range *value) {
    const uint8_t *at = map->at;
    if (range_size(*map) < 2 + sizeof slot->start + 1) return false;
    size_t size = at[1], before = range_size(slot->key) + 4;
    if (((load64(at + 2) & slot->start_mask[0]) ^ slot->start[0]) | ((load64(at + 10) & slot->start_mask[1]) ^ slot->start[1]))
        return false;
    if (at[0] != FIRST || size > 127 || size + 2 > range_size(*map) || before + at[before + 1] != size) return false;
    map->at += size + 2;
    *value = (Range){at + 2 + before, map->at};
    return true;
}

static bool find_entries(Parser *parser, Range map, bool is_list) {
    const Slot *slots = parser->schema->slots;
    size_t last = 0; /* Writers keep their keys in one order, so each is expected where it came before. */
    for (Range entry; map.at < map.end;) {
        size_t expected = parser->follower[last];
        if (parser->schema->count && slots[expected].is_list == is_list &&
            read_expected(&map, &slots[expected], &parser->found[expected])) {
            last = expected + 1;
            continue;
        }
        if (!read_field(&map, FIRST, &entry)) return false;
        Range key = {entry.at, entry.at}, value = key;
        for (bool has_value = false; entry.at < entry.end;) {
            uint8_t tag = *entry.at++;
            if (tag != FIRST && (tag != SECOND || has_value)) return false;
            if (!read_delimited(&entry, tag == FIRST ? &key : &value)) return false;
            has_value |= tag == SECOND;
        }
        size_t owner = *find_key(parser->schema, key, is_list);
        if (owner) {
            parser->found[owner - 1] = value; /* The last of equal keys wins. */
            parser->follower[last] = owner - 1;
            last = owner;
        } else if (parser->schema->is_closed || (key.at < key.end && *key.at == FIRST)) {
            return false; /* A "key" that starts like a message suggests some other kind of payload. */
        }
    }
    return true;
}

bool find_features(Parser *parser, Range payload) {
    memset(parser->found, 0, parser->schema->count * sizeof *parser->found);
    bool has_entries = false, has_others = false;
    while (payload.at < payload.end) {
        uint64_t tag, ignored;
        Range body = {0};
        if (!read_varint(&payload, &tag) || tag < 8 || tag > UINT32_MAX) return false;
        bool ok = (tag & 7) == DELIMITED ? read_delimited(&payload, &body)
                  : (tag & 7) == VARINT  ? read_varint(&payload, &ignored)
                  : (tag & 7) == FIXED64 ? read_bytes(&payload, 8, &body)
                                         : (tag & 7) == FIXED32 && read_bytes(&payload, 4, &body);
        if (!ok) return false;
        if (tag == FIRST || (tag == SECOND && parser->schema->reads_lists))
            if (!find_entries(parser, body, tag == SECOND)) return false;
        if (tag != FIRST && tag != SECOND) has_others = true;
        else if (body.at < body.end) *(*body.at == FIRST ? &has_entries : &has_others) = true;
    }
    return has_entries || !has_others; /* Else it is some other message. */
}

/* Decoding values. */

static inline bool append_real(Vector *values, Kind kind, double value) {
    return kind == DOUBLE ? vector_append(values, &value, 8) : vector_append(values, &(float){(float)value}, 4);
}

static inline bool read_floats(Range list, Kind kind, Vector *values) {
    for (Range run; list.at < list.end;) {
        uint8_t tag = *list.at++;
        bool ok = tag == FIRST ? read_delimited(&list, &run) : tag == TAG(1, FIXED32) && read_bytes(&list, 4, &run);
        if (!ok || range_size(run) % 4) return false;
        if (kind == FLOAT && range_size(run) > 4) {
            if (!vector_append(values, run.at, range_size(run))) return false;
            continue;
        }
        for (float value; run.at < run.end; run.at += 4) {
            memcpy(&value, run.at, 4);
            if (!(kind == FLOAT ? vector_append(values, run.at, 4) : append_real(values, kind, value))) return false;
        }
    }
    return true;
}

static inline bool append_integer(Vector *values, const Slot *slot, uint64_t value) {
    if (slot->lookup) return append_integer_id(values, slot->lookup, (int64_t)value);
    return slot->kind == INT64 ? vector_append64(values, value) : append_real(values, slot->kind, (double)(int64_t)value);
}

static inline bool read_integers(Range list, const Slot *slot, Vector *values) {
    for (Range run; list.at < list.end;) {
        uint8_t tag = *list.at++;
        uint64_t value;
        if (tag == TAG(1, VARINT)) {
            run.at = list.at;
            if (!read_varint(&list, &value)) return false;
            run.end = list.at;
        } else if (tag != FIRST || !read_delimited(&list, &run)) {
            return false;
        }
        if (slot->kind == INT64 && !slot->lookup && range_size(run) > 16) {
            if (!read_packed_varints(run, values)) return false;
            continue;
        }
        while (run.at < run.end)
            if (!read_varint(&run, &value) || !append_integer(values, slot, value)) return false;
    }
    return true;
}

static inline bool append_string(Vector *values, Range value) {
    if (!vector_reserve(values, range_size(value))) return false;
    size_t whole = range_size(value) / CACHE_LINE * CACHE_LINE;
    uint8_t *out = values->data;
    for (size_t from = 0, to = values->size; from < whole; from += CACHE_LINE, to += CACHE_LINE) {
        prepare_to_write(out + to);
        memcpy(out + to, value.at + from, CACHE_LINE);
    }
    values->size += whole;
    return vector_append(values, value.at + whole, range_size(value) - whole);
}

static bool read_strings(Range list, const Slot *slot, Column *column) {
    for (Range value; list.at < list.end;) {
        if (!read_field(&list, FIRST, &value)) return false;
        if (slot->lookup) {
            if (!append_id(&column->values, slot->lookup, value)) return false;
            continue;
        }
        if (slot->is_dense && (list.at < list.end || range_size(value) != slot->row_bytes)) return false;
        if (!append_string(&column->values, value)) return false;
        if (!slot->is_dense && !vector_append64(&column->value_ends, column->values.size)) return false;
    }
    return true;
}

static inline bool read_numbers(Range list, Kind stored, const Slot *slot, Vector *values) {
    if (stored == INT64) return !(slot->is_exact && slot->kind == FLOAT) && read_integers(list, slot, values);
    return stored == FLOAT && slot->kind != INT64 && read_floats(list, slot->kind, values);
}

bool append_numbers(Range list, Kind stored, const Slot *slot, Vector *values) {
    return read_numbers(list, stored, slot, values);
}

static inline bool read_feature(Range feature, const Slot *slot, Column *column) {
    if (feature.at == feature.end) return true;
    Kind stored;
    Range list;
    if (!open_feature(feature, &stored, &list)) return false;
    if (slot->kind == BYTES) return stored == BYTES && read_strings(list, slot, column);
    return read_numbers(list, stored, slot, &column->values);
}

/* One packed number or short word, which is most of a table, with no branch on its length. False leaves it to
 * the rest. */
static inline bool read_scalar(Range feature, const Slot *slot, Vector *values) {
    size_t size = range_size(feature) - 4;
    if (size > 125 || load32(feature.at) != (TAG(slot->kind, DELIMITED) | (size + 2) << 8 | FIRST << 16 | size << 24))
        return false;
    if (slot->lookup)
        return slot->kind == BYTES && slot->row_bytes == 8 &&
               append_id(values, slot->lookup, (Range){feature.at + 4, feature.end});
    if (size - 1 >= 8) return false;
    if (slot->kind == FLOAT) return slot->row_bytes == 4 && size == 4 && vector_append(values, feature.at + 4, 4);
    /* The tags and lengths before a Feature's content make the eight bytes up to its end readable. */
    uint64_t word = load64(feature.end - 8) >> (64 - 8 * size), tops = 0x8080808080808080u;
    if (slot->kind != INT64 || slot->row_bytes != 8 || (word & tops) != (tops >> 8) >> (64 - 8 * size)) return false;
    word = (word & 0x007F007F007F007Fu) | (word & 0x7F007F007F007F00u) >> 1;
    word = (word & 0x00003FFF00003FFFu) | (word & 0x3FFF00003FFF0000u) >> 2;
    return vector_append64(values, (word & 0x0FFFFFFFu) | (word >> 32) << 28);
}

static inline bool read_dense_row(Range feature, const Slot *slot, Column *column) {
    if (read_scalar(feature, slot, &column->values)) return true;
    size_t before = column->values.size;
    if (!read_feature(feature, slot, column)) return false;
    if (column->values.size - before == slot->row_bytes) return true;
    return column->values.size == before && slot->fallback.at &&
           vector_append(&column->values, slot->fallback.at, slot->row_bytes);
}

static bool read_ragged_row(Range feature, const Slot *slot, Column *column) {
    if (!read_feature(feature, slot, column)) return false;
    size_t count = slot->kind == BYTES && !slot->lookup ? column->value_ends.size / 8 - 1
                                                        : column->values.size / (slot->kind == FLOAT ? 4 : 8);
    return vector_append64(&column->row_ends, count);
}

static bool read_list(Range list, const Slot *slot, Column *column) {
    for (Range step; list.at < list.end;)
        if (!read_field(&list, FIRST, &step) ||
            !(slot->is_dense ? read_dense_row(step, slot, column) : read_ragged_row(step, slot, column)))
            return false;
    return vector_append64(&column->list_ends,
                           slot->is_dense ? column->values.size / slot->row_bytes : column->row_ends.size / 8 - 1);
}

bool parse_example(Parser *parser, Range payload) {
    const Schema *schema = parser->schema;
    if (!find_features(parser, payload)) return false;
    for (size_t i = 0; i < schema->count; i++) {
        const Slot *slot = &schema->slots[i];
        Range found = found_for(parser, slot, payload);
        bool ok = slot->is_list    ? read_list(found, slot, &parser->columns[i])
                  : slot->is_dense ? read_dense_row(found, slot, &parser->columns[i])
                                   : read_ragged_row(found, slot, &parser->columns[i]);
        if (!ok) return false;
    }
    return true;
}
