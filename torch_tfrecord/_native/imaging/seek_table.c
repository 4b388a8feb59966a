/* Keeps the seek points of a dataset's JPEGs in one file, which threads and processes share with no lock.

   The file is 64-bit words: after the cache's header come buckets of slots, then entries as they were added.
   A slot is the top bits of an entry's name, and where that entry lies. An entry is a tag, a name, its
   capacity and count of points, and the points.

   Nothing in the file is trusted. An image is known by a keyed 128-bit hash of all its bytes, half of which
   is the name. The tag is a keyed hash of the version, that whole hash and the entry. So without the key,
   an entry that we did not make from these very bytes passes with a chance of one in 2^64. */
#define _GNU_SOURCE /* For pread. Asking for strict POSIX instead would hide O_NOFOLLOW on macOS. */
#include <string.h>
#include <time.h>

#include "../core/highway.h"
#include "decoding.h"

#ifndef BYTES_FOR_A_WORD /* Of the image, for each word of its entry: 1.6%. The fuzzer lowers it. */
#define BYTES_FOR_A_WORD 512
#endif

enum { FORMAT_VERSION = 1, SLOTS = 8, PLACE_BITS = 40, FEWEST_WORDS = 16, WORD = 8 };
/* An entry in memory. While its tag is worked out, that word holds the other half of the image's hash. */
enum { VERSION, TAG, NAME, COUNTS, POINTS };
enum { READ, WRITE, APPEND };

#ifdef _WIN32
/* JPEGs are not decoded in C there. */
static int64_t transfer(SeekTable *table, int action, void *words, int64_t count, int64_t place)
{
    (void)table, (void)action, (void)words, (void)count, (void)place;
    return -1;
}

void close_seek_table(SeekTable *table) { (void)table; }
#else
#include <fcntl.h>
#include <unistd.h>

static int64_t nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Returns the place of the words, or -1. The file is never mapped, so cutting it can't raise a signal. */
static int64_t transfer(SeekTable *table, int action, void *words, int64_t count, int64_t place)
{
    int64_t began = nanoseconds(), size = count * WORD;
    if (!table->is_open) {
        table->is_open = true;
        table->file = open(table->path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
        /* Appending is atomic, but takes a descriptor of its own. */
        table->appender = open(table->path, O_RDWR | O_APPEND | O_CLOEXEC | O_NOFOLLOW);
    }
    bool done;
    if (action == APPEND) {
        /* A write that a full disk cut short must not leave all later ones between words. */
        int64_t end = lseek(table->appender, 0, SEEK_END), odd = -end & (WORD - 1);
        done = end + odd + size <= table->most_bytes && (!odd || write(table->appender, words, (size_t)odd) == odd) &&
               write(table->appender, words, (size_t)size) == size;
        place = (lseek(table->appender, 0, SEEK_CUR) - size) / WORD;
    } else {
        done = (action == READ ? pread(table->file, words, (size_t)size, place * WORD)
                               : pwrite(table->file, words, (size_t)size, place * WORD)) == size;
    }
    table->nanoseconds += nanoseconds() - began;
    return done ? place : -1;
}

void close_seek_table(SeekTable *table)
{
    if (table->is_open)
        close(table->file), close(table->appender);
    table->is_open = false;
}
#endif

/* Returns the place of the entry that may have this name, or 0, and sets the slot that it has or should get. */
static int64_t look_up(SeekTable *table, uint64_t name, int64_t *slot)
{
    uint64_t slots[SLOTS] = {0};
    int64_t bucket = table->start / WORD + (int64_t)(name % (uint64_t)table->buckets) * SLOTS;
    transfer(table, READ, slots, SLOTS, bucket);
    *slot = bucket + (int64_t)(name >> PLACE_BITS) % SLOTS;
    for (int i = SLOTS; i--;) {
        bool matches = slots[i] && slots[i] >> PLACE_BITS == name >> PLACE_BITS;
        if (matches || !slots[i])
            *slot = bucket + i;
        if (matches)
            return (int64_t)(slots[i] % ((uint64_t)1 << PLACE_BITS));
    }
    return 0;
}

static void fill_slot(SeekTable *table, int64_t slot, uint64_t name, int64_t place)
{
    uint64_t word = name >> PLACE_BITS << PLACE_BITS | (uint64_t)place;
    if (place > 0)
        transfer(table, WRITE, &word, 1, slot);
}

static uint64_t tag_of(const SeekTable *table, const SeekPoints *points, int64_t known)
{
    uint64_t *entry = points->list - POINTS, tag[2];
    entry[VERSION] = FORMAT_VERSION, entry[TAG] = points->hash[1], entry[NAME] = points->hash[0];
    entry[COUNTS] = (uint64_t)points->capacity << 32 | (uint64_t)known;
    keyed_highway_hash(table->key, (const uint8_t *)entry, (size_t)(POINTS + known) * WORD, tag);
    return tag[0];
}

SeekPoints load_points(SeekTable *table, Bytes file, int64_t mcus, Scratch *memory)
{
    int64_t words = (int64_t)(file.size / BYTES_FOR_A_WORD), most = words - (POINTS - TAG);
    if (!table || words < FEWEST_WORDS || !reserve(memory, (size_t)(TAG + words) * WORD))
        return (SeekPoints){0};
    uint64_t *entry = (uint64_t *)memory->data;
    SeekPoints points = {.list = entry + POINTS, .stride = mcus / most + 1};
    points.capacity = (mcus - 1) / points.stride;
    keyed_highway_hash(table->key, file.data, file.size, points.hash);
    int64_t place = look_up(table, points.hash[0], &points.slot);
    if (place && transfer(table, READ, entry + TAG, POINTS - TAG + points.capacity, place) > 0) {
        uint64_t tag = entry[TAG];
        int64_t known = (uint32_t)entry[COUNTS];
        if (known <= points.capacity && tag == tag_of(table, &points, known))
            points.known = points.stored = known, points.place = place;
    }
    memset(points.list + points.known, 0, (size_t)(points.capacity - points.known) * WORD);
    return points;
}

void save_points(SeekTable *table, const SeekPoints *points)
{
    if (points->known <= points->stored)
        return;
    uint64_t *entry = points->list - POINTS;
    entry[TAG] = tag_of(table, points, points->known);
    int64_t words = POINTS - TAG + points->capacity;
    int64_t place = transfer(table, points->place ? WRITE : APPEND, entry + TAG, words, points->place);
    if (!points->place)
        fill_slot(table, points->slot, points->hash[0], place);
}

void add_entries(SeekTable *table, Bytes entries)
{
    int64_t count = (int64_t)(entries.size / WORD), first = transfer(table, APPEND, (void *)entries.data, count, 0), slot;
    uint64_t entry[POINTS];
    for (int64_t at = 0; first > 0 && count - at >= POINTS - TAG; at += POINTS - TAG + (int64_t)(entry[COUNTS] >> 32)) {
        memcpy(entry + TAG, entries.data + at * WORD, (POINTS - TAG) * WORD);
        look_up(table, entry[NAME], &slot);
        fill_slot(table, slot, entry[NAME], first + at);
    }
}
