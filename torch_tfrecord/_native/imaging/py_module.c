/* The module, and the binding of the conversion. Each binding checks every array, then works through the
   batch without the GIL. */
#include "py.h"
#include "simd.h"

static bool get_batches(PyObject *from, PyObject *to, Batch *source, Batch *target)
{
    return get_batch(from, PyBUF_RECORDS_RO, source) && get_batch(to, PyBUF_RECORDS, target) &&
           require(holds(&source->buffer, "B", 1), "the source must be uint8") &&
           require(source->count == target->count && source->first.channels == target->first.channels,
                   "the source and target must have the same shape") &&
           require(!overlap(&source->buffer, &target->buffer), "the source and target must not overlap");
}

static bool get_factors(PyObject *object, Py_buffer *buffer, ptrdiff_t channels)
{
    return PyObject_GetBuffer(object, buffer, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) == 0 &&
           require(holds(buffer, "f", 4) && buffer->len == 4 * channels,
                   "multiply and add must hold one float32 for each channel");
}

static PyObject *convert(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *from, *to, *multiply_object, *add_object;
    int reverse;
    if (!PyArg_ParseTuple(arguments, "OOOOp", &from, &to, &multiply_object, &add_object, &reverse))
        return NULL;
    Batch source = {0}, target = {0};
    Py_buffer multiply = {0}, add = {0};
    bool valid = get_batches(from, to, &source, &target) &&
                 require(source.first.height == target.first.height &&
                             source.first.width == target.first.width,
                         "the source and target must have the same shape") &&
                 require(holds(&target.buffer, "B", 1) || holds(&target.buffer, "f", 4),
                         "the target must be uint8 or aligned float32") &&
                 require(!reverse || source.first.channels >= 3, "reversing needs three channels") &&
                 get_factors(multiply_object, &multiply, source.first.channels) &&
                 get_factors(add_object, &add, source.first.channels);
    if (valid && target.buffer.len) {
        Py_BEGIN_ALLOW_THREADS
        for (ptrdiff_t i = 0; i < source.count; i++) {
            Image in = image_at(&source, i), out = image_at(&target, i);
            convert_image(&in, &out, multiply.buf, add.buf, reverse);
        }
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&source.buffer);
    PyBuffer_Release(&target.buffer);
    PyBuffer_Release(&multiply);
    PyBuffer_Release(&add);
    return valid ? Py_NewRef(Py_None) : NULL;
}

static PyObject *allow_vectors(PyObject *Py_UNUSED(module), PyObject *allowed)
{
    use_vectors = allowed == Py_True && processor_has_vectors();
    return Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"convert", convert, METH_VARARGS, "convert(source, target, multiply, add, reverse): copy and scale."},
    {"cut", py_cut, METH_VARARGS, "cut(source, output) -> done: crop, resize, pad and flip each image."},
    {"use_libraries", py_use_libraries, METH_VARARGS, "use_libraries(find): find(name) is a C function's address."},
    {"read_headers", py_read_headers, METH_VARARGS, "read_headers(data, spans, headers): fill the table."},
    {"decode", py_decode, METH_VARARGS, "decode(data, spans, headers, outputs, as_stored, fast, table) -> done, seconds."},
    {"add_seek_points", py_add_seek_points, METH_VARARGS, "add_seek_points(table, entries): those of a sidecar."},
    {"allow_vectors", allow_vectors, METH_O, "allow_vectors(allowed): lets tests reach the plain C on any processor."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "torch_tfrecord._native._imaging",
    .m_doc = "Image decoding, pixel conversion, resizing, crops and flips.",
    .m_size = -1,
    .m_methods = methods,
};

PyMODINIT_FUNC PyInit__imaging(void)
{
    use_vectors = processor_has_vectors();
    prepare_conversion();
    return PyModule_Create(&definition);
}
