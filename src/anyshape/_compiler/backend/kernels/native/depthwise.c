/* Convolution with one filter for each channel. Channels lie along the lanes. */
#include "internal.h"

/* scratch.py repeats the first two. */
enum { BLOCK_PIXELS = 32, BLOCK_CHANNELS = 128, TILE_PIXELS = 8, MOST_TAPS = 4 };

static const float ZEROS[BLOCK_CHANNELS];

/* Some neighbouring taps of one line of the kernel, to be added to a block of pixels and channels. */
typedef struct sweep {
  const float *line, *weights;
  float *sums;
  int64_t x, step, width, pixel_stride; /* the first tap of output pixel i meets input pixel x + i * step */
  int64_t tap_stride, panel_stride, lane_stride;
  int64_t pixels, channels, accumulate;
} sweep;

ASH_INLINE vec load_lanes(const float *source, int64_t stride, int64_t count) {
  if (stride == 1) return vec_load_first(source, count);
  vec x = {0};
  for (int64_t lane = 0; lane < min(count, LANES); lane++) x[lane] = source[lane * stride];
  return x;
}

/* The last three arguments are constants. With a `step`, which is 0 for any, taps share the pixels that they read.
 * A `whole` sweep has only whole vectors of channels, with adjacent weights. */
ASH_INLINE void add_taps(const sweep *shared, int taps, int step, int whole) {
  const sweep s = *shared;
  const int shift = step ? step : 1, pixels = TILE_PIXELS / shift, reads = (pixels - 1) * shift + taps;
  for (int64_t done = 0; done < s.pixels; done += pixels) {
    const float *sources[TILE_PIXELS + MOST_TAPS], *weights = s.weights;
    ASH_UNROLL for (int read = 0; read < reads; read++) {
      const int64_t x = s.x + done * s.step + read * (step ? 1 : s.step);
      sources[read] = (uint64_t)x < (uint64_t)s.width ? s.line + x * s.pixel_stride : ZEROS;
    }
    NO_UNROLL for (int64_t channel = 0; channel < s.channels; channel += LANES) {
      const int64_t lane = channel % ASH_PANEL, count = s.channels - channel;
      float *target = s.sums + done * BLOCK_CHANNELS + channel;
      vec factors[MOST_TAPS], sums[TILE_PIXELS] = {0};
      ASH_UNROLL for (int tap = 0; tap < taps; tap++) {
        const float *first = weights + tap * s.tap_stride;
        factors[tap] = whole ? vec_load(first + lane) : load_lanes(first + lane * s.lane_stride, s.lane_stride, count);
      }
      if (lane + LANES == ASH_PANEL) weights += s.panel_stride;
      if (s.accumulate) {
        ASH_UNROLL for (int i = 0; i < pixels; i++) sums[i] = vec_load(target + i * BLOCK_CHANNELS);
      }
      ASH_UNROLL for (int read = 0; read < reads; read++) {
        const vec value = whole ? vec_load(sources[read] + channel) : vec_load_first(sources[read] + channel, count);
        ASH_UNROLL for (int tap = 0; tap < taps; tap++) {
          const int i = (read - tap) / shift;
          if (read >= tap && (read - tap) % shift == 0 && i < pixels) sums[i] = vec_fma(value, factors[tap], sums[i]);
        }
      }
      ASH_UNROLL for (int i = 0; i < pixels; i++) vec_store(target + i * BLOCK_CHANNELS, sums[i]);
    }
  }
}

#define DEFINE_SWEEP(name, taps, step, whole) \
  static __attribute__((noinline)) void name(const sweep *s) { add_taps(s, taps, step, whole); }

DEFINE_SWEEP(add_any_tap, 1, 0, 0)
DEFINE_SWEEP(add_one_tap, 1, 0, 1)
DEFINE_SWEEP(add_three_taps, 3, 1, 1)
DEFINE_SWEEP(add_four_taps, 4, 1, 1)
DEFINE_SWEEP(add_three_strided_taps, 3, 2, 1)

static void add_line(sweep *s, int64_t taps, int64_t dilation) {
  const int whole = s->channels % LANES == 0 && s->lane_stride == 1, slides = whole && dilation == 1 && s->step <= 2;
  for (int64_t count; taps > 0; taps -= count) {
    count = !slides || taps < 3 ? 1 : s->step == 1 && taps % 3 ? 4 : 3;
    if (count == 1) {
      (whole ? add_one_tap : add_any_tap)(s);
    } else {
      (count == 4 ? add_four_taps : s->step == 1 ? add_three_taps : add_three_strided_taps)(s);
    }
    s->x += count * dilation;
    s->weights += count * s->tap_stride;
    s->accumulate = 1;
  }
}

static void convolve_block(const ash_convolution_args *args, int64_t row, span pixels, span channels, float *block) {
  const int64_t *in = args->input_size, *out = args->output_size, *kernel = args->kernel;
  const int64_t image = row / out[1] / out[0], front = row / out[1] % out[0] * args->stride[0] - args->padding[0];
  const int64_t top = row % out[1] * args->stride[1] - args->padding[1];
  const int packed = args->filter.format != ASH_STRIDED;
  sweep s = {
      .sums = block,
      .step = args->stride[2],
      .width = in[2],
      .pixel_stride = args->pixel_stride,
      .tap_stride = packed ? ASH_PANEL : args->filter.depth_stride,
      .panel_stride = ASH_PANEL * (packed ? kernel[0] * kernel[1] * kernel[2] : args->filter.column_stride),
      .lane_stride = packed ? 1 : args->filter.column_stride,
      .pixels = pixels.length,
      .channels = channels.length,
  };
  const float *weights = (const float *)args->filter.data + channels.start / ASH_PANEL * s.panel_stride;
  for (int64_t plane = 0; plane < kernel[0]; plane++) {
    for (int64_t line = 0; line < kernel[1]; line++, weights += kernel[2] * s.tap_stride) {
      const int64_t z = front + plane * args->dilation[0], y = top + line * args->dilation[1];
      if (z < 0 || z >= in[0] || y < 0 || y >= in[1]) continue;
      s.line = args->input + ((image * in[0] + z) * in[1] + y) * in[2] * args->pixel_stride + channels.start;
      s.x = pixels.start * args->stride[2] - args->padding[2];
      s.weights = weights;
      add_line(&s, kernel[2], args->dilation[2]);
    }
  }
  if (!s.accumulate) fill_floats(block, 0, pixels.length * BLOCK_CHANNELS);
  args->epilogue(args->context, block, BLOCK_CHANNELS, 0, row * out[2] + pixels.start, pixels.length, channels.start,
                 channels.length);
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
    for (int64_t first = 0; first < args.channels; first += BLOCK_CHANNELS) {
      convolve_block(&args, block / p->blocks_in_row, pixels, (span){first, min(args.channels - first, BLOCK_CHANNELS)},
                     (float *)args.scratch + thread * BLOCK_PIXELS * BLOCK_CHANNELS);
    }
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
