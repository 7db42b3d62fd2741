/* The Python extension anyshape._native. It keeps to the stable ABI, and needs no torch to build or load. */
#ifndef ASH_BINDING_H
#define ASH_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "session.h"

/* module.c */

/* Raises the anyshape error that stands for `status`, and returns NULL. */
PyObject *raise_status(ash_status status, const ash_error *error);
void free_instance(PyObject *self);

/* arenas.c */

typedef struct pooled_arena pooled_arena;

/* A zeroed pool is empty and ready. */
typedef struct arena_pool {
  pooled_arena *first;
  int64_t count, calls_since_sweep;
} arena_pool;

/* Gives the session an arena for one call: `preferred` if that is free. NULL, with an exception, on failure. */
pooled_arena *lend_arena(arena_pool *pool, pooled_arena *preferred, ash_session *session);
void return_arena(arena_pool *pool, pooled_arena *lent, ash_session *session);
void free_arenas(arena_pool *pool);

/* images.c */

typedef struct image_object {
  PyObject_HEAD
  ash_image image;
  Py_buffer source; /* what `image` lies in, if it was made from memory */
  int32_t entry;    /* the entry point that its sessions run */
  ash_model *model; /* loaded for the first session */
  arena_pool arenas;
} image_object;

extern PyType_Spec image_spec;
extern PyObject *image_type;

PyObject *open_image(PyObject *module, PyObject *path);
PyObject *wrap_image(PyObject *module, PyObject *buffer);
PyObject *select_entry(PyObject *module, PyObject *arguments);
/* NULL, with an exception, if the image does not run here. */
ash_model *model_of(image_object *image);

/* tensors.c */

typedef enum tensor_kind { NOT_VIEWABLE, NUMPY_ARRAY, TORCH_TENSOR } tensor_kind;

int prepare_tensors(void);
PyObject *use_torch(PyObject *module, PyObject *arguments);
/* Describes a dense array or tensor that can be used as it lies. The view is good while the object lives. */
tensor_kind view_tensor(PyObject *object, ash_tensor *view);
/* Describes a Python int as an i64, or a float as an f64, if that is the `dtype` wanted. */
bool view_number(PyObject *object, int32_t dtype, ash_tensor *view);
/* An array or tensor that owns `tensor->data`, which is a block. The block is released if this fails. */
PyObject *adopt_tensor(const ash_tensor *tensor, tensor_kind kind);

/* arguments.c */

/* Views each of the flat arguments, after `adapt(index, argument, *positions)` has converted any that needs it.
 * `copies` starts as NULL, and may become a list that keeps what the views need alive. Returns TORCH_TENSOR if any
 * is one, and NOT_VIEWABLE, with an exception, on failure. */
tensor_kind view_arguments(const ash_interface *interface, PyObject *adapt, PyObject *arguments, ash_tensor *views,
                           PyObject **copies);

/* hosts.c */

/* Runs host function `index` through `hosts(index, arrays)`. Returns false, with an exception, if that fails. */
bool call_host(PyObject *hosts, ash_call *call, int32_t index, const ash_value *arguments, int32_t argument_count,
               ash_value *results, int32_t result_count);

/* sessions.c */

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
  uint64_t seed;
  uint64_t generation; /* in which the stream was started, unless it is `seeded` */
} session_object;

/* A call that has its lane, its inputs and its arena. */
typedef struct prepared_call {
  session_object *owner;
  lane *on;
  PyObject *copies; /* NULL, or a list of the arguments that had to be converted */
  tensor_kind kind; /* of the results */
} prepared_call;

extern PyType_Spec session_spec;
extern PyObject *session_type;

int prepare_sessions(void);

/* Runs a Session on a tuple of flat arguments, and gives what the model returns. `costs` is NULL unless profiling. */
PyObject *run_session(PyObject *session, PyObject *arguments, double *costs);

/* False, with an exception, on failure. Otherwise finish_call must follow, which gives what the model returns, or
 * NULL if the call has failed or an exception is raised already. */
bool prepare_call(prepared_call *call, session_object *owner, PyObject *arguments);
PyObject *finish_call(prepared_call *call, ash_status status, const ash_error *error);

/* The `interrupted` of ash_hooks, for a lane. */
bool is_interrupted(void *user);
/* False, with an exception, while a call uses the state. */
bool state_is_free(session_object *self);
/* A Session of the same model with the same options, and a fresh state. */
session_object *session_like(session_object *other);

/* states.c */

PyObject *read_states(session_object *self, PyObject *nothing);
PyObject *write_states(session_object *self, PyObject *arguments);
PyObject *fork_session(session_object *self, PyObject *nothing);
PyObject *truncate_states(session_object *self, PyObject *length);
PyObject *state_length(session_object *self, PyObject *nothing);

/* together.c */

PyObject *run_together(PyObject *module, PyObject *parameters);

/* callers.c */

extern PyType_Spec caller_spec;

#endif
