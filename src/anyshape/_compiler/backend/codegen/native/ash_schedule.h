/* Deals the tiles of library kernels, and of chains of kernels, to threads. */
#ifndef ASH_SCHEDULE_H
#define ASH_SCHEDULE_H

#include "ash_kernels.h"

/* Thread t has the `thread_bytes` from data + t * thread_bytes on. */
typedef struct ash_scratch {
  void *data;
  int64_t thread_bytes;
} ash_scratch;

enum { ASH_ALL_THREADS = -1 };

/* Runs all of a kernel's tiles: on the pool with ASH_ALL_THREADS, and otherwise on the caller, which is that thread. */
void ash_run(ash_call *call, int32_t thread, const ash_kernel *kernel, const void *args, ash_scratch scratch);

typedef struct ash_rows {
  int64_t first, count;
} ash_rows;

/* What each stage of a chain is to compute. A buffer that only the chain uses holds just these rows. */
typedef struct ash_band {
  int32_t thread;
  ash_rows rows;
  /* In a chain with a window: the rows of the stages before it, and the first row that the window's input holds. */
  ash_rows earlier_rows;
  int64_t first_kept;
} ash_band;

/* Where row 0 would lie in a thread's part of such a buffer, which has room for `capacity` rows from `first` on. */
ASH_INLINE void *ash_band_origin(const void *data, const ash_band *band, int64_t capacity, int64_t first,
                                 int64_t row_bytes) {
  const int64_t part = band->thread == ASH_ALL_THREADS ? 0 : band->thread;
  return (void *)((uintptr_t)data + (uintptr_t)((part * capacity - first) * row_bytes));
}

/* A convolution inside a chain. An image is `lines` lines of `width` rows each, and the window slides down the lines.
 * Each thread keeps `capacity` rows of the input, at least `span` lines or else all there are. */
typedef struct ash_window {
  int64_t lines, width, input_lines, input_width;
  int64_t stride, padding, span;
  void *input;
  int64_t capacity, row_bytes;
} ash_window;

/* Kernels that each compute a band of rows from the same rows of the ones before, or from a window around them. */
typedef struct ash_chain {
  void (*stages)(const void *context, const ash_band *band);
  const void *context;
  int64_t rows, capacity; /* a band has at most `capacity` rows, which is at least a line or else all there are */
  int64_t fewest_rows;    /* that a thread should get. With fewer, threads share each stage in turn. */
  double flops;
  const ash_window *window; /* may be NULL */
} ash_chain;

void ash_run_chain(ash_call *call, const ash_chain *chain);

#endif
