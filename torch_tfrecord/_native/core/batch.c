#include "batch.h"

/* Rows are read a group at a time, so that they are still in the processor's cache when parsed. */
enum { GROUP_BYTES = 256 << 10, OPEN_FILES = 16 };

typedef struct {
    const Batch *batch;
    File open[OPEN_FILES];
    int64_t holder[OPEN_FILES];
} Files;

typedef struct {
    Span span;
    size_t place; /* In the group's buffer. */
} Read;

static bool close_slot(Files *files, size_t slot) {
    File file = files->open[slot];
    if (file == NO_FILE) return true;
    files->open[slot] = NO_FILE;
    return file_close_unchanged(file, &files->batch->files[files->holder[slot]].version);
}

/* Whatever is read from a file counts only if it is unchanged when this is closed. */
static File opened(Files *files, int64_t holder) {
    size_t slot = (size_t)holder % OPEN_FILES;
    if (files->open[slot] == NO_FILE || files->holder[slot] != holder) {
        if (!close_slot(files, slot)) return NO_FILE;
        files->holder[slot] = holder;
        files->open[slot] = file_open((const char *)files->batch->paths.at + files->batch->files[holder].path);
    }
    return files->open[slot];
}

/* Has the kernel copy a group out of the mappings into the scratch file. */
static bool gather_group(Files *files, const Read *reads, size_t count, size_t bytes) {
    const Batch *batch = files->batch;
    if (!batch->memory || batch->holders > OPEN_FILES || bytes > range_size(batch->scratch)) return false;
    Range ranges[MOST_GATHERED];
    for (size_t i = 0; i < count; i++) {
        Span span = reads[i].span;
        Range mapping = batch->memory[span.holder];
        if ((size_t)(span.start + span.size) > range_size(mapping) || opened(files, span.holder) == NO_FILE)
            return false;
        ranges[i] = (Range){mapping.at + span.start, mapping.at + span.start + span.size};
    }
    return file_gather(batch->scratch_file, ranges, count);
}

/* Returns where the group's bytes now lie, or NULL. */
static const uint8_t *read_group(Files *files, const Read *reads, size_t count, size_t bytes, Vector *buffer) {
    if (gather_group(files, reads, count, bytes)) return files->batch->scratch.at;
    if (!vector_reserve(buffer, bytes + 1)) return NULL;
    for (size_t i = 0; i < count; i++) {
        Span span = reads[i].span;
        File file = opened(files, span.holder);
        if (file == NO_FILE || !file_read(file, buffer->data + reads[i].place, (size_t)span.size, span.start))
            return NULL;
    }
    return buffer->data;
}

static int by_holder(const void *left, const void *right) {
    const Read *a = left, *b = right;
    if (a->span.holder != b->span.holder) return a->span.holder < b->span.holder ? -1 : 1;
    return (a->span.start > b->span.start) - (a->span.start < b->span.start);
}

/* Plans the reads of the group that starts at `row`, joining neighbours. Returns the row after it. */
static size_t plan_group(const Batch *batch, size_t row, Read *reads, size_t *count, size_t *bytes) {
    *count = *bytes = 0;
    for (; row < batch->rows && *count < MOST_GATHERED; row++) {
        Span span = batch->spans[row], *last = *count ? &reads[*count - 1].span : NULL;
        if (last && *bytes + (size_t)span.size > GROUP_BYTES) break;
        if (last && last->holder == span.holder && last->start + last->size == span.start)
            last->size += span.size;
        else
            reads[(*count)++] = (Read){span, *bytes};
        *bytes += (size_t)span.size;
    }
    if (batch->holders > OPEN_FILES) qsort(reads, *count, sizeof *reads, by_holder);
    return row;
}

static bool visit_files(const Batch *batch, Visitor visit, void *state) {
    Files files = {.batch = batch};
    for (size_t slot = 0; slot < OPEN_FILES; slot++) files.open[slot] = NO_FILE;
    Vector group = {0};
    Read reads[MOST_GATHERED];
    bool ok = true;
    for (size_t row = 0; ok && row < batch->rows;) {
        size_t count, bytes, end = plan_group(batch, row, reads, &count, &bytes);
        const uint8_t *at = read_group(&files, reads, count, bytes, &group);
        for (ok = at != NULL; ok && row < end; at += batch->spans[row++].size)
            ok = visit(state, (Range){at, at + batch->spans[row].size});
    }
    for (size_t slot = 0; slot < OPEN_FILES; slot++) ok &= close_slot(&files, slot);
    free(group.data);
    return ok;
}

static bool in_bounds(const Batch *batch, Span span) {
    if ((uint64_t)span.holder >= batch->holders || span.start < 0 || span.size < 0) return false;
    if (batch->files && (uint64_t)batch->files[span.holder].path >= range_size(batch->paths)) return false;
    int64_t size =
        batch->files ? batch->files[span.holder].version.size : (int64_t)range_size(batch->memory[span.holder]);
    return span.start <= size && span.size <= size - span.start && (uint64_t)span.size < SIZE_MAX / 4;
}

bool visit_batch(const Batch *batch, Visitor visit, void *state) {
    for (size_t row = 0; row < batch->rows; row++)
        if (!in_bounds(batch, batch->spans[row])) return false;
    if (batch->files) return visit_files(batch, visit, state);
    for (size_t row = 0; row < batch->rows; row++) {
        Span span = batch->spans[row];
        const uint8_t *at = batch->memory[span.holder].at + span.start;
        if (!visit(state, (Range){at, at + span.size})) return false;
    }
    return true;
}
