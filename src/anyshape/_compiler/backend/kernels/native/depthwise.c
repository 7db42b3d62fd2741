/* Convolution with one filter for each channel. Channels lie along the lanes. */
#include "internal.h"

enum { BLOCK_PIXELS = 32, BLOCK_CHANNELS = 128, TILE_PIXELS = 8, MOST_TAPS = 7 };

#define SCRATCH (BLOCK_PIXELS * BLOCK_CHANNELS)

/* Some neighbouring taps of all the lines of a kernel, to be added to a block of pixels and channels. */
typedef struct sweep {
  const float *input, *weights; /* at the first line that lies inside the image */
  float *sums;
  int64_t x, step, width, pixel_stride; /* the first tap of output pixel i meets input pixel x + i * step */
  int64_t lines, line_stride, line_taps;
  int64_t tap_stride, panel_stride, lane_stride;
  int64_t pixels, channels, accumulate;
} sweep;

/* Constants, for which a sweep is compiled. With a `step`, which is 0 for any, taps share the pixels that they read.
 * A `whole` sweep has only whole vectors of channels, with adjacent weights. */
typedef struct form {
  int taps, step, whole;
} form;

ASH_INLINE int reads_of(form f) { return (TILE_PIXELS - 1) * (f.step ? f.step : 1) + f.taps; }

ASH_INLINE vec load_lanes(const float *source, int64_t stride, int64_t count) {
  if (stride == 1) return vec_load_first(source, count);
  vec x = {0};
  for (int64_t lane = 0; lane < min(count, LANES); lane++) x[lane] = source[lane * stride];
  return x;
}

/* Keeps a tile's sums in registers through all lines. Bit r of `inside` says that read r is no padding. */
ASH_INLINE void add_to_tile(const sweep *s, const float *input, float *target, uint32_t inside, form f) {
  const int shift = f.step ? f.step : 1;
  const int64_t read_stride = f.step ? s->pixel_stride : s->step * s->pixel_stride;
  NO_UNROLL for (int64_t channel = 0; channel < s->channels; channel += LANES) {
    const int64_t count = s->channels - channel, lane_stride = f.whole ? 1 : s->lane_stride;
    const float *weights = s->weights + (uint64_t)channel / ASH_PANEL * s->panel_stride;
    weights += (uint64_t)channel % ASH_PANEL * lane_stride;
    vec sums[TILE_PIXELS] = {0};
    if (s->accumulate) {
      ASH_UNROLL for (int i = 0; i < TILE_PIXELS; i++) sums[i] = vec_load(target + i * BLOCK_CHANNELS + channel);
    }
    NO_UNROLL for (int64_t line = 0; line < s->lines; line++, weights += s->line_taps * s->tap_stride) {
      const float *source = input + line * s->line_stride + channel;
      vec factors[MOST_TAPS];
      ASH_UNROLL for (int tap = 0; tap < f.taps; tap++) {
        factors[tap] = f.whole ? vec_load(weights + tap * ASH_PANEL) : load_lanes(weights, lane_stride, count);
      }
      ASH_UNROLL for (int read = 0; read < reads_of(f); read++, source += read_stride) {
        KEEP_IN_REGISTER(source);
        if (__builtin_expect(!(inside >> read & 1), 0)) continue;
        const vec value = vec_settle(f.whole ? vec_load(source) : vec_load_first(source, count));
        ASH_UNROLL for (int tap = 0; tap < f.taps; tap++) {
          const int i = (read - tap) / shift;
          if (read < tap || (read - tap) % shift != 0 || i >= TILE_PIXELS) continue;
          sums[i] = vec_settle(vec_fma(value, factors[tap], sums[i]));
        }
      }
    }
    ASH_UNROLL for (int i = 0; i < TILE_PIXELS; i++) vec_store(target + i * BLOCK_CHANNELS + channel, sums[i]);
  }
}

ASH_INLINE void add_taps(const sweep *shared, form f) {
  const sweep s = *shared;
  const int64_t spacing = f.step ? 1 : s.step;
  for (int64_t done = 0; done < s.pixels; done += TILE_PIXELS) {
    const int64_t x = s.x + done * s.step;
    const float *input = s.input + x * s.pixel_stride;
    if (x >= 0 && x + (reads_of(f) - 1) * spacing < s.width) {
      add_to_tile(&s, input, s.sums + done * BLOCK_CHANNELS, UINT32_MAX, f);
      continue;
    }
    uint32_t inside = 0;
    for (int read = 0; read < reads_of(f); read++)
      inside |= ((uint64_t)(x + read * spacing) < (uint64_t)s.width) << read;
    add_to_tile(&s, input, s.sums + done * BLOCK_CHANNELS, inside, f);
  }
}

#define DEFINE_SWEEP(name, ...) \
  static void name(const sweep *s) { add_taps(s, (form){__VA_ARGS__}); }

DEFINE_SWEEP(add_any_tap, 1, 0, 0)
DEFINE_SWEEP(add_one_tap, 1, 0, 1)
DEFINE_SWEEP(add_3_taps, 3, 1, 1)
DEFINE_SWEEP(add_5_taps, 5, 1, 1)
DEFINE_SWEEP(add_7_taps, 7, 1, 1)
DEFINE_SWEEP(add_3_strided_taps, 3, 2, 1)
DEFINE_SWEEP(add_5_strided_taps, 5, 2, 1)
DEFINE_SWEEP(add_7_strided_taps, 7, 2, 1)

