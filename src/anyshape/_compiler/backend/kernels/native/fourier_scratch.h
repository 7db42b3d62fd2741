/* The limits that choose how a Fourier transform runs, and the scratch that follows from them, in complex points. */
#ifndef ASH_FOURIER_SCRATCH_H
#define ASH_FOURIER_SCRATCH_H

enum {
  LARGEST_RADIX = 61,          /* a length with a larger prime factor becomes a convolution */
  LONGEST_SHORT_ROW = 512,     /* a longer transform along the last axis is long: it may have no others beside it */
  LONGEST_SHORT_COLUMN = 8192, /* along another axis, neighbours fill the lanes as they lie */
  LONGEST_OWN_ROW = 65536,     /* all threads work on a longer row together, in shared scratch */
  MOST_LANES = 16,
  PLAN_POINTS = 1024, /* holds the plan, and what aligns the tables */
};

/* For a transform of n points: the most that a convolution has, and that a matrix has once its sides are padded. */
#define CORE_POINTS(n) divide_up(5 * (n), 2)
#define ROW_POINTS(n) min(8 * (n), 3 * (n) + 8192)
/* The longer side of a matrix is at most sqrt(LARGEST_RADIX * CORE_POINTS), which lies below these two tangents. */
#define SIDE_POINTS(n) min(1024 + divide_up(n, 24), 4096 + divide_up(n, 96))
/* The longest line in a lane. A short row of real numbers may have twice the points of its transform. */
#define LINE_POINTS(n, longest_short) (min(CORE_POINTS(n), max(2 * (longest_short), SIDE_POINTS(n))) + MOST_LANES)
#define TILE_POINTS(n, longest_short) \
  (2 * MOST_LANES * LINE_POINTS(n, longest_short) + 2 * round_up(min(ROW_POINTS(n), LONGEST_OWN_ROW), 8))
/* Two rows; the roots and the filter; and the chirp and the roots that unpack a real transform. */
#define SHARED_POINTS(n) round_up(2 * ROW_POINTS(n) + 2 * CORE_POINTS(n) + (n) + divide_up(n, 4) + PLAN_POINTS, 8)

#endif
