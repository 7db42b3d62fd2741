/* Image: the checked bytes of an .ash file, as a read-only buffer. */
#include "binding.h"

static image_object *new_image(void) { return (image_object *)PyType_GenericAlloc((PyTypeObject *)image_type, 0); }

static PyObject *image_unless_failed(image_object *self, ash_status status, const ash_error *error) {
  if (!status) return (PyObject *)self;
  Py_DECREF((PyObject *)self);
  return raise_status(ASH_BAD_FILE, error);
}

PyObject *open_image(PyObject *Py_UNUSED(module), PyObject *path) {
  PyObject *encoded;
  if (!PyUnicode_FSConverter(path, &encoded)) return NULL;
  const char *text = PyBytes_AsString(encoded);
  image_object *self = new_image();
  ash_error error;
  ash_status status = ASH_OK;
  if (self) {
    PyThreadState *thread = PyEval_SaveThread();
    status = ash_image_open(&self->image, text, &error);
    PyEval_RestoreThread(thread);
  }
  Py_DECREF(encoded);
  return image_unless_failed(self, status, &error);
}

PyObject *wrap_image(PyObject *Py_UNUSED(module), PyObject *buffer) {
  image_object *self = new_image();
  if (!self || PyObject_GetBuffer(buffer, &self->source, PyBUF_SIMPLE)) {
    Py_XDECREF((PyObject *)self);
    return NULL;
  }
  ash_error error;
  PyThreadState *thread = PyEval_SaveThread();
  ash_status status = ash_image_wrap(&self->image, self->source.buf, (size_t)self->source.len, &error);
  PyEval_RestoreThread(thread);
  if (self->image.storage != ASH_BORROWED) PyBuffer_Release(&self->source); /* it was copied */
  return image_unless_failed(self, status, &error);
}

/* select_entry(image, entry): the same bytes, which need no second check, for another entry point. */
PyObject *select_entry(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *whole;
  int entry;
  image_object *self = PyArg_ParseTuple(arguments, "O!i", image_type, &whole, &entry) ? new_image() : NULL;
  if (!self || PyObject_GetBuffer(whole, &self->source, PyBUF_SIMPLE)) {
    Py_XDECREF((PyObject *)self);
    return NULL;
  }
  self->image = ((image_object *)whole)->image;
  self->image.storage = ASH_BORROWED;
  self->entry = entry;
  return (PyObject *)self;
}

ash_model *model_of(image_object *self) {
  ash_error error;
  ash_image borrowed = self->image;
  borrowed.storage = ASH_BORROWED;
  if (!self->model && ash_model_from_image(&borrowed, self->entry, &self->model, &error))
    raise_status(ASH_BAD_FILE, &error);
  return self->model;
}

static int get_buffer(image_object *self, Py_buffer *view, int flags) {
  return PyBuffer_FillInfo(view, (PyObject *)self, (void *)self->image.bytes, (Py_ssize_t)self->image.size, 1, flags);
}

static void free_image(image_object *self) {
  free_arenas(&self->arenas);
  ash_model_free(self->model);
  ash_image_close(&self->image);
  PyBuffer_Release(&self->source);
  free_instance((PyObject *)self);
}

PyType_Spec image_spec = {
    .name = "anyshape._native.Image",
    .basicsize = sizeof(image_object),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_bf_getbuffer, get_buffer}, {Py_tp_dealloc, free_image}, {0}},
};
