/* Binds the pixel kernels: checks every array, then works through the batch without the GIL. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <string.h>

#include "imaging.h"
#include "simd.h"

/* Far above any real size, and low enough for a double to hold a position and its half. */
#define LARGEST_FIELD ((int64_t)1 << 52)

/* An [N, C, H, W] array. */
typedef struct {
    Py_buffer buffer;
    Image first;
    ptrdiff_t count, step;
} Batch;

static bool require(bool condition, const char *message)
{
    if (!condition)
        PyErr_SetString(PyExc_ValueError, message);
    return condition;
}

static bool holds(const Py_buffer *buffer, const char *codes, Py_ssize_t item_size)
{
    const char *format = buffer->format ? buffer->format : "B";
    if (buffer->itemsize != item_size || strlen(format) != 1 || !strchr(codes, format[0]))
        return false;
    bool aligned = (uintptr_t)buffer->buf % (uintptr_t)item_size == 0;
    for (int axis = 0; buffer->strides && axis < buffer->ndim; axis++)
        aligned &= buffer->shape[axis] < 2 || buffer->strides[axis] % item_size == 0;
    return aligned;
}

static bool get_batch(PyObject *object, int flags, Batch *batch)
{
    Py_buffer *buffer = &batch->buffer;
    if (PyObject_GetBuffer(object, buffer, flags) < 0 ||
        !require(buffer->ndim == 4 && buffer->strides, "images must be [N, C, H, W]"))
        return false;
    const Py_ssize_t *shape = buffer->shape, *steps = buffer->strides;
    batch->first =
        (Image){buffer->buf, buffer->itemsize, shape[1], shape[2], shape[3], steps[1], steps[2], steps[3]};
    batch->count = shape[0];
    batch->step = steps[0];
    return true;
}

static Image image_at(const Batch *batch, ptrdiff_t number)
{
    Image image = batch->first;
    image.data += number * batch->step;
    return image;
}

static void find_extent(const Py_buffer *buffer, uintptr_t *low, uintptr_t *high)
{
    *low = (uintptr_t)buffer->buf;
    *high = *low + (uintptr_t)buffer->itemsize;
    for (int axis = 0; axis < buffer->ndim; axis++) {
        Py_ssize_t reach = (buffer->shape[axis] - 1) * buffer->strides[axis];
        *(reach < 0 ? low : high) += (uintptr_t)reach;
    }
}

static bool overlap(const Py_buffer *a, const Py_buffer *b)
{
    uintptr_t a_low, a_high, b_low, b_high;
    find_extent(a, &a_low, &a_high);
    find_extent(b, &b_low, &b_high);
    return a->len && b->len && a_low < b_high && b_low < a_high;
}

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

/* The image is one run of bytes, in either layout. */
static bool is_dense(const Image *image)
{
    ptrdiff_t plane = image->height * image->width;
    if (is_interleaved(image) && (image->height == 1 || image->row_step == image->width * image->channels))
        return true;
    return is_planar(image) && (image->height == 1 || image->row_step == image->width) &&
           image->channel_step == plane;
}

static bool span_fits(Span span, ptrdiff_t size)
{
    return span.start >= 0 && span.length > 0 && span.start < size && span.length <= size - span.start &&
           span.resized > 0 && span.resized < LARGEST_FIELD && span.offset > -LARGEST_FIELD &&
           span.offset < LARGEST_FIELD;
}

static bool resizes(const Cut *cut)
{
    return cut->rows.length != cut->rows.resized || cut->columns.length != cut->columns.resized;
}

/* Returns what is wrong, or NULL. */
static const char *check_cut(const Image *source, const Image *target, const Cut *cut)
{
    if (!span_fits(cut->rows, source->height) || !span_fits(cut->columns, source->width))
        return "a cut must lie inside its image";
    bool interleaved = is_interleaved(source) && is_interleaved(target);
    if (!resizes(cut))
        return interleaved || (is_planar(source) && is_planar(target))
                   ? NULL
                   : "the source and target must both be planar or both interleaved";
    if (!interleaved)
        return "resizing needs interleaved images";
    if (cut->rows.length > cut->rows.resized * RESAMPLE_MAX_SHRINK ||
        cut->columns.length > cut->columns.resized * RESAMPLE_MAX_SHRINK)
        return "a cut must not shrink by more than MAX_SHRINK";
    return NULL;
}

static bool cut_batch(const Batch *source, const Batch *target, const Cut *cuts)
{
    const char *problem = NULL;
    bool had_memory = true;
    Py_BEGIN_ALLOW_THREADS
    for (ptrdiff_t i = 0; i < source->count && had_memory; i++) {
        Image in = image_at(source, i), out = image_at(target, i);
        Cut cut = cuts[i]; /* A copy, which no other thread can change after the check. */
        if ((problem = check_cut(&in, &out, &cut)) != NULL)
            break;
        if (resizes(&cut))
            had_memory = resample_image(&in, &out, &cut);
        else
            crop_image(&in, &out, &cut);
    }
    Py_END_ALLOW_THREADS
    if (!had_memory)
        PyErr_NoMemory();
    return had_memory && require(!problem, problem);
}

static PyObject *cut(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *from, *to, *cuts_object;
    if (!PyArg_ParseTuple(arguments, "OOO", &from, &to, &cuts_object))
        return NULL;
    Batch source = {0}, target = {0};
    Py_buffer cuts = {0};
    bool done = get_batches(from, to, &source, &target) &&
                require(holds(&target.buffer, "B", 1) && (!target.buffer.len || is_dense(&target.first)),
                        "the target must be uint8, with each image in one run of memory") &&
                PyObject_GetBuffer(cuts_object, &cuts, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) == 0 &&
                require(holds(&cuts, "lq", 8) && cuts.ndim == 2 && cuts.shape[0] == source.count &&
                            cuts.shape[1] == (Py_ssize_t)(sizeof(Cut) / 8),
                        "cuts must be int64 [N, 9]") &&
                (!target.buffer.len || cut_batch(&source, &target, cuts.buf));
    PyBuffer_Release(&source.buffer);
    PyBuffer_Release(&target.buffer);
    PyBuffer_Release(&cuts);
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *allow_avx2(PyObject *Py_UNUSED(module), PyObject *allowed)
{
    use_avx2 = allowed == Py_True && processor_has_avx2();
    return Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"convert", convert, METH_VARARGS, "convert(source, target, multiply, add, reverse): copy and scale."},
    {"cut", cut, METH_VARARGS, "cut(source, target, cuts): crop, resize, pad and flip each image."},
    {"allow_avx2", allow_avx2, METH_O, "allow_avx2(allowed): lets tests reach the plain C on any processor."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "torch_tfrecord._native._imaging",
    .m_doc = "Pixel conversion, resizing, crops and flips.",
    .m_size = -1,
    .m_methods = methods,
};

PyMODINIT_FUNC PyInit__imaging(void)
{
    use_avx2 = processor_has_avx2();
    prepare_conversion();
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddIntConstant(module, "MAX_SHRINK", RESAMPLE_MAX_SHRINK) < 0)
        Py_CLEAR(module);
    return module;
}
