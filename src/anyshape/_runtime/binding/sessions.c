/* Session: runs a model on flat arguments, without the GIL. */
#include "binding.h"

#include <errno.h>
#include <stdlib.h>

#include "error.h"

/* Counts the forks that lead to this process. */
static uint64_t generation;

/* The only thread on which Python handles signals. */
static _Atomic uintptr_t main_thread;

static int note_main_thread(void *Py_UNUSED(nothing)) {
  main_thread = ash_os_thread_id();
  return 0;
}

static void note_fork(void) {
  generation++;
  note_main_thread(NULL);
}

/* Python makes a pending call on its main thread, whichever thread imports this module. */
int prepare_sessions(void) {
  ash_os_at_fork(NULL, NULL, note_fork);
  if (!Py_AddPendingCall(note_main_thread, NULL)) return 0;
  PyErr_SetString(PyExc_ImportError, "Python's queue of pending calls is full");
  return -1;
}

static bool start_stream_at_random(session_object *self) {
  uint64_t seed;
  if ((errno = ash_os_random(&seed))) return PyErr_SetFromErrno(PyExc_OSError);
  self->lanes->session->stream->position = seed;
  self->generation = generation;
  return true;
}

/* An exception raised in a hook stays on the caller's thread until the call has unwound. */
bool is_interrupted(void *user) {
  lane *self = user;
  if (ash_os_thread_id() != main_thread) return false;
  PyEval_RestoreThread(self->thread);
  bool raised = PyErr_Occurred() || PyErr_CheckSignals();
  self->thread = PyEval_SaveThread();
  return raised;
}

static int32_t host(void *user, ash_call *call, int32_t index, const ash_value *arguments, int32_t argument_count,
                    ash_value *results, int32_t result_count) {
  lane *self = user;
  PyEval_RestoreThread(self->thread);
  bool good =
      !PyErr_Occurred() && call_host(self->hosts, call, index, arguments, argument_count, results, result_count);
  self->thread = PyEval_SaveThread();
  return good ? call->status : ash_fail_call(self->session, ASH_CANCELLED, "a host function failed");
}

/* `like` is NULL, or a session with the same threads. */
static lane *new_lane(session_object *self, const ash_session *like) {
  lane *added = calloc(1, sizeof *added + (size_t)self->model->interface.passed_count * sizeof(ash_tensor));
  if (!added) return (lane *)PyErr_NoMemory();
  ash_error error;
  ash_status status = like ? ash_session_create_like(like, &added->session, &error)
                           : ash_session_create(self->model, self->threads, &added->session, &error);
  if (status) {
    free(added);
    return (lane *)raise_status(status, &error);
  }
  added->hosts = self->hosts;
  added->session->hooks = (ash_hooks){added, is_interrupted, host};
  added->session->leaves_lists_packed = true;
  ash_set_memory_limit(added->session, self->memory_limit);
  if (self->lanes) added->session->stream = self->lanes->session->stream;
  self->threads = added->session->call.threads;
  return added;
}

bool state_is_free(session_object *self) {
  if (!self->lanes->taken || !self->model->interface.state_count) return true;
  ash_error error = {"the model's state is in use by another call; give each caller its own model.session()"};
  return raise_status(ASH_BAD_INPUT, &error);
}

static lane *take_lane(session_object *self) {
  if (!state_is_free(self)) return NULL;
  /* Otherwise every child of one process would draw the same numbers. */
  if (!self->seeded && self->generation != generation && !start_stream_at_random(self)) return NULL;
  lane **place = &self->lanes;
  while (*place && (*place)->taken) place = &(*place)->next;
  if (!*place) *place = new_lane(self, self->lanes->session);
  if (*place) (*place)->taken = true;
  return *place;
}

/* Every result, with None for those that are unset. */
static PyObject *adopt_results(ash_session *session, tensor_kind kind) {
  int32_t count = session->model->interface.result_count;
  PyObject *results = PyTuple_New(count);
  for (int32_t index = 0; results && index < count; index++) {
    ash_held_result *held = &session->slots[index].last;
    PyObject *item = held->block ? adopt_tensor(&held->tensor, kind) : Py_NewRef(Py_None);
    held->tensor.data = held->block = NULL;
    if (!item || PyTuple_SetItem(results, index, item)) Py_CLEAR(results);
  }
  return results;
}

