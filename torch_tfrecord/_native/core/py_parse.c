/* Bindings for parsing and scanning. A batch is read, checked and parsed in one stretch without the GIL. */
#include "py_borrow.h"

#include "fields.h"
#include "framing.h"

static const char SCHEMA[] = "torch_tfrecord.schema";
static const char LOOKUP[] = "torch_tfrecord.lookup";

/* A lookup points into the buffers of its words. */
typedef struct {
    Lookup lookup;
    Py_buffer text, offsets;
} HeldLookup;

static void release_lookup(HeldLookup *held) {
    PyBuffer_Release(&held->text);
    PyBuffer_Release(&held->offsets);
    free(held->lookup.table);
    free(held);
}

static void free_lookup(PyObject *capsule) { release_lookup(PyCapsule_GetPointer(capsule, LOOKUP)); }

PyObject *py_lookup(PyObject *Py_UNUSED(module), PyObject *args) {
    HeldLookup *held = calloc(1, sizeof *held);
    if (!held) return PyErr_NoMemory();
    unsigned long long buckets;
    PyObject *capsule = NULL;
    if (PyArg_ParseTuple(args, "y*y*K", &held->text, &held->offsets, &buckets) &&
        check_offsets(&held->offsets, (size_t)held->text.len)) {
        held->lookup = (Lookup){.text = held->text.buf, .offsets = held->offsets.buf,
                                .words = (uint64_t)held->offsets.len / 8 - 1, .buckets = buckets};
        capsule = lookup_link(&held->lookup) ? PyCapsule_New(held, LOOKUP, free_lookup) : PyErr_NoMemory();
    }
    if (!capsule) release_lookup(held);
    return capsule;
}

static void free_schema(PyObject *capsule) {
    Schema *schema = PyCapsule_GetPointer(capsule, SCHEMA);
    Py_XDECREF((PyObject *)PyCapsule_GetContext(capsule));
    free(schema->slots);
    free(schema->table);
    free(schema);
}

/* A slot is (key, is_list, kind, is_exact, row_bytes or 0, fallback or b"", lookup or None). */
static bool read_slot(PyObject *description, Slot *slot) {
    PyObject *key, *fallback, *lookup;
    int is_list, kind, is_exact;
    Py_ssize_t row_bytes;
    if (!PyTuple_Check(description)) return PyErr_BadArgument();
    if (!PyArg_ParseTuple(description, "SpipnSO", &key, &is_list, &kind, &is_exact, &row_bytes, &fallback, &lookup))
        return false;
    const HeldLookup *held = lookup == Py_None ? NULL : PyCapsule_GetPointer(lookup, LOOKUP);
    if (PyErr_Occurred()) return false;
    Py_ssize_t fallback_size = PyBytes_Size(fallback);
    if (kind < BYTES || kind > DOUBLE || row_bytes < 0 || (held && kind != BYTES && kind != INT64) ||
        (fallback_size && fallback_size != row_bytes) || ((kind != BYTES || held) && row_bytes % (kind == FLOAT ? 4 : 8))) {
        PyErr_SetString(PyExc_ValueError, "not a valid slot");
        return false;
    }
    const uint8_t *name = (const uint8_t *)PyBytes_AsString(key), *row = (const uint8_t *)PyBytes_AsString(fallback);
    *slot = (Slot){.key = {name, name + PyBytes_Size(key)}, .is_list = is_list, .kind = (Kind)kind,
                   .is_exact = is_exact, .is_dense = row_bytes > 0, .row_bytes = (size_t)row_bytes,
                   .lookup = held ? &held->lookup : NULL};
    if (fallback_size) slot->fallback = (Range){row, row + fallback_size};
    return true;
}

PyObject *py_compile(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *slots;
    int closed;
    if (!PyArg_ParseTuple(args, "O!p", &PyTuple_Type, &slots, &closed)) return NULL;
    Schema *schema = calloc(1, sizeof *schema);
    PyObject *capsule = schema ? PyCapsule_New(schema, SCHEMA, free_schema) : PyErr_NoMemory();
    if (!capsule) {
        free(schema);
        return NULL;
    }
    PyCapsule_SetContext(capsule, Py_NewRef(slots)); /* Keys, fallbacks and lookups point into it. */
    schema->count = (size_t)PyTuple_Size(slots);
    schema->is_closed = closed;
    schema->slots = calloc(schema->count + 1, sizeof *schema->slots);
    bool ok = schema->slots != NULL;
    for (size_t i = 0; ok && i < schema->count; i++)
        ok = read_slot(PyTuple_GetItem(slots, (Py_ssize_t)i), &schema->slots[i]);
    if (ok && schema_link(schema)) return capsule;
    Py_DECREF(capsule);
    return PyErr_Occurred() ? NULL : PyErr_NoMemory();
}

typedef struct {
    Parser *parser;
    bool is_framed, has_room;
    size_t bytes, bytes_parsed;
} Parsing;

static bool parse_record(void *state, Range record) {
    Parsing *parsing = state;
    parsing->bytes_parsed += range_size(record);
    if ((parsing->is_framed && !open_frame(&record)) || !parse_example(parsing->parser, record)) return false;
    /* The first sixteenth of the bytes foretells the size of the columns. */
    if (!parsing->has_room && parsing->bytes_parsed > parsing->bytes / 16) {
        parser_expect(parsing->parser, 1.1 * (double)parsing->bytes / (double)parsing->bytes_parsed);
        parsing->has_room = true;
    }
    return true;
}

