/* Caller: the base of anyshape.Model. It takes the usual call to the session without running any Python code. */
#include "binding.h"

typedef struct caller_object {
  PyObject_HEAD
  PyObject *session; /* NULL until _connect */
  Py_ssize_t flat_count;
} caller_object;

static PyObject *call(caller_object *self, PyObject *arguments, PyObject *keywords) {
  if (self->session && (!keywords || !PyDict_Size(keywords)) && PyTuple_Size(arguments) == self->flat_count)
    return run_session(self->session, arguments, NULL);
  return PyObject_CallMethod((PyObject *)self, "_call", "OO", arguments, keywords ? keywords : Py_None);
}

/* _connect(session, flat_count): from now on, that many positional arguments go straight to the session. Where threads
 * race to connect, each gets back the session of the first. */
static PyObject *connect_session(caller_object *self, PyObject *arguments) {
  PyObject *session;
  if (!PyArg_ParseTuple(arguments, "O!n", session_type, &session, &self->flat_count)) return NULL;
  if (!self->session) self->session = Py_NewRef(session);
  return Py_NewRef(self->session);
}

static void free_caller(caller_object *self) {
  Py_XDECREF(self->session);
  free_instance((PyObject *)self);
}

static PyMethodDef methods[] = {{"_connect", (PyCFunction)connect_session, METH_VARARGS, NULL}, {0}};

PyType_Spec caller_spec = {
    .name = "anyshape._native.Caller",
    .basicsize = sizeof(caller_object),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .slots = (PyType_Slot[]){{Py_tp_call, call}, {Py_tp_dealloc, free_caller}, {Py_tp_methods, methods}, {0}},
};
