/* Runs the .ash files that anyshape compiles. docs/deploy.md has a walk-through.
 *
 * No function aborts. Those that can fail return a status and, unless `error` is NULL, leave a message in it.
 * A model may be shared by any number of threads. A session serves one call at a time.
 * A call may take 104 KiB of stack. With less left, it borrows a stack on Linux, and is refused on Windows.
 */
#ifndef ANYSHAPE_H
#define ANYSHAPE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* On Windows only the DLL's own build marks anything, so that one header serves the static library too. */
#ifndef ASH_API
#ifdef _WIN32
#define ASH_API
#else
#define ASH_API __attribute__((visibility("default")))
#endif
#endif

typedef enum ash_status {
  ASH_OK = 0,
  ASH_BAD_INPUT = 1,     /* the model refuses these arguments */
  ASH_BAD_FILE = 2,      /* unreadable, damaged, from a newer format, or unable to run here */
  ASH_OUT_OF_MEMORY = 3, /* over the session's limit or buffers or the thread's stack, or refused by the system */
  ASH_CANCELLED = 4
} ash_status;

typedef enum ash_dtype {
  ASH_BOOL, /* one byte: 0 or 1 in a result, while in an input any but 0 is true */
  ASH_I8,
  ASH_I16,
  ASH_I32,
  ASH_I64,
  ASH_U8,
  ASH_U16,
  ASH_U32,
  ASH_U64,
  ASH_F32,
  ASH_F64,
  ASH_LIST = 64 /* no element type: see ash_tensor */
} ash_dtype;

enum { ASH_RANK_LIMIT = 12, ASH_BUFFER_ALIGNMENT = 64 };

typedef struct ash_error {
  char message[512];
} ash_error;

/* Dense and row-major, with `data` aligned to the element type.
 *
 * A list of run-time length has the type ASH_LIST, rank 1 and its length as dims[0], and `data` points to so many
 * ash_tensors. Where the model's items are tuples or dicts, each tensor or number in them has a list of its own. */
typedef struct ash_tensor {
  void *data;
  int32_t dtype, rank;
  int64_t dims[ASH_RANK_LIMIT];
} ash_tensor;

/* The two descriptions below belong to the model, and later versions may append fields to them. */
typedef struct ash_tensor_info {
  const char *name;
  int32_t dtype, rank;
  int32_t mutated;                       /* nonzero for an input that calls write to */
  int64_t most_bytes;                    /* that a result takes within the bounds; -1 if unknown */
  int64_t dims[ASH_RANK_LIMIT];          /* -1 where the extent varies */
  const char *dim_texts[ASH_RANK_LIMIT]; /* as the signature has them: "384", "s", "s // 2" */
  int32_t list_depth; /* 1 for a list, 2 for a list of lists. The fields above then describe an item, and "?" is a
                         dim that each item has of its own */
} ash_tensor_info;

typedef struct ash_size_info {
  const char *name;
  int64_t low, high; /* `high` is -1 where there is no upper bound */
} ash_size_info;

typedef struct ash_model ash_model;
typedef struct ash_session ash_session;

/* Models. A file holds native code: load only what you would trust as a shared library. */

/* On Windows the path is UTF-8. */
ASH_API ash_status ash_load(const char *path, ash_model **model, ash_error *error);
/* Uses the bytes in place if they are aligned to ASH_BUFFER_ALIGNMENT, and copies them otherwise. Either way, keep
 * them unchanged until the model and its sessions are freed. */
ASH_API ash_status ash_load_memory(const void *bytes, size_t size, ash_model **model, ash_error *error);
/* The model's sessions stay usable. Like ash_session_free, it accepts NULL. */
ASH_API void ash_model_free(ash_model *model);

ASH_API const char *ash_signature(const ash_model *model);
ASH_API const char *ash_content_hash(const ash_model *model); /* 64 hexadecimal digits */
ASH_API const char *ash_target(const ash_model *model);       /* the one chosen for this CPU */

/* Each gives NULL past the last, so counting up from 0 lists them. */
ASH_API const ash_tensor_info *ash_describe_input(const ash_model *model, int32_t index);
ASH_API const ash_tensor_info *ash_describe_result(const ash_model *model, int32_t index);
ASH_API const ash_size_info *ash_describe_size(const ash_model *model, int32_t index);

/* Sessions hold a caller's working memory, results, state and random stream. */

/* With `threads` 0, calls use the cores that the process may use. The random stream starts from seed 0. */
ASH_API ash_status ash_session_create(ash_model *model, int32_t threads, ash_session **session, ash_error *error);
ASH_API void ash_session_free(ash_session *session);
/* Puts the model's state back to how it started, and restarts the random stream from `seed`. */
ASH_API void ash_reset(ash_session *session, uint64_t seed);

/* The bytes of working memory that a call needs, given a value for each of the model's sizes in their order.
 * With `sizes` NULL, the most that any call within the bounds needs. */
ASH_API ash_status ash_memory(const ash_session *session, const int64_t *sizes, int64_t *bytes, ash_error *error);
/* Refuses calls that need more working memory than this. Negative for no limit, which is the default. */
ASH_API void ash_set_memory_limit(ash_session *session, int64_t bytes);
/* With an arena and a buffer for each result, a call allocates nothing unless a state grows or gets its batch, or a
 * bool input holds a byte above 1, or the model takes or gives a list. Both are aligned to ASH_BUFFER_ALIGNMENT and
 * stay the caller's. NULL hands the job back to the session. */
ASH_API ash_status ash_set_arena(ash_session *session, void *arena, size_t bytes, ash_error *error);
ASH_API ash_status ash_set_result_buffer(ash_session *session, int32_t index, void *buffer, size_t bytes,
                                         ash_error *error);

/* After a failure the session stays usable, and keeps its state and the results of its last good call. */
ASH_API ash_status ash_run(ash_session *session, const ash_tensor *inputs, int32_t input_count, ash_error *error);
/* Valid until the session's next good call returns, so it may be an input of that call. NULL if there is no such
 * result, as in a model whose results differ in number from call to call, or no memory to describe a list. */
ASH_API const ash_tensor *ash_result(const ash_session *session, int32_t index);
/* Stops the call that is running, if any. Safe from any thread and from a signal handler. */
ASH_API void ash_cancel(ash_session *session);

#ifdef __cplusplus
}
#endif

#endif
