/* Encodes a dict as a framed Example or SequenceExample.
 *
 * It takes only plain values: int, float, bytes and str, lists of one of those, and contiguous int64 and
 * float32 arrays. For anything else it returns None, and Python brings the values into that form. */
#include "py.h"

#include <float.h>
#include <math.h>

#include "framing.h"
#include "wire.h"

static inline size_t write_varint(uint8_t *target, uint64_t value) {
    size_t size = 0;
    for (; value > 127; value >>= 7) target[size++] = (uint8_t)(value | 128);
    target[size++] = (uint8_t)value;
    return size;
}

static inline bool put_varint(Vector *out, uint64_t value) {
    if (!vector_reserve(out, 10)) return false;
    out->size += write_varint(out->data + out->size, value);
    return true;
}

static inline bool put_field(Vector *out, int field, const void *data, size_t size) {
    return put_varint(out, TAG(field, DELIMITED)) && put_varint(out, size) && vector_append(out, data, size);
}

/* A message's length is known only at its end. One byte is kept for it, and a longer body moves up. */
static inline bool begin_field(Vector *out, int field, size_t *body) {
    bool ok = put_varint(out, TAG(field, DELIMITED)) && put_varint(out, 0);
    *body = out->size;
    return ok;
}

static inline bool end_field(Vector *out, size_t body) {
    uint8_t length[10];
    size_t size = out->size - body, extra = write_varint(length, size) - 1;
    if (extra) {
        if (!vector_reserve(out, extra)) return false;
        memmove(out->data + body + extra, out->data + body, size);
        out->size += extra;
    }
    memcpy(out->data + body - 1, length, extra + 1);
    return true;
}

static int kind_of(PyObject *value) {
    if (PyLong_CheckExact(value) || PyBool_Check(value)) return INT64;
    if (PyFloat_CheckExact(value)) return FLOAT;
    return PyBytes_CheckExact(value) || PyUnicode_CheckExact(value) ? BYTES : 0;
}

static bool put_text(Vector *out, int field, PyObject *text) {
    Py_ssize_t size;
    const char *data = PyUnicode_Check(text) ? PyUnicode_AsUTF8AndSize(text, &size) : NULL;
    return data && put_field(out, field, data, (size_t)size);
}

static bool put_scalar(Vector *out, int kind, PyObject *value) {
    if (kind_of(value) != kind) return false;
    if (kind == INT64) {
        int overflow;
        long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
        return !overflow && put_varint(out, (uint64_t)number);
    }
    if (kind == FLOAT) {
        double number = PyFloat_AsDouble(value);
        return (fabs(number) <= FLT_MAX || !isfinite(number)) && vector_append(out, &(float){(float)number}, 4);
    }
    if (PyBytes_CheckExact(value)) return put_field(out, 1, PyBytes_AsString(value), (size_t)PyBytes_Size(value));
    return put_text(out, 1, value);
}

/* `value` is a scalar or a list that is not empty, unless `array` is given. */
static bool put_list(Vector *out, int kind, PyObject *value, const Py_buffer *array) {
    size_t list, run = 0;
    bool is_packed = kind != BYTES && (!array || array->len);
    bool ok = begin_field(out, kind, &list) && (!is_packed || begin_field(out, 1, &run));
    if (array && kind == FLOAT) {
        ok = ok && vector_append(out, array->buf, (size_t)array->len);
    } else if (array) {
        for (Range rest = range_of(array); ok && rest.at < rest.end; rest.at += 8) ok = put_varint(out, load64(rest.at));
    } else if (PyList_CheckExact(value)) {
        for (Py_ssize_t i = 0; ok && i < PyList_Size(value); i++) ok = put_scalar(out, kind, PyList_GetItem(value, i));
    } else {
        ok = ok && put_scalar(out, kind, value);
    }
    return ok && (!is_packed || end_field(out, run)) && end_field(out, list);
}

static bool put_feature(Vector *out, PyObject *value) {
    int kind = kind_of(value);
    if (PyList_CheckExact(value)) {
        if (!PyList_Size(value)) return true;
        kind = kind_of(PyList_GetItem(value, 0));
    }
    if (kind) return put_list(out, kind, value, NULL);
    Py_buffer array;
    if (!PyObject_CheckBuffer(value) || PyObject_GetBuffer(value, &array, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) < 0)
        return false;
    const char *format = array.format ? array.format : "B";
    if (!strcmp(format, "f")) kind = FLOAT;
    if ((!strcmp(format, "q") || !strcmp(format, "l")) && array.itemsize == 8) kind = INT64;
    bool ok = kind && put_list(out, kind, NULL, &array);
    PyBuffer_Release(&array);
    return ok;
}

/* The whole entry of a short key with one int64 or float, which is what tables are made of. Each of its lengths
 * fits in a byte, so none has to be filled in later. For any other entry it writes nothing and returns 0. */
