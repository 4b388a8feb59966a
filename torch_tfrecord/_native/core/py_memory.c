/* Memory that grew without the GIL, handed to NumPy as it is. */
#include "py.h"

typedef struct {
    PyObject_HEAD
    Vector vector;
} Memory;

static PyTypeObject *memory_type;

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
    static uint64_t nothing;
    Vector *vector = &((Memory *)self)->vector;
    void *data = vector->data ? (void *)vector->data : &nothing;
    return PyBuffer_FillInfo(view, self, data, (Py_ssize_t)vector->size, 0, flags);
}

static void dealloc(PyObject *self) {
    Vector vector = ((Memory *)self)->vector;
    /* The system takes about a millisecond to free this much, which other threads need not wait for. */
    PyThreadState *thread = vector.size >= 8 << 20 ? PyEval_SaveThread() : NULL;
    free(vector.data);
    if (thread) PyEval_RestoreThread(thread);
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
