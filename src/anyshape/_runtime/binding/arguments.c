/* A call's flat arguments, as the tensors and lists that the runtime takes. */
#include "binding.h"
#include "error.h"

typedef struct viewer {
  PyObject *adapt, **copies;
  tensor_kind results;
  int32_t index;
  const ash_tensor_info *wanted;
  Py_ssize_t positions[ASH_MOST_LIST_DEPTH];
} viewer;

/* Takes over the reference, which may be NULL. */
static bool keep(viewer *self, PyObject *object) {
  bool kept = object && (*self->copies || (*self->copies = PyList_New(0))) && !PyList_Append(*self->copies, object);
  Py_XDECREF(object);
  return kept;
}

static PyObject *adapted(const viewer *self, PyObject *object) {
  static const char *const formats[ASH_MOST_LIST_DEPTH + 1] = {"iO", "iOn", "iOnn", "iOnnn", "iOnnnn"};
  const Py_ssize_t *at = self->positions;
  return PyObject_CallFunction(self->adapt, formats[self->wanted->list_depth], self->index, object, at[0], at[1], at[2],
                               at[3]);
}

static bool view_leaf(viewer *self, PyObject *object, ash_tensor *view) {
  tensor_kind kind = view_tensor(object, view);
  if (!kind && view_number(object, self->wanted->dtype, view)) return true;
  if (!kind || view->dtype != self->wanted->dtype) {
    PyObject *copy = adapted(self, object);
    if (!keep(self, copy)) return false;
    if (!(kind = view_tensor(copy, view))) {
      ash_error error;
      return raise_status(ash_refuse(&error, ASH_BAD_INPUT, "input '%s': cannot read its data", self->wanted->name),
                          &error);
    }
  }
  if (kind == TORCH_TENSOR) self->results = kind;
  return true;
}

/* The lists were made for this call, so nothing changes them while it runs. */
static bool view_node(viewer *self, PyObject *object, int32_t level, ash_tensor *view) {
  if (level == self->wanted->list_depth) return view_leaf(self, object, view);
  const Py_ssize_t length = PyList_Size(object);
  if (length < 0) return false;
  PyObject *storage = PyByteArray_FromStringAndSize(NULL, length * (Py_ssize_t)sizeof(ash_tensor));
  if (!keep(self, storage)) return false;
  *view = (ash_tensor){PyByteArray_AsString(storage), ASH_LIST, 1, {length}};
  for (Py_ssize_t at = 0; at < length; at++) {
    self->positions[level] = at;
    if (!view_node(self, PyList_GetItem(object, at), level + 1, (ash_tensor *)view->data + at)) return false;
  }
  return true;
}

tensor_kind view_arguments(const ash_interface *interface, PyObject *adapt, PyObject *arguments, ash_tensor *views,
                           PyObject **copies) {
  viewer self = {adapt, copies, NUMPY_ARRAY};
  for (; self.index < interface->passed_count; self.index++) {
    PyObject *argument = PyTuple_GetItem(arguments, self.index);
    self.wanted = &interface->passed[self.index].info;
    if (!argument || !view_node(&self, argument, 0, &views[self.index])) return NOT_VIEWABLE;
  }
  return self.results;
}
