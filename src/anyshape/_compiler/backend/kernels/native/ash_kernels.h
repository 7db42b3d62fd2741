/* The tuned kernels that generated code calls. Sizes and strides count elements.
 *
 * A kernel knows nothing of threads. It cuts its work into tiles, and the schedule (schedule.c) decides who runs them.
 */
#ifndef ASH_KERNELS_H
#define ASH_KERNELS_H

#include <stdint.h>

#include "ash_abi.h"
#include "ash_formats.h"

/* Takes a finished block of results: block[i * stride + j] belongs at (batch, row + i, column + j). Each result comes
 * exactly once, in any order and on any thread. Blocks are never empty. */
typedef void (*ash_epilogue)(const void *context, const float *block, int64_t stride, int64_t batch, int64_t row,
                             int64_t rows, int64_t column, int64_t columns);

/* One phase of a kernel's work. Its tiles may run in any order, or at once. Phases run one after another. */
typedef struct ash_tiling {
  int64_t tiles, phases;
  /* Computes one tile. `scratch` is aligned, as large as the kernel's record asks, and in use by no other tile. */
  void (*tile)(const void *plan, int64_t index, float *scratch);
  /* If so, a thread's scratch starts the phase with an int64_t of 0, and each tile finds it as the last one left it. */
  int64_t keeps_scratch;
  _Alignas(16) unsigned char plan[512]; /* the kernel's own */
} ash_tiling;

typedef struct ash_kernel {
  /* About how many multiplications take as long. */
  double (*work)(const void *args);
  /* Cuts a phase into tiles that suit so many threads. The cut changes no bit of the result.
   * `tiling` arrives with no tiles and one phase, and keeps no scratch. */
  void (*cut)(const void *args, int64_t phase, int64_t threads, ash_tiling *tiling);
} ash_kernel;

extern const ash_kernel ash_matmul, ash_convolution, ash_attention;

/* The right-hand side of a product: `depth` rows by `columns` columns. */
typedef struct ash_matrix {
  const void *data;
  int64_t format;
  int64_t depth_stride, column_stride; /* ASH_STRIDED only */
} ash_matrix;

/* a[rows, depth] times b[depth, columns], for each of batch[0] * batch[1] pairs: set both to 1 for a single product.
 * Only `rows` rows from `first_row` on are computed. A block starts at a multiple of 32 columns, and ends at one or at
 * the last column.
 *
 * With ASH_EXACT weights, `a` points to uint8_t and blocks hold int32_t. */
typedef struct ash_matmul_args {
  const void *a;
  int64_t a_stride;
  ash_matrix b;
  int64_t first_row, rows, columns, depth;
  int64_t batch[2], a_batch_stride[2];
  int64_t b_batch_stride[2]; /* counts whole matrices where b is packed */
  ash_epilogue epilogue;
  const void *context;
} ash_matmul_args;

/* The L2 of the smallest cores that are common for each instruction set. */
#ifdef __AVX512F__
#define ASH_CORE_CACHE_BYTES (1 << 20)
#else
#define ASH_CORE_CACHE_BYTES (1 << 19)
#endif

/* One product by ASH_F32 weights, in an `iteration` of a loop that reads `loop_bytes` of weights each time. */
typedef struct ash_resident_matmul_args {
  const float *a;
  int64_t a_stride;
  const void *b;
  int64_t rows, columns, depth, iteration, loop_bytes;
  ash_epilogue epilogue;
  const void *context;
} ash_resident_matmul_args;

extern const ash_kernel ash_resident_matmul;

/* Convolves input[batch, *input_size, channels], whose pixels are `pixel_stride` apart. With fewer than three spatial
 * axes, use the last ones and give the others size, kernel, stride and dilation 1. `padding` is what comes before each
 * axis; what comes after follows from `output_size`. The epilogue gets batch 0, the flat output pixel as its row and
 * the output channel as its column. Only `rows` pixels from `first_row` on are computed; for Winograd that is all.
 *
 * `filter` comes from pack_filter, or is an ASH_STRIDED view of weight[*kernel, channels / groups, output_channels]
 * with all axes but the last merged into its depth. */
typedef struct ash_convolution_args {
  const void *input; /* floats, or uint8_t for an ASH_EXACT filter */
  int64_t pixel_stride;
  ash_matrix filter;
  int64_t batch, channels, output_channels, groups;
  int64_t input_size[3], output_size[3], kernel[3], stride[3], dilation[3], padding[3];
  int64_t first_row, rows;
  float *shared; /* scratch that all tiles share */
  ash_epilogue epilogue;
  const void *context;
} ash_convolution_args;

/* Applies a mask or bias, in place, to a block of scaled scores. The block is placed like an epilogue's. */
typedef void (*ash_score_bias)(const void *context, float *scores, int64_t stride, int64_t batch, int64_t row,
                               int64_t rows, int64_t column, int64_t columns);

typedef struct ash_heads {
  const void *data;
  int64_t batch_stride, head_stride, row_stride;
  int64_t is_half; /* keys and values may be float16 */
} ash_heads;

/* What a NaN or an infinity does. See Hiding and ZeroedRows in the compiler's composites.py. */
enum { ASH_HIDING_ADD, ASH_HIDING_REPLACE, ASH_HIDING_SKIP };
enum { ASH_ZEROED_NONE, ASH_ZEROED_HIDDEN, ASH_ZEROED_NAN };

/* softmax(scale * query . key + bias) . value. Query head h reads key and value head h / (heads / key_heads). Both
 * callbacks get b * heads + h as their batch and the query as their row.
 *
 * With `offsets`, batch is 1, queries equals keys, and rows offsets[i] to offsets[i + 1] - 1 attend only to each other.
 * The epilogue then gets packed rows. The bias gets i for b, and rows and columns counted from offsets[i]. */
typedef struct ash_attention_args {
  ash_heads query, key, value;
  int64_t batch, heads, key_heads, queries, keys, depth, value_depth;
  float scale;
  int64_t causal, causal_offset; /* if causal, query i sees key j only where j <= i + causal_offset */
  int64_t hiding, zeroed_rows;
  const int64_t *offsets;        /* NULL, or sequences + 1 ascending numbers */
  int64_t sequences;
  int64_t in_int16;    /* rounds the operands of both products */
  float *shared;       /* scratch that all tiles share */
  ash_score_bias bias; /* may be NULL */
  ash_epilogue epilogue;
  const void *context; /* for both callbacks */
} ash_attention_args;

#endif
