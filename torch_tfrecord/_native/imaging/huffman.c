#include "huffman.h"

#include <string.h>

#include "simd.h"

#ifndef BYTES_WORTH_A_CODE /* The fuzzer lowers it. */
#define BYTES_WORTH_A_CODE 6000
#endif

enum {
    LAST = 63,                              /* place in a block */
    PAST_THE_END = 64,                      /* a step that leaves any block */
    PADDING = MOST_BLOCKS * 64 * 4 + 16,    /* bytes: the most that one MCU can take, and what is read ahead */
    DC_WIDTH = 11, DC_ZERO = 1 << (DC_WIDTH - 1), /* The DC of 8-bit pixels fits in 11 bits. */
    POSITION_WIDTH = 64 - MOST_COMPONENTS * DC_WIDTH,
};

/* Zigzag order. As in libjpeg, a run that overshoots lands on the last coefficient. */
#define SIXTEEN_LAST LAST, LAST, LAST, LAST, LAST, LAST, LAST, LAST, LAST, LAST, LAST, LAST, LAST, LAST, LAST, LAST
static const uint8_t PLACES[2 * PAST_THE_END] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
    41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
    30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63,
    SIXTEEN_LAST, SIXTEEN_LAST, SIXTEEN_LAST, SIXTEEN_LAST,
};

/* ---- Tables ---- */

/* A symbol is a run of zeros and the size of the value that follows its code. A value whose first bit is 0
   is negative. The entry's first coefficient is a stand-in, which writes a zero where one is already. */
INLINE Entry entry_for(const Code *code, int32_t word, int length, bool is_positive)
{
    int symbol = code->definition.symbols[word + code->offsets[length]], run = symbol >> 4, size = symbol & 15;
    return (Entry){
        .length = (uint8_t)(length + size),
        .step = (uint8_t)(size || run == 15 ? run + 1 : PAST_THE_END),
        .first_step = 1,
        .bias = (uint16_t)((is_positive ? 0 : 1 - (1 << size)) - (word << size)),
    };
}

/* `needs[i]` is how many of the bits of `i` decide its entry: the code, and a value's sign. */
static void add_pairs(Entry *entries, const uint8_t *needs)
{
    Entry singles[1 << AC_BITS];
    memcpy(singles, entries, sizeof singles);
    for (uint32_t i = 0; i < 1 << AC_BITS; i++) {
        Entry first = singles[i];
        if (!first.length || first.length >= AC_BITS || first.step == PAST_THE_END)
            continue;
        uint32_t rest = i << first.length & ((1 << AC_BITS) - 1), taken = i >> (AC_BITS - first.length);
        Entry last = singles[rest];
        if (last.length && first.length + needs[rest] <= AC_BITS)
            entries[i] = (Entry){first.length + last.length, first.step + last.step, first.length, first.step,
                                 (int16_t)(first.bias + taken), (uint16_t)(last.bias - (taken << last.length))};
    }
}

static void build_code(Code *code, int bits)
{
    uint8_t needs[1 << AC_BITS];
    for (int i = 0; i < 1 << bits; i++)
        code->entries[i] = (Entry){.first_step = PAST_THE_END};
    for (int32_t length = 1, word = 0, place = 0; length <= LONGEST_CODE; length++, word *= 2) {
        int32_t count = code->definition.counts[length], end = word + count;
        code->offsets[length] = place - word;
        code->ends[length] = end << (LONGEST_CODE - length);
        for (; length < bits && word < end; word++)
            for (int32_t sign = 0, span = 1 << (bits - length - 1); sign < 2; sign++) {
                Entry entry = entry_for(code, word, length, sign);
                for (int32_t i = (2 * word + sign) * span; i < (2 * word + sign + 1) * span; i++)
                    code->entries[i] = entry, needs[i] = (uint8_t)(length + (entry.length > length));
            }
        word = end, place += count;
    }
    if (bits == AC_BITS)
        add_pairs(code->entries, needs);
}

bool prepare_code(Code *code, const Definition *definition, bool is_dc, size_t file_size)
{
    if (memcmp(&code->definition, definition, sizeof *definition))
        code->definition = *definition, code->is_built = false, code->use = 0;
    if (!code->is_built && (code->use += file_size) >= BYTES_WORTH_A_CODE) {
        build_code(code, is_dc ? DC_BITS : AC_BITS);
        code->is_built = true;
    }
    return code->is_built;
}

