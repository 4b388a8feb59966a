/* What the bindings share. A function that returns false has set a Python exception. */
#ifndef TTR_IMAGING_PY_H
#define TTR_IMAGING_PY_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "imaging.h"

/* An [N, C, H, W] array. */
typedef struct {
    Py_buffer buffer;
    Image first;
    ptrdiff_t count, step;
} Batch;

/* py_arrays.c. The caller releases each buffer, whatever the result. */
bool require(bool condition, const char *message);
bool get_batch(PyObject *object, int flags, Batch *batch);
bool get_table(PyObject *object, int flags, const char *codes, Py_ssize_t item_size, Py_ssize_t columns,
               Py_buffer *buffer);
Image image_at(const Batch *batch, ptrdiff_t number);
/* These three set no exception. */
bool holds(const Py_buffer *buffer, const char *codes, Py_ssize_t item_size);
bool overlap(const Py_buffer *a, const Py_buffer *b);
bool is_dense(const Image *image);

/* py_views.c */
PyObject *py_cut(PyObject *module, PyObject *arguments);
PyObject *py_use_libraries(PyObject *module, PyObject *arguments);
PyObject *py_read_headers(PyObject *module, PyObject *arguments);
PyObject *py_add_seek_points(PyObject *module, PyObject *arguments);
PyObject *py_decode(PyObject *module, PyObject *arguments);

#endif
