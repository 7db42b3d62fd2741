/* What src/engine.js calls, besides the functions of anyshape.h. */
#include <stddef.h>

#include "error.h"
#include "imports.h"
#include "os_wasm.h"
#include "session.h"

_Static_assert(offsetof(ash_tensor, dtype) == 4 && offsetof(ash_tensor, rank) == 8 && offsetof(ash_tensor, dims) == 16 &&
                   sizeof(ash_tensor) == 112,
               "src/heap.js has the layout of ash_tensor");
_Static_assert(offsetof(ash_tensor_info, dtype) == 4 && offsetof(ash_tensor_info, rank) == 8 &&
                   offsetof(ash_tensor_info, mutated) == 12 && offsetof(ash_tensor_info, dims) == 24 &&
                   offsetof(ash_tensor_info, dim_texts) == 120 && offsetof(ash_tensor_info, list_depth) == 168,
               "src/heap.js has the layout of ash_tensor_info");

#define EXPORT(name) __attribute__((export_name(#name)))

static ash_error error;

/* Of the last failure. */
EXPORT(ash_web_message) const char *ash_web_message(void) { return error.message; }

/* Each of the next three gives an address, or a negated status. */

/* Takes over `pages`, which are from ash_os_allocate_pages. `path` is only for messages, and may be NULL. */
EXPORT(ash_web_load) intptr_t ash_web_load(void *pages, size_t size, const char *path) {
  ash_model *model;
  ash_os_provide_file(pages, size);
  ash_status status = path ? ash_load(path, &model, &error) : ash_load_memory(pages, size, &model, &error);
  if (!status && model->interface.first_engine[0])
    status = ash_refuse(&error, ASH_BAD_FILE, "%s hands work to '%s', which only the Python package can run",
                        model->image.label, model->interface.first_engine);
  return status ? -(intptr_t)status : (intptr_t)model;
}

EXPORT(ash_web_create_session) intptr_t ash_web_create_session(ash_model *model, int32_t threads) {
  ash_session *session;
  ash_status status = ash_session_create(model, threads, &session, &error);
  return status ? -(intptr_t)status : (intptr_t)session;
}

EXPORT(ash_web_add_helper) intptr_t ash_web_add_helper(void) {
  ash_helper *helper = ash_os_add_helper();
  return helper ? (intptr_t)helper : -(intptr_t)ash_refuse(&error, ASH_OUT_OF_MEMORY, "cannot allocate a stack");
}

static bool is_cancelled(void *unused) { return ash_host_is_cancelled(); }

/* Watching for a cancellation reads the clock before each task, so it is done only where one can come. */
EXPORT(ash_web_run)
ash_status ash_web_run(ash_session *session, const ash_tensor *inputs, int32_t count, bool is_cancellable) {
  session->hooks.interrupted = is_cancellable ? is_cancelled : NULL;
  ash_status status = ash_run(session, inputs, count, &error);
  /* A list that there was no memory to describe must not pass for a result that the call does not have. */
  for (int32_t index = 0; !status && index < session->model->interface.returned_count; index++)
    if (session->slots[index].last.tensor.data && !ash_result(session, index))
      status = ash_refuse(&error, ASH_OUT_OF_MEMORY, "result '%s': cannot allocate its list",
                          ash_describe_result(session->model, index)->name);
  return status;
}