static inline int put_number_entry(Vector *out, PyObject *key, PyObject *value, double most) {
    uint8_t number[10];
    size_t size;
    int kind, overflow = 0;
    if (PyLong_CheckExact(value)) {
        kind = INT64;
        size = write_varint(number, (uint64_t)PyLong_AsLongLongAndOverflow(value, &overflow));
    } else if (PyFloat_CheckExact(value)) {
        double wide = PyFloat_AsDouble(value);
        if (!(fabs(wide) <= most)) return 0;
        kind = FLOAT;
        memcpy(number, &(float){(float)wide}, size = 4);
    } else {
        return 0;
    }
    Py_ssize_t length;
    const char *text = overflow ? NULL : PyUnicode_AsUTF8AndSize(key, &length);
    if (!text) return PyErr_Clear(), 0;
    if (length > 100 || !vector_reserve(out, 128)) return 0;
    const uint8_t before_key[] = {TAG(1, DELIMITED), (uint8_t)(length + size + 8), TAG(1, DELIMITED), (uint8_t)length};
    const uint8_t after_key[] = {TAG(2, DELIMITED), (uint8_t)(size + 4), (uint8_t)TAG(kind, DELIMITED),
                                 (uint8_t)(size + 2), TAG(1, DELIMITED), (uint8_t)size};
    uint8_t *at = out->data + out->size;
    memcpy(at, before_key, 4);
    memcpy(at + 4, text, (size_t)length);
    memcpy(at + 4 + length, after_key, 6);
    memcpy(at + 10 + length, number, size);
    out->size += 10 + (size_t)length + size;
    return kind;
}

static bool put_steps(Vector *out, PyObject *steps) {
    bool ok = PyList_CheckExact(steps);
    size_t step;
    for (Py_ssize_t i = 0; ok && i < PyList_Size(steps); i++)
        ok = begin_field(out, 1, &step) && put_feature(out, PyList_GetItem(steps, i)) && end_field(out, step);
    return ok;
}

static bool put_map(Vector *out, int field, PyObject *values, bool (*put_value)(Vector *, PyObject *)) {
    size_t map, entry, body;
    PyObject *key, *value;
    bool ok = begin_field(out, field, &map);
    for (Py_ssize_t at = 0; ok && PyDict_Next(values, &at, &key, &value);)
        ok = value == Py_None || (begin_field(out, 1, &entry) && put_text(out, 1, key) && begin_field(out, 2, &body) &&
                                  put_value(out, value) && end_field(out, body) && end_field(out, entry));
    return ok && end_field(out, map);
}

static bool begin_frame(Vector *out) {
    const uint8_t blank[HEADER_SIZE] = {0};
    return vector_reserve(out, 8192) && vector_append(out, blank, HEADER_SIZE);
}

/* Frees `out`. A failure gives None, since Python will meet it again and explain it. */
static PyObject *end_frame(Vector *out, bool ok) {
    PyObject *result = NULL;
    if (ok && out->size - HEADER_SIZE <= INT32_MAX && vector_append(out, &(uint32_t){0}, 4)) {
        seal_frame(out->data, out->size - FRAMING_SIZE);
        result = PyBytes_FromStringAndSize((const char *)out->data, (Py_ssize_t)out->size);
    } else if (!PyErr_Occurred() || PyErr_ExceptionMatches(PyExc_Exception)) {
        PyErr_Clear();
        result = Py_NewRef(Py_None);
    }
    free(out->data);
    return result;
}

PyObject *py_encode(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *features, *lists;
    if (!PyArg_ParseTuple(args, "O!O", &PyDict_Type, &features, &lists)) return NULL;
    Vector out = {0};
    return end_frame(&out, begin_frame(&out) && put_map(&out, 1, features, put_feature) &&
                               (!PyDict_Check(lists) || put_map(&out, 2, lists, put_steps)));
}

/* The rule of `as_float32` in values.py: past 2^24, a float that has no spec must be stored exactly. */
static inline bool may_be_rounded(PyObject *value) {
    if (!PyFloat_CheckExact(value)) return true;
    double number = PyFloat_AsDouble(value);
    return !(fabs(number) > 0x1p24) || (fabs(number) <= FLT_MAX && (float)number == number);
}

/* Whether a value that has no spec means what `put_feature` would store. A masked array's buffer does not. */
static bool is_unambiguous(PyObject *value, PyObject *array_types) {
    if (kind_of(value)) return may_be_rounded(value);
    if (!PyList_CheckExact(value)) return PySequence_Contains(array_types, (PyObject *)Py_TYPE(value)) == 1;
    Py_ssize_t floats = PyList_Size(value) && PyFloat_CheckExact(PyList_GetItem(value, 0)) ? PyList_Size(value) : 0;
    for (Py_ssize_t i = 0; i < floats; i++)
        if (!may_be_rounded(PyList_GetItem(value, i))) return false;
    return true;
}

