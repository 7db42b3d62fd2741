/* Tables of roots of unity. Nothing is kept between calls, so they have to cost much less than one transform. */
#ifndef ASH_FOURIER_ROOTS_H
#define ASH_FOURIER_ROOTS_H

#include "internal.h"

enum { FINE_ROOTS = 16 };

/* Fills re and im with exp(-2 pi i * k * step / order) for k from `first` on, to within a rounding of a double. */
static void sixteen_roots(double *restrict re, double *restrict im, int64_t first, int64_t step, int64_t order) {
  const double start = (double)first, quarter_step = 4.0 * (double)step, whole = (double)order, share = 1 / whole;
  for (int k = 0; k < FINE_ROOTS; k++) {
    /* Whole numbers are exact here, so the nearest quarter turn is taken off without any loss. */
    const double quarters = (start + k) * quarter_step;
    const int32_t nearest = (int32_t)(quarters * share + 0.5);
    const double x = (quarters - nearest * whole) * share * 1.57079632679489662, xx = x * x;
    double sine = 1, cosine = 1;
    ASH_UNROLL for (int term = sizeof(real) == 4 ? 10 : 16; term > 0; term -= 2) { /* Taylor's series */
      sine = 1 - sine * (xx * (1.0 / (term * (term + 1))));
      cosine = 1 - cosine * (xx * (1.0 / (term * (term - 1))));
    }
    sine *= x;
    const double along = nearest & 1 ? sine : cosine, across = nearest & 1 ? cosine : sine;
    re[k] = (nearest + 1) & 2 ? -along : along;
    im[k] = nearest & 2 ? across : -across;
  }
}

/* exp(-2 pi i * k * step / order) for each k below `count`, as pairs. The table has room for FINE_ROOTS more. Each
 * is the product of a coarse root and a fine one. */
static void fill_roots(real *restrict table, int64_t count, int64_t step, int64_t order) {
  double fine_re[FINE_ROOTS], fine_im[FINE_ROOTS], coarse_re[FINE_ROOTS], coarse_im[FINE_ROOTS];
  sixteen_roots(fine_re, fine_im, 0, step, order);
  for (int64_t block = 0; block * FINE_ROOTS < count; block++, table += 2 * FINE_ROOTS) {
    if (block % FINE_ROOTS == 0) sixteen_roots(coarse_re, coarse_im, block, step * FINE_ROOTS, order);
    const double re = coarse_re[block % FINE_ROOTS], im = coarse_im[block % FINE_ROOTS];
    NO_UNROLL for (int k = 0; k < FINE_ROOTS; k++) {
      table[2 * k] = (real)(re * fine_re[k] - im * fine_im[k]);
      table[2 * k + 1] = (real)(re * fine_im[k] + im * fine_re[k]);
    }
  }
}

/* exp(-pi i * j^2 / length) for each j below `length`. `spare` takes a table of `length` roots. */
static void fill_chirp(real *restrict chirp, int64_t length, real *restrict spare) {
  fill_roots(spare, length, 1, 2 * length);
  const real mirrored = length % 2 ? -1 : 1;
  real sign = 1;
  for (int64_t j = 0, square = 0; 2 * j <= length; square += 2 * j + 1, j++) {
    const int has_wrapped = square >= length; /* half a turn */
    square -= has_wrapped ? length : 0;
    sign *= (real)(1 - 2 * has_wrapped);
    for (int part = 0; part < 2; part++) {
      chirp[2 * j + part] = sign * spare[2 * square + part];
      chirp[2 * (length - j) + part] = mirrored * chirp[2 * j + part];
    }
  }
}

#endif
