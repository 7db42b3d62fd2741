/* Crossing between Python's tensors and the runtime's without a copy. */
#include "binding.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>
#include <stdlib.h>
#include <string.h>

#include "blocks.h"
#include "dlpack.h"
#include "tensor.h"

static const int NUMPY_TYPES[ASH_DTYPE_COUNT] = {NPY_BOOL,   NPY_INT8,   NPY_INT16,  NPY_INT32,   NPY_INT64,  NPY_UINT8,
                                                 NPY_UINT16, NPY_UINT32, NPY_UINT64, NPY_FLOAT32, NPY_FLOAT64};
static const uint8_t DL_CODES[ASH_DTYPE_COUNT] = {DL_BOOL, DL_INT,  DL_INT,  DL_INT,   DL_INT,  DL_UINT,
                                                  DL_UINT, DL_UINT, DL_UINT, DL_FLOAT, DL_FLOAT};

/* Set once Python has met a tensor, so that torch is never imported from here. */
static PyObject *tensor_type, *parameter_type, *is_negated;
static const dl_exchange *torch_exchange;

int prepare_tensors(void) { return _import_array(); }

PyObject *use_torch(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *tensor, *parameter, *method, *capsule;
  if (!PyArg_ParseTuple(arguments, "OOOO", &tensor, &parameter, &method, &capsule)) return NULL;
  const dl_exchange *exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
  if (!exchange || exchange->major != DL_MAJOR_VERSION || !exchange->view) {
    PyErr_Clear();
    return Py_NewRef(Py_False);
  }
  torch_exchange = exchange;
  tensor_type = Py_NewRef(tensor);
  parameter_type = Py_NewRef(parameter);
  is_negated = Py_NewRef(method);
  return Py_NewRef(Py_True);
}

/* A rank beyond the limit is kept, for the runtime to refuse. */
static void set_dims(ash_tensor *view, int32_t rank, const int64_t *dims) {
  view->rank = rank;
  for (int32_t axis = 0; axis < rank && axis < ASH_RANK_LIMIT; axis++) view->dims[axis] = dims[axis];
}

/* numpy's sized integers stand for long where that has their size, and its twin has another type number. The twin is
 * int on Windows, and long long elsewhere. */
static int sized_type(int type) {
  if (type == NPY_INT || type == NPY_UINT) return type == NPY_INT ? NPY_INT32 : NPY_UINT32;
  return type == NPY_LONGLONG ? NPY_INT64 : type == NPY_ULONGLONG ? NPY_UINT64 : type;
}

static bool view_array(PyArrayObject *array, ash_tensor *view) {
  if (!PyArray_ISCARRAY_RO(array)) return false;
  const int type = sized_type(PyArray_TYPE(array));
  view->data = PyArray_DATA(array);
  set_dims(view, PyArray_NDIM(array), (const int64_t *)PyArray_DIMS(array));
  for (view->dtype = 0; view->dtype < ASH_DTYPE_COUNT; view->dtype++)
    if (NUMPY_TYPES[view->dtype] == type) return true;
  return false;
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

bool view_number(PyObject *object, int32_t dtype, ash_tensor *view) {
  *view = (ash_tensor){.data = view->dims, .dtype = dtype}; /* rank 0 leaves the dims free to hold the value */
  int overflow = 0;
  if (dtype == ASH_I64 && PyLong_CheckExact(object)) view->dims[0] = PyLong_AsLongLongAndOverflow(object, &overflow);
  else if (dtype == ASH_F64 && PyFloat_CheckExact(object)) memcpy(view->dims, &(double){PyFloat_AsDouble(object)}, 8);
  else return false;
  return !overflow;
}

tensor_kind view_tensor(PyObject *object, ash_tensor *view) {
  PyObject *type = (PyObject *)Py_TYPE(object);
  if (PyArray_CheckExact(object) && view_array((PyArrayObject *)object, view)) return NUMPY_ARRAY;
  if ((type == tensor_type || type == parameter_type) && view_torch(object, view)) return TORCH_TENSOR;
  PyErr_Clear();
  return NOT_VIEWABLE;
}

static void release_capsule(PyObject *capsule) { ash_block_release(PyCapsule_GetPointer(capsule, NULL)); }

static PyObject *adopt_as_array(const ash_tensor *tensor) {
  PyObject *owner = PyCapsule_New(tensor->data, NULL, release_capsule);
  if (!owner) {
    ash_block_release(tensor->data);
    return NULL;
  }
  const npy_intp *dims = (const npy_intp *)tensor->dims;
  PyObject *array = PyArray_SimpleNewFromData(tensor->rank, dims, NUMPY_TYPES[tensor->dtype], tensor->data);
  if (!array) Py_DECREF(owner);
  else if (PyArray_SetBaseObject((PyArrayObject *)array, owner)) Py_CLEAR(array);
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
