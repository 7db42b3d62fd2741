/* Crossing between Python's tensors and the runtime's without a copy. */
#include <stdlib.h>
#include <string.h>

#include "binding.h"
#include "blocks.h"
#include "dlpack.h"
#include "tensor.h"

static const char BUFFER_FORMATS[ASH_DTYPE_COUNT + 1] = "?bhilBHILfd";
static const uint8_t DL_CODES[ASH_DTYPE_COUNT] = {DL_BOOL, DL_INT,  DL_INT,  DL_INT,   DL_INT,  DL_UINT,
                                                  DL_UINT, DL_UINT, DL_UINT, DL_FLOAT, DL_FLOAT};

static PyObject *ndarray_type, *numpy_dtypes[ASH_DTYPE_COUNT], *block_type;
/* Set once Python has met a tensor, so that torch is never imported from here. */
static PyObject *tensor_type, *parameter_type, *is_negated;
static const dl_exchange *torch_exchange;

/* The base of a numpy result. */
typedef struct block_object {
  PyObject_HEAD
  void *block;
  Py_ssize_t bytes;
} block_object;

static int get_block_buffer(block_object *self, Py_buffer *view, int flags) {
  return PyBuffer_FillInfo(view, (PyObject *)self, self->block, self->bytes, 0, flags);
}

static void free_block(block_object *self) {
  ash_block_release(self->block);
  free_instance((PyObject *)self);
}

static PyType_Spec block_spec = {
    .name = "anyshape._native.Block",
    .basicsize = sizeof(block_object),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_bf_getbuffer, get_block_buffer}, {Py_tp_dealloc, free_block}, {0}},
};

int prepare_tensors(void) {
  PyObject *numpy = PyImport_ImportModule("numpy");
  bool ready = numpy && (ndarray_type = PyObject_GetAttrString(numpy, "ndarray"));
  for (int dtype = 0; ready && dtype < ASH_DTYPE_COUNT; dtype++)
    ready = (numpy_dtypes[dtype] = PyObject_CallMethod(numpy, "dtype", "C", BUFFER_FORMATS[dtype]));
  Py_XDECREF(numpy);
  return ready && (block_type = PyType_FromSpec(&block_spec)) ? 0 : -1;
}

PyObject *use_torch(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *tensor, *parameter, *method, *capsule;
  if (!PyArg_ParseTuple(arguments, "OOOO", &tensor, &parameter, &method, &capsule)) return NULL;
  const dl_exchange *exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
  if (!exchange || exchange->major != DL_MAJOR_VERSION || !exchange->view) {
    PyErr_Clear();
    Py_RETURN_FALSE;
  }
  torch_exchange = exchange;
  tensor_type = Py_NewRef(tensor);
  parameter_type = Py_NewRef(parameter);
  is_negated = Py_NewRef(method);
  Py_RETURN_TRUE;
}

/* A rank beyond the limit is kept, for the runtime to refuse. */
static void set_dims(ash_tensor *view, int32_t rank, const int64_t *dims) {
  view->rank = rank;
  for (int32_t axis = 0; axis < rank && axis < ASH_RANK_LIMIT; axis++) view->dims[axis] = dims[axis];
}

static bool view_array(PyObject *array, ash_tensor *view) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(array, &buffer, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)) return false;
  /* Any prefix on the format means a foreign byte order or unaligned data. */
  char letter = buffer.format[0] == 'q' ? 'l' : buffer.format[0] == 'Q' ? 'L' : buffer.format[0];
  const char *found = letter && !buffer.format[1] ? strchr(BUFFER_FORMATS, letter) : NULL;
  if (found) {
    view->data = buffer.buf;
    view->dtype = (int32_t)(found - BUFFER_FORMATS);
    set_dims(view, buffer.ndim, buffer.shape);
  }
  PyBuffer_Release(&buffer);
  return found;
}

static bool is_dense(const dl_tensor *tensor) {
  bool dense = true;
  uint64_t stride = 1;
  for (int32_t axis = tensor->rank; tensor->strides && axis--;) {
    if (tensor->dims[axis] == 0) return true;
    if (tensor->dims[axis] != 1 && (uint64_t)tensor->strides[axis] != stride) dense = false;
    stride *= (uint64_t)tensor->dims[axis];
  }
  return dense;
}

