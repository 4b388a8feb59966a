/* Binds the calls that make views of a batch of images, raw or encoded.

   Both return a byte for each image, which is 0 where they left it for Python to do. */
#include "py.h"

#include <string.h>

#include "decoding.h"

/* `Output.native` in cutting.py: the same number of views of each image, all of one size. */
typedef struct {
    Batch targets;
    Py_buffer plans, edits;
    View shared;
    ptrdiff_t views;
} Output;

static bool get_output(PyObject *tuple, ptrdiff_t images, Output *output)
{
    PyObject *targets, *plans, *edits = Py_None;
    int interpolation;
    uint16_t *fill = output->shared.fill;
    if (!PyArg_ParseTuple(tuple, "OOi(HHHH)|O", &targets, &plans, &interpolation, fill, fill + 1, fill + 2, fill + 3,
                          &edits) ||
        (edits != Py_None && !get_table(edits, 0, "d", 8, sizeof(Edit) / 8, &output->edits)) ||
        !require(interpolation >= NEAREST && interpolation <= BICUBIC, "unknown interpolation") ||
        !get_batch(targets, PyBUF_RECORDS, &output->targets))
        return false;
    const Batch *batch = &output->targets;
    output->shared.interpolation = (Interpolation)interpolation;
    output->shared.edit_count = edits != Py_None && batch->count ? output->edits.shape[0] / batch->count : 0;
    output->views = images ? batch->count / images : 0;
    return require((holds(&batch->buffer, "B", 1) || holds(&batch->buffer, "H", 2)) &&
                       (!batch->count || (batch->buffer.len && is_dense(&batch->first))),
                   "the target must be uint8 or uint16, with each image in one run of memory") &&
           (interpolation == NEAREST
                ? get_table(plans, 0, "il", 4, batch->first.height + batch->first.width, &output->plans)
                : get_table(plans, 0, "lq", 8, sizeof(Cut) / 8, &output->plans)) &&
           require(output->plans.shape[0] == batch->count && output->views * images == batch->count,
                   "each image needs the same number of targets, and each target a plan");
}

static void release_output(Output *output)
{
    PyBuffer_Release(&output->targets.buffer);
    PyBuffer_Release(&output->plans);
    PyBuffer_Release(&output->edits);
}

static View view_at(const Output *output, ptrdiff_t number)
{
    View view = output->shared;
    view.target = image_at(&output->targets, number);
    if (view.edit_count)
        view.edits = (const Edit *)output->edits.buf + number * view.edit_count;
    if (view.interpolation == NEAREST)
        view.picks = (const int32_t *)output->plans.buf + number * output->plans.shape[1];
    else
        view.cut = ((const Cut *)output->plans.buf)[number];
    return view;
}

PyObject *py_cut(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *from, *to, *result = NULL;
    if (!PyArg_ParseTuple(arguments, "OO!", &from, &PyTuple_Type, &to))
        return NULL;
    Batch source = {0};
    Output output = {0};
    if (get_batch(from, PyBUF_RECORDS_RO, &source) && get_output(to, source.count, &output) &&
        require(holds(&source.buffer, "B", 1) || holds(&source.buffer, "H", 2), "the source must be uint8 or uint16") &&
        require(!overlap(&source.buffer, &output.targets.buffer), "the source and target must not overlap") &&
        (result = PyByteArray_FromStringAndSize(NULL, source.count))) {
        char *done = PyByteArray_AsString(result);
        Py_BEGIN_ALLOW_THREADS
        for (ptrdiff_t i = 0; i < source.count; i++) {
            Image image = image_at(&source, i);
            done[i] = true;
            for (ptrdiff_t j = 0; j < output.views && done[i]; j++) {
                View view = view_at(&output, i * output.views + j);
                done[i] = view_fits(&view, &image) && draw_view(&view, &image, 1);
            }
        }
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&source.buffer);
    release_output(&output);
    return result;
}

static Function find_in_python(const char *name, void *finder)
{
    PyObject *address = PyErr_Occurred() ? NULL : PyObject_CallFunction(finder, "s", name);
    uintptr_t found = address ? (uintptr_t)PyLong_AsVoidPtr(address) : 0;
    Py_XDECREF(address);
    return (Function)found;
}

PyObject *py_use_libraries(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *finder;
    if (!PyArg_ParseTuple(arguments, "O", &finder))
        return NULL;
    bool jpeg = use_libjpeg(find_in_python, finder), png = use_libdeflate(find_in_python, finder);
    return PyErr_Occurred() ? NULL : Py_BuildValue("(NNN)", PyBool_FromLong(jpeg), PyBool_FromLong(use_own_huffman),
                                                   PyBool_FromLong(png));
}

/* Image i is `data[spans[i, 0]:spans[i, 1]]`. */
typedef struct {
    Py_buffer data, spans, headers;
    ptrdiff_t count;
} Files;

