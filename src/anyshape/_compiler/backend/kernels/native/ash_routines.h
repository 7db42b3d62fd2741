/* The kernels that write their result themselves. Each works along the last axis of a dense input[rows, length]. */
#ifndef ASH_ROUTINES_H
#define ASH_ROUTINES_H

#include "ash_kernels.h"

extern const ash_kernel ash_sort, ash_scan, ash_nonzero;

/* Calls X(name, C type) for each type of element. */
#define ASH_EACH_SIGNED(X) X(I8, int8_t) X(I16, int16_t) X(I32, int32_t) X(I64, int64_t)
#define ASH_EACH_UNSIGNED(X) X(BOOL, uint8_t) X(U8, uint8_t) X(U16, uint16_t) X(U32, uint32_t) X(U64, uint64_t)
#define ASH_EACH_FLOAT(X) X(F32, float) X(F64, double)
#define ASH_EACH_TYPE(X) ASH_EACH_SIGNED(X) ASH_EACH_UNSIGNED(X) ASH_EACH_FLOAT(X)

#define ASH_TYPE_ENUMERATOR(name, type) ASH_TYPE_##name,
enum { ASH_EACH_TYPE(ASH_TYPE_ENUMERATOR) };

/* The combiners. A NaN wins a minimum and a maximum. */
enum { ASH_COMBINER_ADD, ASH_COMBINER_MUL, ASH_COMBINER_MIN, ASH_COMBINER_MAX };
#define ASH_ADD(a, b) ((a) + (b))
#define ASH_MUL(a, b) ((a) * (b))
#define ASH_MIN(a, b) ((b) < (a) || (b) != (b) ? (b) : (a))
#define ASH_MAX(a, b) ((b) > (a) || (b) != (b) ? (b) : (a))

/* The first `count` indices of a stable sort of each row, in which NaN is the largest value and the zeros are equal.
 * The result is unfinished if the call is cancelled. */
typedef struct ash_sort_args {
  const void *input;
  int64_t *result;
  int64_t type, rows, length, count, descending;
  int64_t *shared; /* scratch that all tiles share */
  ash_call *call;
} ash_sort_args;

/* The running combination along each row. That of floats is kept in a double. */
typedef struct ash_scan_args {
  const void *input;
  void *result;
  int64_t type, rows, length, combiner;
} ash_scan_args;

/* ops.Spectrum, of input[matrices, rows, columns] into result[matrices, min(rows, columns), width]. */
extern const ash_kernel ash_spectrum;
typedef struct ash_spectrum_args {
  const double *input;
  double *result;
  int64_t matrices, rows, columns, width, symmetric;
  double *shared;
  ash_call *call;
} ash_spectrum_args;

/* The positions of the `count` entries of `mask` that are not 0. */
typedef struct ash_nonzero_args {
  const uint8_t *mask;
  int64_t *result;
  int64_t length, count;
} ash_nonzero_args;

/* That count, which is needed first to make room for them. */
int64_t ash_count_true(const uint8_t *mask, int64_t length);

/* The graph's Fourier op, from input[outer, count, inner, parts] with these strides to a dense result. */
enum { ASH_ONESIDED_NEITHER, ASH_ONESIDED_INPUT, ASH_ONESIDED_RESULT };
typedef struct ash_fourier_args {
  const void *input;
  void *result;
  int64_t type, outer, count, inner, parts, outer_stride, stride, inner_stride;
  int64_t length, inverse, onesided;
  int64_t is_last_axis; /* chooses how it rounds, which `inner` must not, as that may be a batch */
  double scale;
  void *shared; /* scratch that all tiles share */
} ash_fourier_args;

extern const ash_kernel ash_fourier;

/* Its `cut`, for ASH_TYPE_F64. */
void ash_cut_fourier_of_doubles(const ash_fourier_args *args, int64_t phase, int64_t threads, ash_tiling *tiling);

#endif
