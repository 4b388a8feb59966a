#include "fields.h"

#include "crc32c.h"

static inline bool append32(Vector *vector, size_t number) {
    return vector_append(vector, &(uint32_t){(uint32_t)number}, 4);
}

static bool add_piece(Field *field, Range piece, const uint8_t *origin) {
    uint32_t row[3] = {(uint32_t)(piece.at - origin), (uint32_t)range_size(piece),
                       masked_crc32c(piece.at, range_size(piece))};
    return vector_append(&field->out[PIECES], row, sizeof row);
}

/* A varint's last byte is the only one without its top bit. Compilers vectorise the inner loop. */
static size_t count_varints(const uint8_t *at, size_t size) {
    size_t count = size;
    for (; size >= 128; at += 128, size -= 128) {
        uint8_t continued = 0;
        for (int i = 0; i < 128; i++) continued += at[i] >> 7;
        count -= continued;
    }
    for (; size >= 8; at += 8, size -= 8) count -= (load64(at) >> 7 & 0x0101010101010101u) * 0x0101010101010101u >> 56;
    while (size) count -= at[--size] >> 7;
    return count;
}

static bool add_number_pieces(Field *field, Range run, Kind kind, const uint8_t *origin) {
    while (run.at < run.end) {
        const uint8_t *start = run.at;
        /* A varint takes at least a byte, so stepping as many bytes as are missing never passes the end. */
        for (size_t missing = NUMBERS_IN_PIECE * (kind == FLOAT ? 4 : 1); missing && run.at < run.end;) {
            size_t step = missing < range_size(run) ? missing : range_size(run);
            missing -= kind == FLOAT ? step : count_varints(run.at, step);
            run.at += step;
        }
        if (!add_piece(field, (Range){start, run.at}, origin)) return false;
    }
    return true;
}

static bool can_hold(Kind wanted, Kind kind) {
    return wanted == kind || (kind != BYTES && (wanted == FLOAT || wanted == DOUBLE));
}

/* Counts a Feature's values. With `origin`, it also notes their pieces. */
static bool scan_feature(Field *field, const Slot *slot, Range feature, const uint8_t *origin, uint8_t *kinds,
                         size_t *count) {
    bool keeps = false;
    *count = 0;
    if (feature.at < feature.end) {
        Kind kind;
        Range list, run;
        if (!open_feature(feature, &kind, &list)) return false;
        *kinds |= (uint8_t)(1 << kind);
        keeps = field->wants_values && can_hold(slot->kind, kind);
        for (; kind == BYTES && list.at < list.end; ++*count) {
            const uint8_t *start = list.at;
            if (!read_field(&list, FIRST, &run)) return false;
            if (origin && !add_piece(field, (Range){start, list.at}, origin)) return false;
            if (keeps && !(vector_append(&field->out[ITEMS], run.at, range_size(run)) &&
                           append32(&field->out[ITEM_SIZES], range_size(run))))
                return false;
        }
        if (list.at < list.end) {
            if (keeps && !append_numbers(list, kind, slot, &field->out[ITEMS])) return false;
            if (!read_field(&list, FIRST, &run) || list.at < list.end) return false;
            if (kind == FLOAT ? range_size(run) % 4 != 0 : run.at < run.end && run.end[-1] >= 128) return false;
            *count = kind == FLOAT ? range_size(run) / 4 : count_varints(run.at, range_size(run));
            if (origin && !add_number_pieces(field, run, kind, origin)) return false;
        }
    }
    return !field->wants_values || append32(&field->out[ROW_SIZES], keeps ? *count : 0);
}

static bool scan_field(Field *field, const Slot *slot, Range found, const uint8_t *origin) {
    uint8_t kinds = 0;
    size_t count = 0, values;
    if (!field->wants_pieces) origin = NULL;
    if (!slot->is_list && !scan_feature(field, slot, found, origin, &kinds, &count)) return false;
    for (Range step; slot->is_list && found.at < found.end; count++) {
        const uint8_t *start = found.at;
        if (!read_field(&found, FIRST, &step) || !scan_feature(field, slot, step, NULL, &kinds, &values)) return false;
        if (origin && !add_piece(field, (Range){start, found.at}, origin)) return false;
    }
    return vector_append(&field->out[KINDS], &kinds, 1) && append32(&field->out[COUNTS], count);
}

bool scan_fields(Parser *parser, Field *fields, Range payload, const uint8_t *origin) {
    if ((uint64_t)(payload.end - origin) > UINT32_MAX || !find_features(parser, payload)) return false;
    for (size_t i = 0; i < parser->schema->count; i++) {
        const Slot *slot = &parser->schema->slots[i];
        if (!scan_field(&fields[i], slot, found_for(parser, slot, payload), origin)) return false;
    }
    return true;
}
