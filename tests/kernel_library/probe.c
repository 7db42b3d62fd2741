/* Stand-ins for generated code and the schedule, to call the kernels from tests. */
#include "ash_routines.h"

#define EXPORT __attribute__((visibility("default")))

typedef struct destination {
  float *values; /* [batch][rows][columns] */
  uint8_t *visits;
  const float *bias;
  float *scratch;
  int64_t rows, columns, bias_columns;
} destination;

static void store(const void *context, const float *block, int64_t stride, int64_t batch, int64_t row, int64_t rows,
                  int64_t column, int64_t columns) {
  const destination d = *(const destination *)context;
  for (int64_t i = 0; i < rows; i++) {
    int64_t start = (batch * d.rows + row + i) * d.columns + column;
    const uint32_t *restrict source = (const uint32_t *)block + i * stride;
    uint32_t *restrict target = (uint32_t *)d.values + start;
    /* An unknown mask keeps this a loop, as generated code is, and not a call to memcpy. */
    for (int64_t j = 0; j < columns; j++) target[j] = source[j] ^ (d.rows < 0);
    for (int64_t j = 0; d.visits && j < columns; j++) d.visits[start + j]++;
  }
}

static void add_bias(const void *context, float *scores, int64_t stride, int64_t batch, int64_t row, int64_t rows,
                     int64_t column, int64_t columns) {
  const destination *d = context;
  for (int64_t i = 0; i < rows; i++) {
    const float *bias = d->bias + (batch * d->rows + row + i) * d->bias_columns + column;
    for (int64_t j = 0; j < columns; j++) scores[i * stride + j] += bias[j];
  }
}

/* Cuts the work as for so many threads, and runs it on one. */
static void run(const ash_kernel *kernel, const void *args, const destination *d, int32_t threads) {
  ash_tiling tiling = {.phases = 1};
  for (int64_t phase = 0; phase < tiling.phases; phase++) {
    tiling.tiles = tiling.keeps_scratch = 0;
    kernel->cut(args, phase, threads, &tiling);
    if (tiling.keeps_scratch) *(int64_t *)d->scratch = 0;
    for (int64_t index = 0; index < tiling.tiles; index++) tiling.tile(tiling.plan, index, d->scratch);
  }
}

EXPORT void probe_matmul(ash_matmul_args *args, int32_t threads) {
  args->epilogue = store;
  run(&ash_matmul, args, args->context, threads);
}

EXPORT void probe_convolution(ash_convolution_args *args, int32_t threads) {
  args->epilogue = store;
  run(&ash_convolution, args, args->context, threads);
}

EXPORT void probe_attention(ash_attention_args *args, int32_t threads) {
  args->epilogue = store;
  args->bias = ((const destination *)args->context)->bias ? add_bias : 0;
  run(&ash_attention, args, args->context, threads);
}

EXPORT void probe_fourier(const ash_fourier_args *args, float *scratch, int32_t threads) {
  run(&ash_fourier, args, &(destination){.scratch = scratch}, threads);
}

EXPORT void probe_unpack(const void *data, int64_t format, int64_t depth, int64_t columns, float *matrix) {
  for (int64_t k = 0; k < depth; k++) {
    for (int64_t j = 0; j < columns; j++) matrix[k * columns + j] = ash_packed_element(data, format, depth, k, j);
  }
}

#define MAP2(name)                                                                                               \
  EXPORT void probe_##name(const float *restrict x, const float *restrict y, float *restrict z, int64_t count) { \
    for (int64_t i = 0; i < count; i++) z[i] = ash_##name(x[i], y[i]);                                           \
  }

MAP2(powf)
MAP2(atan2f)
MAP2(hypotf)

#define MAP(type, name)                                                               \
  EXPORT void probe_##name(const type *restrict x, type *restrict y, int64_t count) { \
    for (int64_t i = 0; i < count; i++) y[i] = ash_##name(x[i]);                      \
  }

MAP(float, expf)
MAP(float, expm1f)
MAP(float, logf)
MAP(float, log1pf)
MAP(float, log2f)
MAP(float, log10f)
MAP(float, sinf)
MAP(float, cosf)
MAP(float, tanhf)
MAP(float, erff)
MAP(float, sigmoidf)
MAP(float, siluf)
MAP(float, geluf)
MAP(float, gelu_tanhf)
MAP(float, floorf)
MAP(float, ceilf)
MAP(float, truncf)
MAP(float, roundevenf)
MAP(double, floor)
MAP(double, ceil)
MAP(double, trunc)
MAP(double, roundeven)