static bool view_torch(PyObject *object, ash_tensor *view) {
  /* DLPack has no word for a view that torch negates lazily, and would show its values with the wrong sign. */
  PyObject *negated = PyObject_CallFunctionObjArgs(is_negated, object, NULL);
  Py_XDECREF(negated);
  dl_tensor tensor;
  if (negated != Py_False || torch_exchange->view(object, &tensor)) return false;
  if (tensor.device_kind != DL_CPU || tensor.type_lanes != 1 || !is_dense(&tensor)) return false;
  view->data = (void *)((uintptr_t)tensor.data + tensor.byte_offset);
  set_dims(view, tensor.rank, tensor.dims);
  for (view->dtype = 0; view->dtype < ASH_DTYPE_COUNT; view->dtype++)
    if (DL_CODES[view->dtype] == tensor.type_code && ash_dtype_bytes(view->dtype) * 8 == tensor.type_bits)
      return (uintptr_t)view->data % (uintptr_t)ash_dtype_bytes(view->dtype) == 0;
  return false;
}

tensor_kind view_tensor(PyObject *object, ash_tensor *view) {
  PyObject *type = (PyObject *)Py_TYPE(object);
  if (type == ndarray_type && view_array(object, view)) return NUMPY_ARRAY;
  if ((type == tensor_type || type == parameter_type) && view_torch(object, view)) return TORCH_TENSOR;
  PyErr_Clear();
  return NOT_VIEWABLE;
}

static PyObject *adopt_as_array(const ash_tensor *tensor) {
  block_object *base = (block_object *)PyType_GenericAlloc((PyTypeObject *)block_type, 0);
  if (!base) {
    ash_block_release(tensor->data);
    return NULL;
  }
  base->block = tensor->data;
  base->bytes = ash_tensor_bytes(tensor->dtype, tensor->rank, tensor->dims);
  PyObject *shape = PyTuple_New(tensor->rank);
  for (int32_t axis = 0; shape && axis < tensor->rank; axis++) {
    PyObject *dim = PyLong_FromLongLong(tensor->dims[axis]);
    if (!dim || PyTuple_SetItem(shape, axis, dim)) Py_CLEAR(shape);
  }
  PyObject *array =
      shape ? PyObject_CallFunctionObjArgs(ndarray_type, shape, numpy_dtypes[tensor->dtype], base, NULL) : NULL;
  Py_XDECREF(shape);
  Py_DECREF((PyObject *)base);
  return array;
}

typedef struct managed_result {
  dl_managed_tensor managed;
  int64_t dims[ASH_RANK_LIMIT], strides[ASH_RANK_LIMIT];
} managed_result;

/* torch calls this from any thread, with or without the GIL. */
static void release_result(dl_managed_tensor *managed) {
  ash_block_release(managed->tensor.data);
  free(managed);
}

static PyObject *adopt_as_torch(const ash_tensor *tensor) {
  managed_result *result = malloc(sizeof *result);
  if (!result) {
    ash_block_release(tensor->data);
    return PyErr_NoMemory();
  }
  int64_t stride = 1;
  for (int32_t axis = tensor->rank; axis--;) {
    result->dims[axis] = tensor->dims[axis];
    result->strides[axis] = stride;
    if (tensor->dims[axis]) stride *= tensor->dims[axis];
  }
  result->managed = (dl_managed_tensor){.major = DL_MAJOR_VERSION, .release = release_result};
  result->managed.tensor = (dl_tensor){
      .data = tensor->data,
      .device_kind = DL_CPU,
      .rank = tensor->rank,
      .type_code = DL_CODES[tensor->dtype],
      .type_bits = (uint8_t)(ash_dtype_bytes(tensor->dtype) * 8),
      .type_lanes = 1,
      .dims = result->dims,
      .strides = result->strides,
  };
  PyObject *object;
  return torch_exchange->import_managed(&result->managed, &object) ? NULL : object;
}

PyObject *adopt_tensor(const ash_tensor *tensor, tensor_kind kind) {
  return kind == TORCH_TENSOR && torch_exchange ? adopt_as_torch(tensor) : adopt_as_array(tensor);
}
