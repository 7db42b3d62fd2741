/* The methods of Session that read and replace its state. */
#include <stdlib.h>
#include <string.h>

#include "binding.h"
#include "state.h"

static ash_session *holder(session_object *self) { return state_is_free(self) ? self->lanes->session : NULL; }

static Py_ssize_t size_bytes(const ash_session *session) {
  return session->model->interface.size_count * (Py_ssize_t)sizeof(int64_t);
}

static PyObject *read_state(const ash_session *session, int32_t index) {
  const int64_t length = session->call.states[index].length;
  const int64_t bytes = ash_state_bytes(&session->model->interface.states[index], ash_settled_sizes(session), length);
  PyObject *data = PyBytes_FromStringAndSize(NULL, bytes);
  if (data) ash_state_read(session, index, (uint8_t *)PyBytes_AsString(data));
  return Py_BuildValue("LN", (long long)length, data);
}

/* Gives the settled sizes as bytes or None, and a list of each state's length and dense form. */
PyObject *read_states(session_object *self, PyObject *Py_UNUSED(nothing)) {
  PyObject *states = PyList_New(self->model->interface.state_count);
  for (int32_t index = 0; states && index < self->model->interface.state_count; index++) {
    PyObject *state = holder(self) ? read_state(self->lanes->session, index) : NULL;
    if (!state || PyList_SetItem(states, index, state)) Py_CLEAR(states);
  }
  const ash_session *session = self->lanes->session;
  return Py_BuildValue("y#N", (const char *)ash_settled_sizes(session), size_bytes(session), states);
}

static bool view_states(const ash_interface *interface, const int64_t *sizes, PyObject *list, ash_state *views) {
  bool fits = PyList_Size(list) == interface->state_count;
  for (int32_t index = 0; fits && index < interface->state_count; index++) {
    long long length;
    PyObject *data;
    if (!PyArg_ParseTuple(PyList_GetItem(list, index), "LS", &length, &data)) return false;
    views[index] = (ash_state){PyBytes_AsString(data), length, length};
    fits = ash_state_bytes(&interface->states[index], sizes, length) == PyBytes_Size(data);
  }
  if (!fits) PyErr_SetString(PyExc_ValueError, "the states do not fit the model");
  return fits;
}

/* write_states(sizes, states) takes what read_states gives, and replaces all of the state or none. */
PyObject *write_states(session_object *self, PyObject *arguments) {
  const char *given;
  Py_ssize_t given_bytes;
  PyObject *list;
  if (!PyArg_ParseTuple(arguments, "z#O!", &given, &given_bytes, &PyList_Type, &list)) return NULL;
  ash_session *session = holder(self);
  if (!session) return NULL;
  if (given && given_bytes != size_bytes(session)) return PyErr_Format(PyExc_ValueError, "the sizes do not fit");
  const ash_interface *interface = &self->model->interface;
  ash_state *views = calloc((size_t)interface->state_count + 1, sizeof *views);
  int64_t *aligned = malloc((size_t)size_bytes(session) + 1);
  const int64_t *sizes = given && aligned ? memcpy(aligned, given, (size_t)given_bytes) : NULL;
  if (!views || !aligned || (view_states(interface, sizes, list, views) && !ash_states_assign(session, sizes, views)))
    PyErr_NoMemory();
  free(aligned);
  free(views);
  return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

PyObject *fork_session(session_object *self, PyObject *Py_UNUSED(nothing)) {
  session_object *fork = session_like(self);
  const ash_session *source = fork ? holder(self) : NULL;
  if (source && ash_states_assign(fork->lanes->session, ash_settled_sizes(source), source->call.states))
    return (PyObject *)fork;
  Py_XDECREF((PyObject *)fork);
  return source ? PyErr_NoMemory() : NULL;
}

/* truncate(length) cuts every state that is longer. */
PyObject *truncate_states(session_object *self, PyObject *number) {
  const long long length = PyLong_AsLongLong(number);
  ash_session *session = PyErr_Occurred() ? NULL : holder(self);
  if (!session) return NULL;
  for (int32_t index = 0; length >= 0 && index < self->model->interface.state_count; index++)
    if (session->call.states[index].length > length) session->call.states[index].length = length;
  return Py_NewRef(Py_None);
}

/* The entries that the first state holds. */
PyObject *state_length(session_object *self, PyObject *Py_UNUSED(nothing)) {
  return holder(self) ? PyLong_FromLongLong(self->lanes->session->call.states[0].length) : NULL;
}
