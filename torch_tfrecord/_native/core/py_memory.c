/* Memory that grew without the GIL, handed to NumPy as it is, and mappings that hold no file open. */
#include "py.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

typedef struct {
    PyObject_HEAD
    Vector vector; /* A mapping if it is `fixed`. */
} Memory;

static PyTypeObject *memory_type;

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
    static uint64_t nothing;
    Vector *vector = &((Memory *)self)->vector;
    void *data = vector->data ? (void *)vector->data : &nothing;
    return PyBuffer_FillInfo(view, self, data, (Py_ssize_t)vector->size, vector->fixed, flags);
}

static void dealloc(PyObject *self) {
    Vector *vector = &((Memory *)self)->vector;
    if (!vector->fixed) free(vector->data);
#ifdef __linux__
    if (vector->fixed) munmap(vector->data, vector->size);
#endif
    PyObject_Free(self);
    Py_DECREF((PyObject *)memory_type);
}

bool memory_type_init(void) {
    static PyType_Slot slots[] = {{Py_bf_getbuffer, (void *)get_buffer}, {Py_tp_dealloc, (void *)dealloc}, {0, NULL}};
    static PyType_Spec spec = {"torch_tfrecord._native._core.Memory", sizeof(Memory), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    memory_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return memory_type != NULL;
}

PyObject *memory_from_vector(Vector *vector) {
    Memory *memory = (Memory *)PyType_GenericAlloc(memory_type, 0);
    if (!memory) return NULL;
    memory->vector = *vector;
    *vector = (Vector){0};
    return (PyObject *)memory;
}

PyObject *py_map(PyObject *Py_UNUSED(module), PyObject *args) {
    int descriptor;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "in", &descriptor, &size)) return NULL;
#ifdef __linux__
    void *data = mmap(NULL, (size_t)size, PROT_READ, MAP_SHARED, descriptor, 0);
    if (data == MAP_FAILED) return PyErr_SetFromErrno(PyExc_OSError);
    PyObject *memory = memory_from_vector(&(Vector){data, (size_t)size, (size_t)size, true});
    if (!memory) munmap(data, (size_t)size);
    return memory;
#else
    return PyErr_Format(PyExc_OSError, "mappings are used on Linux only");
#endif
}
