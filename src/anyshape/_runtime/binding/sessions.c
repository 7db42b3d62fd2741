/* Session: runs a model on flat arguments, without the GIL. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "binding.h"
#include "error.h"
#include "state.h"

/* What one call at a time runs on. A model without state gets another lane whenever callers overlap. */
typedef struct lane {
  struct lane *next;
  ash_session *session;
  bool taken;
  pooled_arena *arena;   /* of its last call, and so perhaps still in the cache */
  PyObject *hosts;       /* borrowed from the Session */
  PyThreadState *thread; /* of the caller, while it has let go of the GIL */
  ash_tensor inputs[];
} lane;

typedef struct session_object {
  PyObject_HEAD
  PyObject *image, *adapt, *hosts, *assemblers;
  bool as_torch; /* whatever the arguments are */
  ash_model *model;
  int32_t threads;
  int64_t memory_limit;
  lane *lanes; /* the first holds the state and the random stream */
  bool seeded;
  uint64_t generation; /* in which the stream was started, unless it is `seeded` */
} session_object;

/* Counts the forks that lead to this process. */
static uint64_t generation;

static void count_fork(void) { generation++; }

__attribute__((constructor)) static void notice_forks(void) { pthread_atfork(NULL, NULL, count_fork); }

static bool start_stream_at_random(session_object *self) {
  uint64_t seed;
  if (syscall(SYS_getrandom, &seed, sizeof seed, 0) != sizeof seed) return PyErr_SetFromErrno(PyExc_OSError);
  self->lanes->session->stream->position = seed;
  self->generation = generation;
  return true;
}

