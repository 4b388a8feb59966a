/* What the files of the Python binding, py_*.c, share. The other files know nothing of Python. */
#ifndef TTR_PY_H
#define TTR_PY_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "bytes.h"

static inline Range range_of(const Py_buffer *view) {
    const uint8_t *at = view->buf;
    return (Range){at, at + view->len};
}

/* Whether these are int64 offsets that rise from zero or more to `total` or less. Sets an error if not. */
bool check_offsets(const Py_buffer *offsets, size_t total);

bool memory_type_init(void);

/* Moves a vector's memory, without copying it, into an object with the buffer protocol. */
PyObject *memory_from_vector(Vector *vector);

PyObject *py_table(PyObject *module, PyObject *files);
PyObject *py_table_close(PyObject *module, PyObject *capsule);
PyObject *py_table_tune(PyObject *module, PyObject *args);
PyObject *py_is_cached(PyObject *module, PyObject *args);
PyObject *py_announce(PyObject *module, PyObject *args);
PyObject *py_load(PyObject *module, PyObject *args);
PyObject *py_scan(PyObject *module, PyObject *args);
PyObject *py_gather(PyObject *module, PyObject *args);
PyObject *py_highway_hash(PyObject *module, PyObject *args);
PyObject *py_open_chunks(PyObject *module, PyObject *args);
PyObject *py_compile(PyObject *module, PyObject *args);
PyObject *py_parse(PyObject *module, PyObject *args);
PyObject *py_lookup(PyObject *module, PyObject *args);
PyObject *py_texts(PyObject *module, PyObject *args);
PyObject *py_pad(PyObject *module, PyObject *args);
PyObject *py_encode(PyObject *module, PyObject *args);
PyObject *py_encode_known(PyObject *module, PyObject *args);
PyObject *py_encode_fields(PyObject *module, PyObject *args);
PyObject *py_frame(PyObject *module, PyObject *payload);
PyObject *py_scan_fields(PyObject *module, PyObject *args);
PyObject *py_checksums(PyObject *module, PyObject *args);
PyObject *py_best_fit(PyObject *module, PyObject *args);
PyObject *py_fill_packs(PyObject *module, PyObject *args);

#endif