static void (*const SWEEPS[2][MOST_TAPS / 2 + 1])(const sweep *) = {
    {add_one_tap, add_3_taps, add_5_taps, add_7_taps},
    {add_one_tap, add_3_strided_taps, add_5_strided_taps, add_7_strided_taps},
};

/* Adds one plane of the kernel, in sweeps of an odd number of taps. Every form adds line after line, and so gives the
 * same bits: a sweep takes several lines only if it takes all their taps. */
static void add_plane(sweep s, int64_t dilation) {
  const int whole = s.channels % LANES == 0 && s.lane_stride == 1 && s.tap_stride == ASH_PANEL;
  const int64_t most_taps = whole && dilation == 1 && s.step <= 2 ? MOST_TAPS : 1, lines = s.lines, left = s.x;
  if (s.line_taps > most_taps || s.line_taps % 2 == 0) s.lines = 1;
  for (int64_t line = 0; line < lines; line += s.lines, s.input += s.line_stride, s.x = left) {
    for (int64_t taps = s.line_taps, count; taps > 0; taps -= count) {
      count = min((taps - 1) | 1, most_taps);
      (whole ? SWEEPS[s.step == 2][count / 2] : add_any_tap)(&s);
      s.x += count * dilation;
      s.weights += count * s.tap_stride;
      s.accumulate = 1;
    }
  }
}

/* One line of the result, with the lines of the kernel that meet the image there. */
typedef struct output_line {
  int64_t row, image, front, top;
  span lines;
} output_line;

static output_line line_at(const ash_convolution_args *args, int64_t row) {
  const int64_t *out = args->output_size, dilation = args->dilation[1];
  output_line at = {
      .row = row,
      .image = row / out[1] / out[0],
      .front = row / out[1] % out[0] * args->stride[0] - args->padding[0],
      .top = row % out[1] * args->stride[1] - args->padding[1],
      .lines = {0, args->kernel[1]},
  };
  for (; at.lines.length > 0 && at.top < 0; at.top += dilation)
    at.lines = (span){at.lines.start + 1, at.lines.length - 1};
  while (at.lines.length > 0 && at.top + (at.lines.length - 1) * dilation >= args->input_size[1]) at.lines.length--;
  return at;
}

static void convolve_block(const ash_convolution_args *args, const output_line *at, span pixels, span channels,
                           float *block) {
  const int64_t *in = args->input_size, *kernel = args->kernel, line_stride = in[2] * args->pixel_stride;
  const int packed = args->filter.format != ASH_STRIDED;
  sweep s = {
      .sums = block,
      .step = args->stride[2],
      .width = in[2],
      .pixel_stride = args->pixel_stride,
      .lines = at->lines.length,
      .line_stride = line_stride * args->dilation[1],
      .line_taps = kernel[2],
      .tap_stride = packed ? ASH_PANEL : args->filter.depth_stride,
      .panel_stride = ASH_PANEL * (packed ? kernel[0] * kernel[1] * kernel[2] : args->filter.column_stride),
      .lane_stride = packed ? 1 : args->filter.column_stride,
      .pixels = pixels.length,
      .channels = channels.length,
  };
  const float *weights = (const float *)args->filter.data + channels.start / ASH_PANEL * s.panel_stride;
  for (int64_t plane = 0; plane < kernel[0]; plane++) {
    const int64_t z = at->front + plane * args->dilation[0];
    if (z < 0 || z >= in[0]) continue;
    const int64_t line = (at->image * in[0] + z) * in[1] + at->top;
    s.input = (const float *)args->input + line * line_stride + channels.start;
    s.x = pixels.start * args->stride[2] - args->padding[2];
    s.weights = weights + (plane * kernel[1] + at->lines.start) * kernel[2] * s.tap_stride;
    add_plane(s, args->dilation[2]);
    s.accumulate = s.lines > 0;
  }
  if (!s.accumulate) fill_floats(block, 0, pixels.length * BLOCK_CHANNELS);
  args->epilogue(args->context, block, BLOCK_CHANNELS, 0, at->row * args->output_size[2] + pixels.start, pixels.length,
                 channels.start, channels.length);
}

typedef struct plan {
  const ash_convolution_args *args;
  int64_t tiles, unit; /* a tile has a multiple of `unit` pixels */
} plan;

static void convolve_tile(const void *context, int64_t tile, float *scratch) {
  const plan *p = context;
  const ash_convolution_args args = *p->args; /* a copy, which stores cannot alias */
  span share = even_share(divide_up(args.rows, p->unit), p->tiles, tile);
  share = (span){share.start * p->unit, min(share.length * p->unit, args.rows - share.start * p->unit)};
  const int64_t width = args.output_size[2], end = args.first_row + share.start + share.length;
  for (int64_t pixel = args.first_row + share.start, count; pixel < end; pixel += count) {
    const output_line at = line_at(&args, pixel / width);
    const int64_t left = pixel % width;
    count = min(end - pixel, width - left);
    for (int64_t done = 0; done < count; done += BLOCK_PIXELS) {
      for (int64_t first = 0; first < args.channels; first += BLOCK_CHANNELS) {
        const span channels = {first, min(args.channels - first, BLOCK_CHANNELS)};
        convolve_block(&args, &at, (span){left + done, min(count - done, BLOCK_PIXELS)}, channels, scratch);
      }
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
  const int64_t unit = args->output_size[2] <= 4 * BLOCK_PIXELS ? args->output_size[2] : BLOCK_PIXELS;
  tiling->tiles = threads > 1 ? min(divide_up(args->rows, unit), 8 * threads) : 1;
  *PLAN_IN(tiling, plan) = (plan){args, tiling->tiles, unit};
}

const ash_kernel ash_depthwise = {work, cut};
