/* The limits that choose how a Fourier transform runs, and the scratch that follows from them, in complex points. */
#ifndef ASH_FOURIER_SCRATCH_H
#define ASH_FOURIER_SCRATCH_H

enum {
  LARGEST_RADIX = 61,          /* a length with a larger prime factor becomes a convolution */
  LONGEST_SHORT_ROW = 512,     /* a longer transform along the last axis is long: it may have no others beside it */
  LONGEST_SHORT_COLUMN = 2048, /* along another axis, neighbours fill the lanes as they lie */
  LONGEST_OWN_ROW = 65536,     /* all threads work on a longer row together, in shared scratch */
  MOST_LANES = 16,
  PLAN_POINTS = 1024, /* holds the plan, and what aligns the tables */
};

/* For a transform of n points: the most that a convolution has, and that a matrix has once its sides are padded. */
#define CORE_POINTS(n) divide_up(5 * (n), 2)
#define ROW_POINTS(n) min(8 * (n), 3 * (n) + 8192)
/* The longest line in a lane: a short row, or a matrix's side of at most sqrt(LARGEST_RADIX * CORE_POINTS). */
#define LINE_POINTS(n) (min(CORE_POINTS(n), 2 * LONGEST_SHORT_COLUMN + divide_up(n, 96)) + MOST_LANES)
#define TILE_POINTS(n) round_up(2 * MOST_LANES * LINE_POINTS(n) + 2 * min(ROW_POINTS(n), LONGEST_OWN_ROW) + 16, 8)
/* Two rows; the roots and the filter; and the chirp and the roots that unpack a real transform. */
#define SHARED_POINTS(n) round_up(2 * ROW_POINTS(n) + 2 * CORE_POINTS(n) + (n) + divide_up(n, 4) + PLAN_POINTS, 8)

#endif