static bool parse_batch(const Batch *batch, Parser *parser, bool is_framed) {
    Parsing parsing = {.parser = parser, .is_framed = is_framed};
    for (size_t row = 0; row < batch->rows; row++) parsing.bytes += (size_t)batch->spans[row].size;
    return visit_batch(batch, parse_record, &parsing);
}

/* Points each column of a known size at its array in `dense`, which has an item for every slot. */
static bool borrow_dense(Borrowed *borrowed, Parser *parser, PyObject *dense) {
    for (size_t i = 0; i < parser->schema->count; i++) {
        const Slot *slot = &parser->schema->slots[i];
        if (!has_known_size(slot)) continue;
        size_t alignment = slot->kind == INT64 ? 8 : 1;
        const Range *range = borrow(borrowed, PyList_GetItem(dense, (Py_ssize_t)i), PyBUF_WRITABLE, alignment);
        if (!range) return false;
        parser->columns[i].values = fixed_vector(*range);
    }
    return true;
}

/* Each other column's four arrays, in the order of the slots. */
static PyObject *ragged_columns(Parser *parser) {
    PyObject *columns = PyList_New(0);
    for (size_t i = 0; columns && i < parser->schema->count; i++) {
        if (has_known_size(&parser->schema->slots[i])) continue;
        Column *column = &parser->columns[i];
        PyObject *item = Py_BuildValue("NNNN", memory_from_vector(&column->values),
                                       memory_from_vector(&column->value_ends), memory_from_vector(&column->row_ends),
                                       memory_from_vector(&column->list_ends));
        if (!item || PyList_Append(columns, item) < 0) Py_CLEAR(columns);
        Py_XDECREF(item);
    }
    return columns;
}

PyObject *py_parse(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule, *holders, *spans, *dense, *result = NULL;
    int framed;
    if (!PyArg_ParseTuple(args, "OOOO!p", &capsule, &holders, &spans, &PyList_Type, &dense, &framed)) return NULL;
    const Schema *schema = PyCapsule_GetPointer(capsule, SCHEMA);
    if (!schema) return NULL;
    Borrowed borrowed = {0};
    Batch batch;
    Parser parser;
    if (!parser_init(&parser, schema)) {
        PyErr_NoMemory();
    } else if (borrow_batch(&borrowed, holders, spans, (Py_ssize_t)schema->count, &batch) &&
               borrow_dense(&borrowed, &parser, dense)) {
        bool ok;
        Py_BEGIN_ALLOW_THREADS
        ok = parse_batch(&batch, &parser, framed);
        Py_END_ALLOW_THREADS
        result = ok ? ragged_columns(&parser) : Py_NewRef(Py_None);
    }
    parser_free(&parser);
    give_back(&borrowed);
    return result;
}

typedef struct {
    Parser parser;
    Field *fields;
    int framed;
} Scanning;

static bool scan_record(void *state, Range frame) {
    Scanning *scan = state;
    const uint8_t *origin = frame.at;
    return (!scan->framed || open_frame(&frame)) && scan_fields(&scan->parser, scan->fields, frame, origin);
}

static PyObject *outputs_of(Field *fields, size_t count) {
    PyObject *outputs = PyList_New(0);
    for (size_t i = 0; outputs && i < count * OUTPUTS; i++) {
        PyObject *memory = memory_from_vector(&fields[i / OUTPUTS].out[i % OUTPUTS]);
        if (!memory || PyList_Append(outputs, memory) < 0) Py_CLEAR(outputs);
        Py_XDECREF(memory);
    }
    return outputs;
}

/* `wants` has a byte for each slot of the schema: 1 for its pieces, plus 2 for its values. */
PyObject *py_scan_fields(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule, *holders, *spans, *result = NULL;
    const char *wants;
    Py_ssize_t count;
    int framed;
    if (!PyArg_ParseTuple(args, "Oy#OOp", &capsule, &wants, &count, &holders, &spans, &framed)) return NULL;
    const Schema *schema = PyCapsule_GetPointer(capsule, SCHEMA);
    if (!schema) return NULL;
    if ((size_t)count != schema->count) return PyErr_Format(PyExc_ValueError, "expected a byte for each slot");
    Scanning scan = {.fields = calloc(schema->count + 1, sizeof *scan.fields), .framed = framed};
    if (!scan.fields) return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++)
        scan.fields[i] = (Field){.wants_pieces = wants[i] & 1, .wants_values = wants[i] & 2};
    Borrowed borrowed = {0};
    Batch batch;
    if (!parser_init(&scan.parser, schema)) {
        PyErr_NoMemory();
    } else if (borrow_batch(&borrowed, holders, spans, 0, &batch)) {
        bool ok;
        Py_BEGIN_ALLOW_THREADS
        ok = visit_batch(&batch, scan_record, &scan);
        Py_END_ALLOW_THREADS
        result = ok ? outputs_of(scan.fields, schema->count) : Py_NewRef(Py_None);
    }
    give_back(&borrowed);
    parser_free(&scan.parser);
    for (size_t i = 0; i < schema->count * OUTPUTS; i++) free(scan.fields[i / OUTPUTS].out[i % OUTPUTS].data);
    free(scan.fields);
    return result;
}
