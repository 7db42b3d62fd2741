#include "binding.h"
#include "checksum.h"
#include "cpu.h"

PyObject *image_type, *session_type;

PyObject *raise_status(ash_status status, const ash_error *error) {
  PyObject *errors = PyImport_ImportModule("anyshape._errors");
  PyObject *kind =
      errors ? PyObject_GetAttrString(errors, status == ASH_BAD_FILE ? "ArtifactError" : "InputError") : NULL;
  if (kind) PyErr_Format(kind, "%s", error->message);
  Py_XDECREF(kind);
  Py_XDECREF(errors);
  return NULL;
}

void free_instance(PyObject *self) {
  PyTypeObject *type = Py_TYPE(self);
  ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
  Py_DECREF((PyObject *)type);
}

static PyObject *checksum(PyObject *Py_UNUSED(module), PyObject *buffer) {
  Py_buffer view;
  if (PyObject_GetBuffer(buffer, &view, PyBUF_SIMPLE)) return NULL;
  PyThreadState *thread = PyEval_SaveThread();
  uint64_t sum = ash_checksum(view.buf, (size_t)view.len);
  PyEval_RestoreThread(thread);
  PyBuffer_Release(&view);
  return PyLong_FromUnsignedLongLong(sum);
}

static PyObject *runnable_targets(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  PyObject *names = PyList_New(0);
  const ash_targets runnable = ash_runnable_targets();
  for (const char *const *target = runnable.names; names && *target; target++) {
    PyObject *name = PyUnicode_FromString(*target);
    if (!name || PyList_Append(names, name)) Py_CLEAR(names);
    Py_XDECREF(name);
  }
  return names;
}

static PyObject *usable_cores(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  return PyLong_FromLong(ash_os_usable_cores());
}

static PyMethodDef functions[] = {
    {"checksum", checksum, METH_O, NULL},
    {"runnable_targets", runnable_targets, METH_NOARGS, NULL},
    {"usable_cores", usable_cores, METH_NOARGS, NULL},
    {"open_image", open_image, METH_O, NULL},
    {"wrap_image", wrap_image, METH_O, NULL},
    {"select_entry", select_entry, METH_VARARGS, NULL},
    {"run_together", run_together, METH_VARARGS, NULL},
    {"use_torch", use_torch, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "anyshape._native", .m_size = -1,
                                 .m_methods = functions};

/* The reference that this returns is never given up. */
static PyObject *add_type(PyObject *module, PyType_Spec *spec) {
  PyObject *type = PyType_FromSpec(spec);
  return type && !PyModule_AddType(module, (PyTypeObject *)type) ? type : NULL;
}

PyMODINIT_FUNC PyInit__native(void) {
  PyObject *module = prepare_tensors() || prepare_sessions() ? NULL : PyModule_Create(&definition);
  bool ready = module && (image_type = add_type(module, &image_spec)) &&
               (session_type = add_type(module, &session_spec)) && add_type(module, &caller_spec);
  if (!ready) Py_CLEAR(module);
  return module;
}
