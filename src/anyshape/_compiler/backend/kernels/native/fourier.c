/* The Fourier transform of floats, and the kernel for both types. */
#define IS_FLOAT
#define FMA vec_fma
typedef float real;

#include "fourier.h"

enum { STAGE_COST = 5 };

static double work(const void *args) {
  const ash_fourier_args *a = args;
  const int stages = 64 - __builtin_clzll(a->length);
  return (double)(STAGE_COST * stages) * (double)a->length * (double)a->outer * (double)a->inner;
}

static void cut(const void *args, int64_t phase, int64_t threads, ash_tiling *tiling) {
  const ash_fourier_args *a = args;
  (a->type == ASH_TYPE_F32 ? cut_fourier : ash_cut_fourier_of_doubles)(a, phase, threads, tiling);
}

const ash_kernel ash_fourier = {work, cut};
