/* run_together: makes a call of each of several Sessions at once, without the GIL. */
#include <stdlib.h>

#include "binding.h"

/* An anyshape.Error is the outcome of its own call alone. Any other exception stays raised, and gives NULL. */
static PyObject *take_error(PyObject *error_type) {
  if (!PyErr_ExceptionMatches(error_type)) return NULL;
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return error;
}

typedef struct batch {
  PyObject *outcomes, *error_type;
  int32_t count; /* of the calls that have been prepared */
  prepared_call *calls;
  ash_request *requests;
  Py_ssize_t *places; /* in `outcomes` */
} batch;

static bool can_join(PyObject *session, const session_object *first) {
  const session_object *other = (session_object *)session;
  if (Py_IS_TYPE(session, (PyTypeObject *)session_type) && other->model == first->model &&
      other->threads == first->threads && ash_runs_together(other->model))
    return true;
  PyErr_SetString(PyExc_ValueError, "these sessions cannot run together");
  return false;
}

static bool prepare_all(batch *self, PyObject *sessions, PyObject *arguments) {
  for (Py_ssize_t place = 0; place < PyTuple_Size(sessions); place++) {
    PyObject *session = PyTuple_GetItem(sessions, place), *flat = PyTuple_GetItem(arguments, place);
    if (!flat || !can_join(session, (session_object *)PyTuple_GetItem(sessions, 0))) return false;
    prepared_call *call = &self->calls[self->count];
    if (prepare_call(call, (session_object *)session, flat)) {
      ash_session *native = call->on->session;
      self->requests[self->count] = (ash_request){native, call->on->inputs, native->model->interface.passed_count};
      self->places[self->count++] = place;
    } else {
      PyObject *error = take_error(self->error_type);
      if (!error || PyList_SetItem(self->outcomes, place, error)) return false;
    }
  }
  return true;
}

static void run_all(batch *self) {
  arena_pool *arenas = &((image_object *)self->calls->owner->image)->arenas;
  ash_session lead;
  lane caller = {.session = &lead};
  ash_prepare_lead(&lead, self->requests->session);
  lead.hooks = (ash_hooks){&caller, is_interrupted};
  pooled_arena *arena = lend_arena(arenas, NULL, &lead);
  if (!arena) return;
  caller.thread = PyEval_SaveThread();
  ash_run_together(&lead, self->requests, self->count);
  PyEval_RestoreThread(caller.thread);
  return_arena(arenas, arena, &lead);
}

static void finish_all(batch *self) {
  for (int32_t index = 0; index < self->count; index++) {
    const ash_request *request = &self->requests[index];
    const bool is_abandoned = PyErr_Occurred();
    PyObject *outcome = finish_call(&self->calls[index], request->status, &request->error);
    if (!outcome && !is_abandoned) outcome = take_error(self->error_type);
    if (outcome) PyList_SetItem(self->outcomes, self->places[index], outcome);
  }
}

/* run_together(sessions, arguments, error_type) gives a list with the result or the error of each call. */
PyObject *run_together(PyObject *Py_UNUSED(module), PyObject *parameters) {
  PyObject *sessions, *arguments;
  batch self = {0};
  if (!PyArg_ParseTuple(parameters, "O!O!O", &PyTuple_Type, &sessions, &PyTuple_Type, &arguments, &self.error_type))
    return NULL;
  const size_t count = (size_t)PyTuple_Size(sessions);
  if (!(self.outcomes = PyList_New((Py_ssize_t)count))) return NULL;
  self.calls = calloc(count + 1, sizeof *self.calls);
  self.requests = calloc(count + 1, sizeof *self.requests);
  self.places = calloc(count + 1, sizeof *self.places);
  if (!self.calls || !self.requests || !self.places) PyErr_NoMemory();
  else if (prepare_all(&self, sessions, arguments) && self.count) run_all(&self);
  finish_all(&self);
  free(self.places);
  free(self.requests);
  free(self.calls);
  if (PyErr_Occurred()) Py_CLEAR(self.outcomes);
  return self.outcomes;
}
