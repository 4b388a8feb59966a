/* Walks the records of a batch, wherever their bytes lie. */
#ifndef TTR_BATCH_H
#define TTR_BATCH_H

#include "file.h"

typedef struct {
    int64_t holder, start, size;
} Span;

typedef struct {
    int64_t path; /* An offset into Batch.paths. */
    FileVersion version;
} FileEntry;

/* Holders are files when `files` is set, and ranges of memory otherwise. */
typedef struct {
    const Span *spans;
    size_t rows, holders;
    const Range *memory; /* Beside `files`: a mapping of each, or NULL. */
    const FileEntry *files;
    Range paths; /* Each ends with a NUL. */
    File scratch_file; /* With mappings: a file in memory, and `scratch` is its content. */
    Range scratch;
} Batch;

typedef bool (*Visitor)(void *state, Range bytes);

/* Calls `visit` on each row in order. False means that it failed, a span is out of bounds, or a file
 * could not be read or has changed. No file stays open. */
bool visit_batch(const Batch *batch, Visitor visit, void *state);

#endif
