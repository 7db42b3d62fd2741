/* The Fourier transform of doubles. The vector layer has none, so the compiler makes each vector of two. */
#pragma GCC diagnostic ignored "-Wpsabi"
#define FMA(a, b, c) ((a) * (b) + (c))
typedef double real;

#include "fourier.h"

void ash_cut_fourier_of_doubles(const ash_fourier_args *args, int64_t phase, int64_t threads, ash_tiling *tiling) {
  cut_fourier(args, phase, threads, tiling);
}
