/* Convolution with one filter for each channel. Channels lie along the lanes. */
#include "internal.h"

enum { BLOCK_PIXELS = 32, BLOCK_CHANNELS = 128, TILE_PIXELS = 8, MOST_TAPS = 4 };

#define SCRATCH (BLOCK_PIXELS * BLOCK_CHANNELS)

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
  int64_t tiles;
} plan;

static void convolve_tile(const void *context, int64_t tile, float *scratch) {
  const plan *p = context;
  const ash_convolution_args args = *p->args; /* a copy, which stores cannot alias */
  const span share = even_share(args.rows, p->tiles, tile);
  const int64_t width = args.output_size[2], end = args.first_row + share.start + share.length;
  for (int64_t pixel = args.first_row + share.start, count; pixel < end; pixel += count) {
    count = min(min(end - pixel, width - pixel % width), BLOCK_PIXELS);
    for (int64_t first = 0; first < args.channels; first += BLOCK_CHANNELS) {
      const span channels = {first, min(args.channels - first, BLOCK_CHANNELS)};
      convolve_block(&args, pixel / width, (span){pixel % width, count}, channels, scratch);
    }
  }
}

static double work(const void *context) {
  const ash_convolution_args *args = context;
  return 4.0 * args->rows * args->channels * args->kernel[0] * args->kernel[1] * args->kernel[2];
}

static void cut(const void *context, int64_t phase, int64_t threads, ash_tiling *tiling) {
  const ash_convolution_args *args = context;
  (void)phase;
  tiling->tile = convolve_tile;
  tiling->tiles = threads > 1 ? min(divide_up(args->rows, BLOCK_PIXELS), 8 * threads) : 1;
  *PLAN_IN(tiling, plan) = (plan){args, tiling->tiles};
}

const ash_kernel ash_depthwise = {work, cut};