PyObject *py_encode_known(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *kinds, *array_types, *sample, *key, *value;
    if (!PyArg_ParseTuple(args, "O!O!O!", &PyDict_Type, &kinds, &PyTuple_Type, &array_types, &PyDict_Type, &sample))
        return NULL;
    Vector out = {0};
    size_t map = 0, entry = 0, body = 0;
    bool ok = begin_frame(&out) && begin_field(&out, 1, &map);
    for (Py_ssize_t at = 0; ok && PyDict_Next(sample, &at, &key, &value);) {
        if (value == Py_None) continue;
        if (!(ok = PyUnicode_CheckExact(key))) break;
        int kind = put_number_entry(&out, key, value, 0x1p24);
        if (!kind) {
            ok = is_unambiguous(value, array_types) && begin_field(&out, 1, &entry) && put_text(&out, 1, key) &&
                 begin_field(&out, 2, &body) && put_feature(&out, value);
            /* An empty list has no kind. Anything else starts with its kind's tag. */
            if (ok && out.size > body) kind = out.data[body] >> 3;
            ok = ok && end_field(&out, body) && end_field(&out, entry);
        }
        if (ok && kind) {
            PyObject *known = PyDict_GetItemWithError(kinds, key);
            ok = known && PyLong_AsLong(known) == kind;
        }
    }
    return end_frame(&out, ok && end_field(&out, map));
}

/* The items of a field. RAW is None, or the type, buffer format and shape of an array that is stored as it is. */
enum { KEY, PLAIN_TYPES, ENCODE, RAW };

static bool borrow_as_stored(PyObject *value, PyObject *raw, Py_buffer *array) {
    if (raw == Py_None || (PyObject *)Py_TYPE(value) != PyTuple_GetItem(raw, 0)) return false;
    if (PyObject_GetBuffer(value, array, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) < 0) return PyErr_Clear(), false;
    PyObject *shape = PyTuple_GetItem(raw, 2);
    bool fits = !PyUnicode_CompareWithASCIIString(PyTuple_GetItem(raw, 1), array->format) &&
                array->ndim == PyTuple_Size(shape);
    for (int i = 0; fits && i < array->ndim; i++) fits = array->shape[i] == PyLong_AsSsize_t(PyTuple_GetItem(shape, i));
    if (!fits) PyBuffer_Release(array);
    return fits;
}

static bool put_field_value(Vector *out, PyObject *field, PyObject *given) {
    Py_buffer array;
    bool is_raw = borrow_as_stored(given, PyTuple_GetItem(field, RAW), &array);
    bool as_it_is = is_raw || PySequence_Contains(PyTuple_GetItem(field, PLAIN_TYPES), (PyObject *)Py_TYPE(given)) == 1;
    PyObject *value = as_it_is ? Py_NewRef(given) : PyObject_CallFunctionObjArgs(PyTuple_GetItem(field, ENCODE), given, NULL);
    bool ok = value != NULL;
    if (ok && value != Py_None && !put_number_entry(out, PyTuple_GetItem(field, KEY), value, FLT_MAX)) {
        size_t entry, body, list;
        ok = begin_field(out, 1, &entry) && put_text(out, 1, PyTuple_GetItem(field, KEY)) && begin_field(out, 2, &body) &&
             (is_raw ? begin_field(out, BYTES, &list) && put_field(out, 1, array.buf, (size_t)array.len) && end_field(out, list)
                     : put_feature(out, value)) &&
             end_field(out, body) && end_field(out, entry);
    }
    if (is_raw) PyBuffer_Release(&array);
    Py_XDECREF(value);
    return ok;
}

PyObject *py_encode_fields(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *sample, *fields;
    if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &fields, &PyDict_Type, &sample)) return NULL;
    Vector out = {0};
    size_t map;
    bool ok = PyDict_Size(sample) == PyTuple_Size(fields) && begin_frame(&out) && begin_field(&out, 1, &map);
    for (Py_ssize_t i = 0; ok && i < PyTuple_Size(fields); i++) {
        PyObject *field = PyTuple_GetItem(fields, i);
        PyObject *value = Py_XNewRef(PyDict_GetItemWithError(sample, PyTuple_GetItem(field, KEY)));
        ok = value && put_field_value(&out, field, value);
        Py_XDECREF(value);
    }
    return end_frame(&out, ok && end_field(&out, map));
}

PyObject *py_frame(PyObject *Py_UNUSED(module), PyObject *payload) {
    Py_buffer view;
    if (PyObject_GetBuffer(payload, &view, PyBUF_SIMPLE) < 0) return NULL;
    PyObject *frame = PyBytes_FromStringAndSize(NULL, view.len + FRAMING_SIZE);
    if (frame) {
        uint8_t *data = (uint8_t *)PyBytes_AsString(frame);
        if (view.len) memcpy(data + HEADER_SIZE, view.buf, (size_t)view.len);
        seal_frame(data, (size_t)view.len);
    }
    PyBuffer_Release(&view);
    return frame;
}
