/* Convolution with one filter for each channel. Channels lie along the lanes. */
#include "internal.h"

/* scratch.py repeats the first two. */
enum { BLOCK_PIXELS = 32, BLOCK_CHANNELS = 128, TILE_PIXELS = PANEL_VECTORS > 2 ? 2 : 4 };

/* One panel of channels along one row of the output. */
typedef struct strip {
  const float *input, *weights;
  int64_t tap_stride, lane_stride, channels;
  int64_t z, y;     /* where the kernel starts in the input */
  span planes, lines; /* the taps of the first two axes that fall inside it */
} strip;

static span taps_inside(const ash_convolution_args *args, int axis, int64_t start) {
  const int64_t dilation = args->dilation[axis], room = max(args->input_size[axis] - start, 0);
  const int64_t first = divide_up(max(-start, 0), dilation);
  return (span){first, min(args->kernel[axis], divide_up(room, dilation)) - first};
}

ASH_INLINE vec load_lanes(const float *source, int64_t stride, int64_t count) {
  if (stride == 1) return vec_load_first(source, count);
  vec x = {0};
  for (int64_t lane = 0; lane < min(count, LANES); lane++) x[lane] = source[lane * stride];
  return x;
}

/* `pixels` and `whole` are constants. A whole panel has all its channels, and their weights are adjacent. */
ASH_INLINE void convolve_pixels(const ash_convolution_args *args, const strip *s, int64_t x, span taps, float *target,
                                int pixels, int whole) {
  const int64_t *in = args->input_size, step = args->stride[2] * args->pixel_stride;
  vec sums[TILE_PIXELS][PANEL_VECTORS] = {0};
  for (int64_t plane = s->planes.start; plane < s->planes.start + s->planes.length; plane++) {
    for (int64_t line = s->lines.start; line < s->lines.start + s->lines.length; line++) {
      const int64_t row = (s->z + plane * args->dilation[0]) * in[1] + s->y + line * args->dilation[1];
      const float *source = s->input + (row * in[2] + x + taps.start * args->dilation[2]) * args->pixel_stride;
      const float *weights = s->weights + ((plane * args->kernel[1] + line) * args->kernel[2] + taps.start) * s->tap_stride;
      for (int64_t tap = 0; tap < taps.length; tap++) {
        ASH_UNROLL for (int j = 0; j < PANEL_VECTORS; j++) {
          const int64_t count = s->channels - j * LANES;
          vec weight = whole ? vec_load(weights + j * LANES)
                             : load_lanes(weights + j * LANES * s->lane_stride, s->lane_stride, count);
          ASH_UNROLL for (int i = 0; i < pixels; i++) {
            const float *at = source + i * step + j * LANES;
            sums[i][j] = vec_fma(whole ? vec_load(at) : vec_load_first(at, count), weight, sums[i][j]);
          }
        }
        source += args->dilation[2] * args->pixel_stride;
        weights += s->tap_stride;
      }
    }
  }
  ASH_UNROLL for (int i = 0; i < pixels; i++) {
    ASH_UNROLL for (int j = 0; j < PANEL_VECTORS; j++) vec_store(target + i * BLOCK_CHANNELS + j * LANES, sums[i][j]);
  }
}

ASH_INLINE void convolve_strip(const ash_convolution_args *args, const strip *s, span pixels, float *target, int whole) {
  const int64_t reach = (TILE_PIXELS - 1) * args->stride[2] + (args->kernel[2] - 1) * args->dilation[2];
  for (int64_t i = 0; i < pixels.length;) {
    const int64_t x = (pixels.start + i) * args->stride[2] - args->padding[2];
    if (i + TILE_PIXELS <= pixels.length && x >= 0 && x + reach < args->input_size[2]) {
      convolve_pixels(args, s, x, (span){0, args->kernel[2]}, target + i * BLOCK_CHANNELS, TILE_PIXELS, whole);
      i += TILE_PIXELS;
    } else {
      convolve_pixels(args, s, x, taps_inside(args, 2, x), target + i * BLOCK_CHANNELS, 1, whole);
      i++;
    }
  }
}

static void convolve_block(const ash_convolution_args *args, int64_t row, span pixels, float *block) {
  const int64_t *in = args->input_size, *out = args->output_size;
  const int64_t taps = args->kernel[0] * args->kernel[1] * args->kernel[2];
  const int packed = args->filter.format != ASH_STRIDED;
  const float *image = args->input + row / out[1] / out[0] * in[0] * in[1] * in[2] * args->pixel_stride;
  strip s = {
      .tap_stride = packed ? ASH_PANEL : args->filter.depth_stride,
      .lane_stride = packed ? 1 : args->filter.column_stride,
      .z = row / out[1] % out[0] * args->stride[0] - args->padding[0],
      .y = row % out[1] * args->stride[1] - args->padding[1],
  };
  s.planes = taps_inside(args, 0, s.z);
  s.lines = taps_inside(args, 1, s.y);

  for (int64_t first = 0; first < args->channels; first += BLOCK_CHANNELS) {
    const int64_t count = min(args->channels - first, BLOCK_CHANNELS);
    for (int64_t channel = first; channel < first + count; channel += ASH_PANEL) {
      s.input = image + channel;
      s.weights = (const float *)args->filter.data + channel * (packed ? taps : s.lane_stride);
      s.channels = args->channels - channel;
      if (s.channels >= ASH_PANEL && s.lane_stride == 1) {
        convolve_strip(args, &s, pixels, block + channel - first, 1);
      } else {
        convolve_strip(args, &s, pixels, block + channel - first, 0);
      }
    }
    args->epilogue(args->context, block, BLOCK_CHANNELS, 0, row * out[2] + pixels.start, pixels.length, first, count);
  }
}

typedef struct plan {
  const ash_convolution_args *args;
  int64_t blocks_in_row, blocks, tasks;
} plan;

static void depthwise_task(const void *context, int64_t task, int32_t thread) {
  const plan *p = context;
  const ash_convolution_args args = *p->args; /* a copy, which stores cannot alias */
  const span blocks = even_share(p->blocks, p->tasks, task);
  for (int64_t block = blocks.start; block < blocks.start + blocks.length; block++) {
    const int64_t x = block % p->blocks_in_row * BLOCK_PIXELS;
    const span pixels = {x, min(args.output_size[2] - x, BLOCK_PIXELS)};
    convolve_block(&args, block / p->blocks_in_row, pixels, (float *)args.scratch + thread * BLOCK_PIXELS * BLOCK_CHANNELS);
  }
}

void ash_depthwise_convolution(ash_call *call, const ash_convolution_args *args) {
  const int64_t *out = args->output_size, rows = args->batch * out[0] * out[1];
  const int64_t taps = args->kernel[0] * args->kernel[1] * args->kernel[2];
  const int64_t threads = useful_threads(call, 4.0 * rows * out[2] * args->channels * taps);
  plan p = {.args = args, .blocks_in_row = divide_up(out[2], BLOCK_PIXELS)};
  p.blocks = rows * p.blocks_in_row;
  p.tasks = threads > 1 ? min(p.blocks, 8 * threads) : 1;
  run_tasks(call, threads, depthwise_task, &p, p.tasks);
}
