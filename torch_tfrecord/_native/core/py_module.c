#include "py.h"

#include "crc32c.h"
#include "vectors.h"

static PyObject *py_limit_vectors(PyObject *Py_UNUSED(module), PyObject *args) {
    int level;
    if (!PyArg_ParseTuple(args, "i", &level)) return NULL;
    if (level < 0 || level >= VECTOR_LEVELS) return PyErr_Format(PyExc_ValueError, "%d is no vector level", level);
    vector_limit = (VectorLevel)level;
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"table", py_table, METH_O, "table(files) -> holders that keep local files open"},
    {"table_close", py_table_close, METH_O, "table_close(table): close its idle files."},
    {"table_tune", py_table_tune, METH_VARARGS, "table_tune(table, mapping_budget, is_filled)"},
    {"is_cached", py_is_cached, METH_VARARGS, "is_cached(table, spans) -> bool: judged by a few of them."},
    {"announce", py_announce, METH_VARARGS, "announce(table, spans): start reading into the page cache."},
    {"load", py_load, METH_VARARGS, "load(table, spans): read into the page cache, and wait."},
    {"scan", py_scan, METH_VARARGS, "scan(data) -> (offsets, stop): follow frame headers."},
    {"gather", py_gather, METH_VARARGS,
     "gather(holders, spans, out, framed) -> bool: copy records, or checked payloads, end to end."},
    {"highway_hash", py_highway_hash, METH_VARARGS, "highway_hash(data) -> int, under Riegeli's key"},
    {"open_chunks", py_open_chunks, METH_VARARGS,
     "open_chunks(holders, spans, offsets, out, records) -> bool: read and check chunks of one record each."},
    {"limit_vectors", py_limit_vectors, METH_VARARGS,
     "limit_vectors(level): for tests. 0 allows plain C only, 1 up to AVX2, and 2, the default, AVX-512."},
    {"compile", py_compile, METH_VARARGS, "compile(slots, closed) -> schema"},
    {"parse", py_parse, METH_VARARGS,
     "parse(schema, holders, spans, dense, framed) -> list | None: read, check and parse a batch."},
    {"lookup", py_lookup, METH_VARARGS, "lookup(text, offsets, buckets) -> what gives a slot's values their ids"},
    {"texts", py_texts, METH_VARARGS, "texts(data, offsets, decode) -> list[bytes] | list[str]"},
    {"pad", py_pad, METH_VARARGS,
     "pad(values, offsets, step_bytes, item, on_left, out): copy rows, cut or filled to the length of out's."},
    {"encode", py_encode, METH_VARARGS,
     "encode(features, lists) -> bytes | None: a framed Example, if every value is of a plain type."},
    {"encode_known", py_encode_known, METH_VARARGS,
     "encode_known(kinds, array_types, sample) -> bytes | None: the same, if each value has its key's kind."},
    {"encode_fields", py_encode_fields, METH_VARARGS,
     "encode_fields(fields, sample) -> bytes | None: the same, for a dict with exactly these fields' keys."},
    {"frame", py_frame, METH_O, "frame(payload) -> bytes"},
    {"scan_fields", py_scan_fields, METH_VARARGS,
     "scan_fields(schema, wants, holders, spans, framed) -> list | None: read, check and scan; six outputs a field."},
    {"checksums", py_checksums, METH_VARARGS, "checksums(data, starts, sizes, out): the masked CRC of each part."},
    {"best_fit", py_best_fit, METH_VARARGS, "best_fit(sizes, capacities, out): the pack of each item."},
    {"fill_packs", py_fill_packs, METH_VARARGS,
     "fill_packs(values, pad, separator, first, segments, ends, items, segment_ids, positions)"},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_core", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__core(void) {
    crc32c_init();
    return memory_type_init() ? PyModule_Create(&definition) : NULL;
}
