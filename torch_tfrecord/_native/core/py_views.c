/* Bindings for windows and packs. Each does all of its work in one stretch without the GIL. */
#include "py.h"

#include "crc32c.h"
#include "packing.h"

/* How many int64 a buffer holds. A misaligned one counts as empty. */
static size_t integers_in(const Py_buffer *view) { return (uintptr_t)view->buf % 8 ? 0 : (size_t)view->len / 8; }

static PyObject *finish(bool ok, Py_buffer *views, size_t count) {
    while (count) PyBuffer_Release(&views[--count]);
    return ok ? Py_NewRef(Py_None) : PyErr_Format(PyExc_ValueError, "the arrays do not fit each other, or the memory");
}

PyObject *py_checksums(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer views[4];
    if (!PyArg_ParseTuple(args, "y*y*y*w*", views, views + 1, views + 2, views + 3)) return NULL;
    const int64_t *starts = views[1].buf, *sizes = views[2].buf;
    size_t count = (size_t)views[3].len / 4;
    bool ok = integers_in(views + 1) == count && integers_in(views + 2) == count;
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; ok && i < count; i++) {
        if (!(ok = starts[i] >= 0 && sizes[i] >= 0 && sizes[i] <= views[0].len - starts[i])) break;
        uint32_t crc = masked_crc32c((const uint8_t *)views[0].buf + starts[i], (size_t)sizes[i]);
        memcpy((uint8_t *)views[3].buf + 4 * i, &crc, 4);
    }
    Py_END_ALLOW_THREADS
    return finish(ok, views, 4);
}

PyObject *py_best_fit(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer views[3];
    if (!PyArg_ParseTuple(args, "y*y*w*", views, views + 1, views + 2)) return NULL;
    size_t fields = integers_in(views + 1), count = integers_in(views + 2);
    bool ok = fields && integers_in(views) / fields == count;
    Py_BEGIN_ALLOW_THREADS
    ok = ok && best_fit(views[0].buf, count, views[1].buf, fields, views[2].buf);
    Py_END_ALLOW_THREADS
    return finish(ok, views, 3);
}

PyObject *py_fill_packs(PyObject *Py_UNUSED(module), PyObject *args) {
    enum { VALUES, PAD, SEPARATOR, FIRST, SEGMENTS, ENDS, OUT, IDS, POSITIONS, VIEWS };
    Py_buffer v[VIEWS];
    if (!PyArg_ParseTuple(args, "y*y*y*y*y*y*w*w*w*", v, v + 1, v + 2, v + 3, v + 4, v + 5, v + 6, v + 7, v + 8)) return NULL;
    Packs packs = {.values = range_of(v + VALUES), .pad = range_of(v + PAD), .separator = range_of(v + SEPARATOR),
                   .first = range_of(v + FIRST), .segments = v[SEGMENTS].buf, .ends = v[ENDS].buf,
                   .segment_count = integers_in(v + SEGMENTS) / 3, .rows = integers_in(v + ENDS) - 1};
    size_t items = integers_in(v + IDS);
    bool ok = integers_in(v + ENDS) && v[PAD].len && integers_in(v + POSITIONS) == items &&
              (size_t)(v[OUT].len / v[PAD].len) == items;
    packs.length = ok && packs.rows ? items / packs.rows : 0;
    Py_BEGIN_ALLOW_THREADS
    ok = ok && fill_packs(&packs, v[OUT].buf, v[IDS].buf, v[POSITIONS].buf);
    Py_END_ALLOW_THREADS
    return finish(ok, v, VIEWS);
}