static PyObject *assemble(session_object *self, ash_session *session, tensor_kind kind) {
  PyObject *assembler = PyTuple_GetItem(self->assemblers, session->call.variant);
  PyObject *flat = assembler ? adopt_results(session, kind) : NULL;
  PyObject *results = flat ? PyObject_CallFunctionObjArgs(assembler, flat, NULL) : NULL;
  Py_XDECREF(flat);
  return results;
}

static arena_pool *arenas_of(session_object *self) { return &((image_object *)self->image)->arenas; }

static void release_call(prepared_call *call) {
  call->on->taken = false;
  Py_XDECREF(call->copies);
}

bool prepare_call(prepared_call *call, session_object *owner, PyObject *arguments) {
  lane *on = take_lane(owner);
  if (!on) return false;
  *call = (prepared_call){owner, on};
  call->kind = view_arguments(&owner->model->interface, owner->adapt, arguments, on->inputs, &call->copies);
  if (call->kind && owner->as_torch) call->kind = TORCH_TENSOR;
  on->session->profile = NULL;
  if (call->kind && (on->arena = lend_arena(arenas_of(owner), on->arena, on->session))) return true;
  release_call(call);
  return false;
}

PyObject *finish_call(prepared_call *call, ash_status status, const ash_error *error) {
  ash_session *session = call->on->session;
  return_arena(arenas_of(call->owner), call->on->arena, session);
  PyObject *results = NULL;
  if (!PyErr_Occurred()) results = status ? raise_status(status, error) : assemble(call->owner, session, call->kind);
  release_call(call);
  return results;
}

PyObject *run_session(PyObject *object, PyObject *arguments, double *costs) {
  prepared_call call;
  if (!prepare_call(&call, (session_object *)object, arguments)) return NULL;
  const ash_interface *interface = &call.owner->model->interface;
  lane *on = call.on;
  ash_error error;
  on->session->profile = (ash_step_cost *)costs;
  on->thread = PyEval_SaveThread();
  ash_status status = ash_run(on->session, on->inputs, interface->passed_count, &error);
  PyEval_RestoreThread(on->thread);
  if (costs) costs[3 * interface->step_count] = (double)on->session->last_used;
  return finish_call(&call, status, &error);
}

static PyObject *run(PyObject *self, PyObject *arguments) { return run_session(self, arguments, NULL); }

/* profile(costs, arguments): `costs` is a buffer of three doubles a step, and one for the bytes used. */
static PyObject *profile(session_object *self, PyObject *parameters) {
  PyObject *arguments;
  Py_buffer costs;
  if (!PyArg_ParseTuple(parameters, "w*O", &costs, &arguments)) return NULL;
  size_t size = (size_t)self->model->interface.step_count * sizeof(ash_step_cost) + sizeof(double);
  PyObject *results = (size_t)costs.len == size ? run_session((PyObject *)self, arguments, costs.buf)
                                                : PyErr_Format(PyExc_ValueError, "the costs' size is wrong");
  PyBuffer_Release(&costs);
  return results;
}

/* memory(sizes): `sizes` is a buffer with an int64 for each size. */
static PyObject *memory(session_object *self, PyObject *buffer) {
  Py_buffer sizes;
  if (PyObject_GetBuffer(buffer, &sizes, PyBUF_SIMPLE)) return NULL;
  int64_t bytes;
  ash_error error = {"memory takes one value for each size"};
  ash_status status = ASH_BAD_INPUT;
  if ((size_t)sizes.len == (size_t)self->model->interface.size_count * sizeof(int64_t))
    status = ash_memory(self->lanes->session, sizes.buf, &bytes, &error);
  PyBuffer_Release(&sizes);
  return status ? raise_status(status, &error) : PyLong_FromLongLong(bytes);
}

