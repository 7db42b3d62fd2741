/* The one-axis transforms of Winograd convolution. winograd.py derives and writes their coefficients. */
#ifndef ASH_TRANSFORMS_H
#define ASH_TRANSFORMS_H

#include "internal.h"

enum { MOST_POINTS = 12, MOST_PHASES = 3, MOST_PAIRS = 4, MOST_OUTPUTS = 8, WIDEST_LINE = 64 };

/* A Toom-Cook algorithm. Its points are 0 if their number is even, then pairs of +p and -p, then infinity. Polynomials
 * are in x^2, start with the constant, and leave out the leading 1. */
typedef struct phase {
  int32_t points, taps;                      /* with one tap there is nothing to transform */
  float all_pairs[MOST_PAIRS];               /* the polynomial that is 0 at every pair */
  float other_pairs[MOST_PAIRS][MOST_PAIRS]; /* and at every pair but one */
  float powers[MOST_OUTPUTS][MOST_PAIRS];    /* of each p */
} phase;

/* A strided convolution is the sum of an unstrided one for each phase of its input. */
typedef struct axis {
  int32_t points, pixels, outputs, stride, phase_count;
  phase phases[MOST_PHASES];
} axis;

/* `count` lines of `width` floats. Value j of line i starts at data + i * line_stride + j * value_stride. */
typedef struct lines {
  float *data;
  int64_t line_stride, value_stride;
} lines;

/* From pixels to points. If `inside` is not NULL, pixel j reads as zero in all lines but those of inside[j], and
 * `width` is at most WIDEST_LINE. */
void ash_transform_pixels(const axis *a, const lines *pixels, const span *inside, const lines *points, int64_t count,
                          int64_t width);

/* From points to outputs. */
void ash_transform_points(const axis *a, const lines *points, const lines *outputs, int64_t count, int64_t width);

#endif