/* An exception raised in a hook stays on the caller's thread until the call has unwound. */
static bool interrupted(void *user) {
  lane *self = user;
  if (syscall(SYS_gettid) != getpid()) return false; /* Python handles signals on its main thread only */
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

static lane *new_lane(session_object *self) {
  lane *added = calloc(1, sizeof *added + (size_t)self->model->interface.input_count * sizeof(ash_tensor));
  if (!added) return (lane *)PyErr_NoMemory();
  ash_error error;
  ash_status status = ash_session_create(self->model, self->threads, &added->session, &error);
  if (status) {
    free(added);
    return (lane *)raise_status(status, &error);
  }
  added->hosts = self->hosts;
  added->session->hooks = (ash_hooks){added, interrupted, host};
  ash_set_memory_limit(added->session, self->memory_limit);
  if (self->lanes) added->session->stream = self->lanes->session->stream;
  self->threads = added->session->call.threads;
  return added;
}

static bool state_is_free(session_object *self) {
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
  if (!*place) *place = new_lane(self);
  if (*place) (*place)->taken = true;
  return *place;
}

/* Views each argument, after `adapt(index, argument)` has converted any that needs it. `copies` keeps those alive.
 * Returns the kind that results should have. */
static tensor_kind view_arguments(session_object *self, lane *on, PyObject *arguments, PyObject **copies) {
  const ash_interface *interface = &self->model->interface;
  tensor_kind results = self->as_torch ? TORCH_TENSOR : NUMPY_ARRAY;
  for (int32_t index = 0; index < interface->input_count; index++) {
    PyObject *argument = PyTuple_GetItem(arguments, index);
    if (!argument) return NOT_VIEWABLE;
    ash_tensor *view = &on->inputs[index];
    tensor_kind kind = view_tensor(argument, view);
    if (!kind && view_number(argument, interface->inputs[index].dtype, view)) continue;
    if (!kind || view->dtype != interface->inputs[index].dtype) {
      if (!*copies && !(*copies = PyList_New(0))) return NOT_VIEWABLE;
      PyObject *copy = PyObject_CallFunction(self->adapt, "iO", index, argument);
      bool kept = copy && PyList_Append(*copies, copy) == 0;
      Py_XDECREF(copy);
      if (!kept) return NOT_VIEWABLE;
      if (!(kind = view_tensor(copy, view))) {
        ash_error error;
        raise_status(
            ash_refuse(&error, ASH_BAD_INPUT, "input '%s': cannot read its data", interface->inputs[index].name),
            &error);
        return NOT_VIEWABLE;
      }
    }
    if (kind == TORCH_TENSOR) results = kind;
  }
  return results;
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

PyObject *run_session(PyObject *object, PyObject *arguments, double *costs) {
  session_object *self = (session_object *)object;
  const ash_interface *interface = &self->model->interface;
  PyObject *copies = NULL, *results = NULL;
  lane *on = take_lane(self);
  tensor_kind kind = on ? view_arguments(self, on, arguments, &copies) : NOT_VIEWABLE;
  arena_pool *arenas = &((image_object *)self->image)->arenas;
  if (kind && (on->arena = lend_arena(arenas, on->arena, on->session))) {
    ash_error error;
    on->session->profile = (ash_step_cost *)costs;
    on->thread = PyEval_SaveThread();
    ash_status status = ash_run(on->session, on->inputs, interface->input_count, &error);
    PyEval_RestoreThread(on->thread);
    return_arena(arenas, on->arena, on->session);
    if (costs) costs[3 * interface->step_count] = (double)on->session->last_used;
    if (!PyErr_Occurred()) results = status ? raise_status(status, &error) : assemble(self, on->session, kind);
  }
  if (on) on->taken = false;
  Py_XDECREF(copies);
  return results;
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
  self->seeded = seed != Py_None;
  if (!self->seeded && !start_stream_at_random(self)) return NULL;
  Py_RETURN_NONE;
}

static const ash_state_info *find_state(session_object *self, int index) {
  if (index >= 0 && index < self->model->interface.state_count)
    return state_is_free(self) ? &self->model->interface.states[index] : NULL;
  PyErr_SetString(PyExc_IndexError, "no such state");
  return NULL;
}

static PyObject *read_state(session_object *self, PyObject *arguments) {
  int index;
  const ash_state_info *info = PyArg_ParseTuple(arguments, "i", &index) ? find_state(self, index) : NULL;
  if (!info) return NULL;
  const ash_state *state = &self->lanes->session->call.states[index];
  PyObject *data = PyBytes_FromStringAndSize(NULL, ash_state_bytes(info, state->length));
  if (data) ash_state_read(state, info, (uint8_t *)PyBytes_AsString(data));
  return Py_BuildValue("LN", (long long)state->length, data);
}

static PyObject *write_state(session_object *self, PyObject *arguments) {
  int index;
  long long length;
  PyObject *data;
  const ash_state_info *info =
      PyArg_ParseTuple(arguments, "iLS", &index, &length, &data) ? find_state(self, index) : NULL;
  if (!info) return NULL;
  if (ash_state_bytes(info, length) != PyBytes_Size(data))
    return PyErr_Format(PyExc_ValueError, "the state's size is wrong");
  if (!ash_state_write(&self->lanes->session->call.states[index], info, length, (uint8_t *)PyBytes_AsString(data)))
    return PyErr_NoMemory();
  Py_RETURN_NONE;
}

/* Session(image, threads, memory_limit, adapt, hosts, assemblers, as_torch). No callable may lead back to it. */
static PyObject *new_session(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
  PyObject *image, *adapt, *hosts, *assemblers;
  int threads, as_torch;
  long long limit;
  if (!PyArg_ParseTuple(arguments, "O!iLOOOp", image_type, &image, &threads, &limit, &adapt, &hosts, &assemblers,
                        &as_torch))
    return NULL;
  session_object *self = (session_object *)PyType_GenericAlloc(type, 0);
  if (!self) return NULL;
  self->image = Py_NewRef(image);
  self->adapt = Py_NewRef(adapt);
  self->hosts = Py_NewRef(hosts);
  self->assemblers = Py_NewRef(assemblers);
  self->as_torch = as_torch;
  self->threads = threads;
  self->memory_limit = limit;
  if ((self->model = model_of((image_object *)image)) && (self->lanes = new_lane(self))) return (PyObject *)self;
  Py_DECREF((PyObject *)self);
  return NULL;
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
    {"read_state", (PyCFunction)read_state, METH_VARARGS, NULL},
    {"write_state", (PyCFunction)write_state, METH_VARARGS, NULL},
    {0},
};

PyType_Spec session_spec = {
    .name = "anyshape._native.Session",
    .basicsize = sizeof(session_object),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = (PyType_Slot[]){{Py_tp_new, new_session}, {Py_tp_dealloc, free_session}, {Py_tp_methods, methods}, {0}},
};