/* reset(seed): `seed` may be None. */
static PyObject *reset(session_object *self, PyObject *seed) {
  uint64_t value = seed == Py_None ? 0 : PyLong_AsUnsignedLongLongMask(seed);
  if (PyErr_Occurred() || !state_is_free(self)) return NULL;
  ash_reset(self->lanes->session, value);
  self->seed = value;
  self->seeded = seed != Py_None;
  if (!self->seeded && !start_stream_at_random(self)) return NULL;
  return Py_NewRef(Py_None);
}

static PyObject *runs_together(session_object *self, PyObject *Py_UNUSED(nothing)) {
  return PyBool_FromLong(ash_runs_together(self->model));
}

/* Takes the callables and options from `settings`, whose references are borrowed. */
static session_object *create_session(const session_object *settings, const ash_session *like) {
  session_object *self = (session_object *)PyType_GenericAlloc((PyTypeObject *)session_type, 0);
  if (!self) return NULL;
  self->image = Py_NewRef(settings->image);
  self->adapt = Py_NewRef(settings->adapt);
  self->hosts = Py_NewRef(settings->hosts);
  self->assemblers = Py_NewRef(settings->assemblers);
  self->as_torch = settings->as_torch;
  self->threads = settings->threads;
  self->memory_limit = settings->memory_limit;
  if ((self->model = model_of((image_object *)self->image)) && (self->lanes = new_lane(self, like))) return self;
  Py_DECREF((PyObject *)self);
  return NULL;
}

session_object *session_like(session_object *other) {
  session_object *self = create_session(other, other->lanes->session);
  if (self && (self->seeded = other->seeded)) self->lanes->session->stream->position = self->seed = other->seed;
  else if (self && !start_stream_at_random(self)) Py_CLEAR(self);
  return self;
}

/* Session(image, threads, memory_limit, adapt, hosts, assemblers, as_torch). No callable may lead back to it. */
static PyObject *new_session(PyTypeObject *Py_UNUSED(type), PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
  session_object given;
  int threads, as_torch;
  long long limit;
  if (!PyArg_ParseTuple(arguments, "O!iLOOOp", image_type, &given.image, &threads, &limit, &given.adapt, &given.hosts,
                        &given.assemblers, &as_torch))
    return NULL;
  given.as_torch = as_torch;
  given.threads = threads;
  given.memory_limit = limit;
  return (PyObject *)create_session(&given, NULL);
}

static void free_session(session_object *self) {
  for (lane *next; self->lanes; self->lanes = next) {
    next = self->lanes->next;
    /* Only after a fork can a lane be taken now. Its thread is gone, and left it in no state to be freed. */
    if (!self->lanes->taken) ash_session_free(self->lanes->session);
    free(self->lanes);
  }
  Py_DECREF(self->assemblers);
  Py_DECREF(self->hosts);
  Py_DECREF(self->adapt);
  Py_DECREF(self->image);
  free_instance((PyObject *)self);
}

static PyMethodDef methods[] = {
    {"run", run, METH_O, NULL},
    {"profile", (PyCFunction)profile, METH_VARARGS, NULL},
    {"memory", (PyCFunction)memory, METH_O, NULL},
    {"reset", (PyCFunction)reset, METH_O, NULL},
    {"runs_together", (PyCFunction)runs_together, METH_NOARGS, NULL},
    {"read_states", (PyCFunction)read_states, METH_NOARGS, NULL},
    {"write_states", (PyCFunction)write_states, METH_VARARGS, NULL},
    {"fork", (PyCFunction)fork_session, METH_NOARGS, NULL},
    {"truncate", (PyCFunction)truncate_states, METH_O, NULL},
    {"length", (PyCFunction)state_length, METH_NOARGS, NULL},
    {0},
};

PyType_Spec session_spec = {
    .name = "anyshape._native.Session",
    .basicsize = sizeof(session_object),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = (PyType_Slot[]){{Py_tp_new, new_session}, {Py_tp_dealloc, free_session}, {Py_tp_methods, methods}, {0}},
};