static bool get_files(PyObject *data, PyObject *spans, PyObject *headers, Files *files)
{
    if (PyObject_GetBuffer(data, &files->data, PyBUF_SIMPLE) < 0 || !get_table(spans, 0, "lq", 8, 2, &files->spans) ||
        !get_table(headers, PyBUF_WRITABLE, "lq", 8, sizeof(Header) / 8, &files->headers))
        return false;
    files->count = files->spans.shape[0];
    return require(files->headers.shape[0] == files->count, "each image needs a header");
}

static void release_files(Files *files)
{
    PyBuffer_Release(&files->data);
    PyBuffer_Release(&files->spans);
    PyBuffer_Release(&files->headers);
}

static Bytes file_at(const Files *files, ptrdiff_t number)
{
    const int64_t *span = (const int64_t *)files->spans.buf + 2 * number;
    int64_t start = span[0], end = span[1];
    if (start < 0 || end <= start || end > files->data.len)
        return (Bytes){NULL, 0};
    return (Bytes){(const uint8_t *)files->data.buf + start, (size_t)(end - start)};
}

/* For a few images it keeps the GIL, since getting that back can take longer than reading every header. */
PyObject *py_read_headers(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *data, *spans, *headers;
    if (!PyArg_ParseTuple(arguments, "OOO", &data, &spans, &headers))
        return NULL;
    Files files = {0};
    bool valid = get_files(data, spans, headers, &files);
    PyThreadState *thread = valid && files.count > 256 ? PyEval_SaveThread() : NULL;
    for (ptrdiff_t i = 0; valid && i < files.count; i++)
        ((Header *)files.headers.buf)[i] = read_header(file_at(&files, i));
    if (thread)
        PyEval_RestoreThread(thread);
    release_files(&files);
    return valid ? Py_NewRef(Py_None) : NULL;
}

/* `Table` in seek_points.py. The tuple keeps the path and the key alive. */
static int get_seek_table(PyObject *tuple, void *result)
{
    SeekTable *table = result;
    Py_ssize_t key_size;
    long long start, buckets, most_bytes;
    if (tuple == Py_None)
        return true;
    if (!PyArg_ParseTuple(tuple, "yy#LLL", &table->path, &table->key, &key_size, &start, &buckets, &most_bytes))
        return false;
    table->start = start, table->buckets = buckets, table->most_bytes = most_bytes;
    return require(key_size == 32 && start >= 0 && buckets > 0, "a table needs a key of 32 bytes, and buckets");
}

PyObject *py_add_seek_points(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    SeekTable table = {0};
    Py_buffer entries;
    if (!PyArg_ParseTuple(arguments, "O&y*", get_seek_table, &table, &entries))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    if (table.path)
        add_entries(&table, (Bytes){entries.buf, (size_t)entries.len});
    close_seek_table(&table);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&entries);
    Py_RETURN_NONE;
}

static void decode_files(const Files *files, const Output *outputs, ptrdiff_t count, Decoder *decoder, View *views,
                         char *done)
{
    for (ptrdiff_t i = 0; i < files->count; i++) {
        ptrdiff_t made = 0;
        for (const Output *output = outputs; output < outputs + count; output++)
            for (ptrdiff_t j = 0; j < output->views; j++)
                views[made++] = view_at(output, i * output->views + j);
        done[i] = made && decode_views(decoder, file_at(files, i), ((Header *)files->headers.buf)[i], views, made);
    }
    close_decoder(decoder);
}

PyObject *py_decode(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *data, *spans, *headers, *tuples, *result = NULL;
    int as_stored, fast;
    SeekTable table = {0};
    if (!PyArg_ParseTuple(arguments, "OOOO!ppO&", &data, &spans, &headers, &PyTuple_Type, &tuples, &as_stored, &fast,
                          get_seek_table, &table))
        return NULL;
    ptrdiff_t count = PyTuple_Size(tuples), views_each = 0;
    Output *outputs = PyMem_Calloc((size_t)count, sizeof(Output));
    if (!outputs)
        return PyErr_NoMemory();
    Files files = {0};
    bool valid = get_files(data, spans, headers, &files);
    for (ptrdiff_t i = 0; valid && i < count; i++) {
        valid = get_output(PyTuple_GetItem(tuples, i), files.count, &outputs[i]);
        views_each += outputs[i].views;
    }
    View *views = valid ? PyMem_Calloc((size_t)views_each, sizeof(View)) : NULL;
    if (valid && !views)
        PyErr_NoMemory();
    if (views && (result = PyByteArray_FromStringAndSize(NULL, files.count))) {
        char *done = PyByteArray_AsString(result);
        Decoder decoder = {.as_stored = as_stored, .fast = fast, .seek_table = table.path ? &table : NULL};
        Py_BEGIN_ALLOW_THREADS
        decode_files(&files, outputs, count, &decoder, views, done);
        close_seek_table(&table);
        Py_END_ALLOW_THREADS
    }
    for (ptrdiff_t i = 0; i < count; i++)
        release_output(&outputs[i]);
    release_files(&files);
    PyMem_Free(views);
    PyMem_Free(outputs);
    return result ? Py_BuildValue("(Nd)", result, (double)table.nanoseconds / 1e9) : NULL;
}
