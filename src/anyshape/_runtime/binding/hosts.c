/* Calls from generated code out to Python. Values are copied both ways, since Python may keep what it is given. */
#include <string.h>

#include "binding.h"
#include "blocks.h"
#include "error.h"
#include "tensor.h"

static PyObject *copy_out(const ash_value *value) {
  int64_t bytes = ash_tensor_bytes(value->dtype, value->rank, value->dims);
  ash_tensor copy = {.data = ash_block_take(bytes), .dtype = value->dtype, .rank = value->rank};
  if (!copy.data) return PyErr_NoMemory();
  memcpy(copy.dims, value->dims, (size_t)value->rank * sizeof *value->dims);
  if (bytes) memcpy(copy.data, value->data, (size_t)bytes);
  return adopt_tensor(&copy, NUMPY_ARRAY);
}

static bool copy_in(ash_call *call, PyObject *array, ash_value *result, ash_error *error) {
  ash_tensor view;
  if (!view_tensor(array, &view))
    return !ash_refuse(error, ASH_BAD_FILE, "a host function gave an array of an unknown type");
  if (view.dtype != result->dtype || view.rank != result->rank)
    return !ash_refuse(error, ASH_BAD_FILE, "a host function gave %s of rank %d, expected %s of rank %d",
                       ash_dtype_name(view.dtype), view.rank, ash_dtype_name(result->dtype), result->rank);
  for (int32_t axis = 0; axis < view.rank; axis++) {
    if (result->data && view.dims[axis] != result->dims[axis])
      return !ash_refuse(error, ASH_BAD_FILE, "a host function's result, dim %d: got %lld, expected %lld", axis,
                         (long long)view.dims[axis], (long long)result->dims[axis]);
    result->dims[axis] = view.dims[axis];
  }
  int64_t bytes = ash_tensor_bytes(view.dtype, view.rank, view.dims);
  if (!result->data) result->data = call->table->allocate(call, bytes);
  if (result->data && bytes) memcpy(result->data, view.data, (size_t)bytes);
  return true; /* if there was no memory, the call has recorded it */
}

bool call_host(PyObject *hosts, ash_call *call, int32_t index, const ash_value *arguments, int32_t argument_count,
               ash_value *results, int32_t result_count) {
  PyObject *given = PyList_New(argument_count);
  for (int32_t at = 0; given && at < argument_count; at++) {
    PyObject *array = copy_out(&arguments[at]);
    if (!array || PyList_SetItem(given, at, array)) Py_CLEAR(given);
  }
  PyObject *returned = given ? PyObject_CallFunction(hosts, "iO", index, given) : NULL;
  Py_XDECREF(given);
  if (!returned) return false;

  ash_error error;
  bool good = PyList_Size(returned) == result_count;
  if (!good)
    ash_refuse(&error, ASH_BAD_FILE, "a host function gave %zd results, expected %d", PyList_Size(returned),
               result_count);
  for (int32_t at = 0; good && at < result_count; at++)
    good = copy_in(call, PyList_GetItem(returned, at), &results[at], &error);
  Py_DECREF(returned);
  if (!good) raise_status(ASH_BAD_FILE, &error);
  return good;
}