/* For a code that is too long for the table. The length is 0 if the bits are no code at all. */
static Entry long_entry(const Code *code, uint64_t bits)
{
    int length = 1;
    for (int i = 1; i <= LONGEST_CODE; i++)
        length += (int32_t)(bits >> (64 - LONGEST_CODE)) >= code->ends[i];
    if (length > LONGEST_CODE)
        return (Entry){0};
    return entry_for(code, (int32_t)(bits >> (64 - length)), length, bits << length >> 63);
}

/* ---- Bits ---- */

/* The top `count` bits are the next ones, and those after them begin at `next`. */
typedef struct {
    const uint8_t *next;
    uint64_t bits, count;
} Reader;

/* Leaves at least 56 bits, with no branch. */
INLINE void refill(Reader *reader)
{
    const uint8_t *at = reader->next;
    reader->bits |= ((uint64_t)at[0] << 56 | (uint64_t)at[1] << 48 | (uint64_t)at[2] << 40 | (uint64_t)at[3] << 32 |
                     (uint64_t)at[4] << 24 | (uint64_t)at[5] << 16 | (uint64_t)at[6] << 8 | at[7]) >> reader->count;
    reader->next += 7 - (reader->count >> 3);
    reader->count |= 56;
}

INLINE void drop(Reader *reader, uint64_t count) { reader->bits <<= count, reader->count -= count; }

INLINE int16_t take_value(Reader *reader, Entry entry)
{
    int16_t value = (int16_t)(entry.bias + (reader->bits >> (-entry.length & 63)));
    drop(reader, entry.length);
    return value;
}

/* One load in place of one for each field. */
INLINE Entry look_up(const Code *code, uint64_t bits, int width)
{
    uint64_t word;
    memcpy(&word, &code->entries[bits >> (64 - width)], sizeof word);
    return (Entry){(uint8_t)word,         (uint8_t)(word >> 8),  (uint8_t)(word >> 16),
                   (uint8_t)(word >> 24), (int16_t)(word >> 32), (uint16_t)(word >> 48)};
}

/* Without a block it only passes over one. Each look-up comes before its refill, so it need not wait for it. */
INLINE bool read_block(Reader *reader, const Code *dc_code, const Code *ac_code, int *dc, int16_t *block)
{
    Entry entry = look_up(dc_code, reader->bits, DC_BITS);
    refill(reader);
    if (RARELY(!entry.length) && !(entry = long_entry(dc_code, reader->bits)).length)
        return false;
    *dc += take_value(reader, entry);
    if (block)
        block[0] = (int16_t)*dc;
    if (*dc < -DC_ZERO || *dc >= DC_ZERO)
        return false;
    for (size_t place = 0; place < LAST;) {
        entry = look_up(ac_code, reader->bits, AC_BITS);
        refill(reader);
        if (RARELY(place + entry.first_step >= LAST)) {
            if (entry.first_length) { /* The first of the two ends the block, so the other is not ours. */
                if (block)
                    block[LAST] = entry.first_value;
                drop(reader, entry.first_length);
                break;
            }
            if (!entry.length && !(entry = long_entry(ac_code, reader->bits)).length)
                return false;
        }
        if (block)
            block[PLACES[place + entry.first_step]] = entry.first_value;
        place += entry.step;
        int16_t value = take_value(reader, entry);
        if (block)
            block[PLACES[place]] = value;
    }
    return true;
}

/* ---- MCUs ---- */

static void enter_interval(Scan *scan, int64_t number)
{
    const uint64_t *ends = (const uint64_t *)scan->restarts.data;
    scan->end = number < scan->interval_count ? ends[number] : 0;
    scan->next_restart = scan->interval ? (number + 1) * scan->interval : -1;
}

