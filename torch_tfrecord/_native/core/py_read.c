/* Bindings for scanning and gathering. Each does all of its work in one stretch without the GIL. */
#include "py_borrow.h"

#include "framing.h"

PyObject *py_scan(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer data;
    if (!PyArg_ParseTuple(args, "y*", &data)) return NULL;
    Vector offsets = {0};
    uint64_t stop = 0;
    bool ok;
    Py_BEGIN_ALLOW_THREADS
    ok = scan_frames(range_of(&data), &offsets, &stop);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&data);
    PyObject *result =
        ok ? Py_BuildValue("NK", memory_from_vector(&offsets), (unsigned long long)stop) : PyErr_NoMemory();
    free(offsets.data);
    return result;
}

static bool copy_payload(void *out, Range frame) {
    return open_frame(&frame) && vector_append(out, frame.at, range_size(frame));
}

PyObject *py_gather(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *holders, *spans, *target, *result = NULL;
    int framed;
    if (!PyArg_ParseTuple(args, "OOOp", &holders, &spans, &target, &framed)) return NULL;
    Borrowed borrowed = {0};
    Batch batch;
    const Range *range;
    if (borrow_batch(&borrowed, holders, spans, 1, &batch) && (range = borrow(&borrowed, target, PyBUF_WRITABLE, 1))) {
        Vector out = fixed_vector(*range);
        bool ok;
        Py_BEGIN_ALLOW_THREADS
        ok = framed ? visit_batch(&batch, copy_payload, &out) : gather_batch(&batch, &out);
        Py_END_ALLOW_THREADS
        result = PyBool_FromLong(ok && out.size == out.capacity);
    }
    give_back(&borrowed);
    return result;
}