bool open_scan(Scan *scan, Bytes coded, int64_t interval)
{
    enum { FIRST_RESTART = 0xD0, RESTARTS = 8, END_OF_IMAGE = 0xD9 };
    uint8_t *data = reserve(&scan->data, coded.size + PADDING), *to = data;
    uint64_t *ends = (uint64_t *)reserve(&scan->restarts, sizeof *ends * (1 + (interval ? coded.size / 2 : 0)));
    const uint8_t *from = coded.data, *end = from + coded.size, *found;
    scan->interval = interval, scan->interval_count = 0, scan->is_regular = true;
    while (data && ends && end - from >= 2 && (found = memchr(from, 0xFF, (size_t)(end - from - 1)))) {
        int marker = found[1];
        size_t size = (size_t)(found - from) + !marker; /* FF 00 stands for FF. */
        to = (uint8_t *)memcpy(to, from, size) + size;
        from = found + 2;
        if (!marker)
            continue;
        if (marker != END_OF_IMAGE && (!interval || marker != FIRST_RESTART + scan->interval_count % RESTARTS))
            scan->is_regular = false;
        else
            ends[scan->interval_count++] = 8 * (uint64_t)(to - data);
        if (marker < FIRST_RESTART || marker >= FIRST_RESTART + RESTARTS) {
            memset(to, 0, PADDING);
            memset(scan->dc, 0, sizeof scan->dc);
            scan->mcu = 0, scan->position = 0;
            enter_interval(scan, 0);
            return marker == END_OF_IMAGE;
        }
    }
    return false;
}

/* A seek point is the position, then each component's DC, from the top bit down. */
static void note_point(Scan *scan)
{
    SeekPoints *points = &scan->points;
    uint64_t point = scan->position;
    for (int i = 0; i < MOST_COMPONENTS; i++)
        point = point << DC_WIDTH | (uint64_t)(scan->dc[i] + DC_ZERO);
    if (points->known < points->capacity && !(scan->position >> POSITION_WIDTH))
        points->list[points->known++] = point;
}

static void go_to_point(Scan *scan, int64_t count)
{
    uint64_t point = scan->points.list[count - 1];
    for (int i = MOST_COMPONENTS; i--; point >>= DC_WIDTH)
        scan->dc[i] = (int)(point % (1 << DC_WIDTH)) - DC_ZERO;
    scan->position = point;
    scan->mcu = count * scan->points.stride;
    enter_interval(scan, scan->interval ? (scan->mcu - 1) / scan->interval : 0);
}

INLINE bool read_mcu(Scan *scan, Block **blocks, bool keeps)
{
    if (scan->mcu == (scan->points.known + 1) * scan->points.stride && scan->mcu)
        note_point(scan);
    if (scan->mcu == scan->next_restart) {
        if ((scan->position + 7) / 8 * 8 != scan->end)
            return false;
        scan->position = scan->end;
        memset(scan->dc, 0, sizeof scan->dc);
        enter_interval(scan, scan->mcu / scan->interval);
    }
    /* This check and the padding keep every read within the data, whatever a seek point says. */
    if (scan->position >= scan->end)
        return false;
    Reader reader = {scan->data.data + scan->position / 8, 0, 0};
    refill(&reader);
    drop(&reader, scan->position % 8);
    for (int i = 0; i < scan->block_count; i++) {
        int16_t *block = keeps ? *blocks[i] : NULL;
        if ((keeps && !block) ||
            !read_block(&reader, scan->blocks[i].dc, scan->blocks[i].ac, &scan->dc[scan->blocks[i].component], block))
            return false;
    }
    scan->mcu++;
    scan->position = 8 * (uint64_t)(reader.next - scan->data.data) - reader.count;
    return scan->position <= scan->end;
}

INLINE bool read_up_to(Scan *scan, int64_t number, Block **blocks)
{
    while (scan->mcu < number)
        if (!read_mcu(scan, NULL, false))
            return false;
    return read_mcu(scan, blocks, true);
}

#if HAVE_AVX2
/* The same code, with the shifts that came with AVX2. */
AVX2 static bool read_up_to_avx2(Scan *scan, int64_t number, Block **blocks) { return read_up_to(scan, number, blocks); }
#endif

bool decode_mcu(Scan *scan, int64_t number, Block **blocks)
{
    const SeekPoints *points = &scan->points;
    if (number > scan->mcu && points->known) {
        int64_t count = number / points->stride < points->known ? number / points->stride : points->known;
        if (count * points->stride > scan->mcu)
            go_to_point(scan, count);
    }
#if HAVE_AVX2
    if (use_vectors)
        return read_up_to_avx2(scan, number, blocks);
#endif
    return read_up_to(scan, number, blocks);
}
