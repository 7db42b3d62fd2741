/* A pixel's energy is the sum over its channels of (value * gain)^2, which is about what it adds to the square of an
 * output. It is 0 only for a pixel of zeros. It is infinite or NaN for one that is too large or too small to measure,
 * long before a transform would overflow. */
#include "outliers.h"

enum { JOINT_PIXELS = 4, DIRECT_ROWS = 24 };

#define LEAST_ENERGY 1e-30f

static int is_all_zero(const float *values, int64_t count) {
  vec_u32 bits = (vec_u32)vec_load(values + count - LANES);
  NO_UNROLL for (int64_t i = 0; i + LANES < count; i += LANES) bits |= (vec_u32)vec_load(values + i);
  return !vec_nonzero_bits((vec)bits);
}

ASH_INLINE void add_squares(vec *sums, const float *const *pixels, int64_t channel, vec gains) {
  ASH_UNROLL for (int i = 0; i < JOINT_PIXELS; i++) {
    const vec x = vec_load(pixels[i] + channel) * gains;
    sums[i] = vec_fma(x, x, sums[i]);
  }
}

/* Writes up to JOINT_PIXELS - 1 energies too many. */
static void measure_line(const guard *g, const float *line, int64_t count, float *energies) {
  const int64_t channels = g->args->channels / g->args->groups, stride = g->args->pixel_stride;
  /* The last vector steps back to end at the last channel, and leaves out those that it meets again. */
  const int64_t last = channels - LANES;
  const vec last_gains =
      vec_select(LANE_NUMBERS < (int32_t)(-channels & (LANES - 1)), (vec){0}, vec_load(g->gains + last));
  for (int64_t x = 0; x < count; x += JOINT_PIXELS) {
    const float *pixels[JOINT_PIXELS];
    vec sums[JOINT_PIXELS] = {0};
    ASH_UNROLL for (int i = 0; i < JOINT_PIXELS; i++) pixels[i] = line + min(x + i, count - 1) * stride;
    NO_UNROLL for (int64_t at = 0; at < last; at += LANES) add_squares(sums, pixels, at, vec_load(g->gains + at));
    add_squares(sums, pixels, last, last_gains);
    const vec totals = vec_sums_of_four(sums);
    *(stored_four *)(energies + x) = (stored_four){totals[0], totals[1], totals[2], totals[3]};
    if (!vec_nonzero_bits((vec)(totals < LEAST_ENERGY))) continue;
    for (int64_t i = x; i < min(x + JOINT_PIXELS, count); i++) {
      if (energies[i] < LEAST_ENERGY && !is_all_zero(line + i * stride, channels)) energies[i] = __builtin_inff();
    }
  }
}

/* Writes energies[row][column] for the pixels that a run reads. */
static void measure_run(const guard *g, run r, int64_t columns, float *energies) {
  const ash_convolution_args *args = g->args;
  const int64_t height = args->input_size[1], width = args->input_size[2];
  const int64_t top = r.top * args->stride[1] - args->padding[1], left = r.left * args->stride[2] - args->padding[2];
  const int64_t first = max(0, -left), end = min(columns, width - left);
  const float *input = (const float *)args->input + g->branch * (args->channels / args->groups);
  for (int64_t y = top; y < top + g->down->pixels; y++, energies += columns) {
    if (y < 0 || y >= height || first >= end) {
      fill_floats(energies, 0, columns);
      continue;
    }
    fill_floats(energies, 0, first);
    measure_line(g, input + ((r.image * height + y) * width + left + first) * args->pixel_stride, end - first,
                 energies + first);
    fill_floats(energies + end, 0, columns - end);
  }
}

/* sums[i] adds `count` values that lie `stride` apart, from values[i] on. Rounds `length` up to whole vectors. */
ASH_INLINE void add_shifted(float *sums, const float *values, int64_t length, int64_t count, int64_t stride) {
  NO_UNROLL for (int64_t i = 0; i < length; i += LANES) {
    vec sum = vec_load(values + i);
    NO_UNROLL for (int64_t n = 1; n < count; n++) sum += vec_load(values + i + n * stride);
    vec_store(sums + i, sum);
  }
}

/* Window (y, x) of the tile has windows[y * down + x * across] for its energy. */
static verdict judge_tile(const guard *g, float energy, const float *windows, int64_t down, int64_t across) {
  const float least = energy * g->least_share;
  verdict found = {0};
  for (int64_t y = 0; y < g->down->outputs; y++) {
    for (int64_t x = 0; x < g->across->outputs; x++) {
      const float window = windows[y * down + x * across];
      if (window > least) continue; /* never, if the tile's energy is infinite or NaN */
      *(window == 0 ? &found.zero : &found.direct) |= (uint64_t)1 << (y * MOST_OUTPUTS + x);
    }
  }
  return found;
}

void ash_judge_tiles(const guard *g, run r, verdict *verdicts) {
  const axis *down = g->down, *across = g->across;
  const int64_t spread = g->args->dilation[2], step = across->outputs * across->stride * spread;
  const int64_t columns = (r.groups - 1) * step + across->pixels * spread;
  /* Vectors run on past the end of a row, and make sums that nothing reads. */
  float energies[MOST_RUN_PIXELS + 2 * LANES], strips[MOST_RUN_PIXELS + 2 * LANES];
  float windows[MOST_RUN_PIXELS + LANES], totals[MOST_RUN_PIXELS + LANES];
  measure_run(g, r, columns, energies);
  fill_floats(energies + down->pixels * columns, 0, 2 * LANES);

  const int64_t rows = (down->outputs - 1) * down->stride + 1;
  add_shifted(totals, energies, columns, down->pixels, columns);
  add_shifted(strips, energies, rows * columns, g->args->kernel[1], columns);
  fill_floats(strips + rows * columns, 0, LANES);
  add_shifted(windows, strips, rows * columns - (g->args->kernel[2] - 1) * spread, g->args->kernel[2], spread);
  for (int64_t group = 0; group < r.groups; group++) {
    for (int64_t left = group * step; left < group * step + spread; left++) {
      float energy = 0;
      for (int64_t x = 0; x < across->pixels; x++) energy += totals[left + x * spread];
      *verdicts++ = judge_tile(g, energy, windows + left, down->stride * columns, across->stride * spread);
    }
  }
}

/* `pixels` counts over all images. */
static void convolve_directly(const guard *g, span pixels, span columns, float *target, int64_t stride) {
  const ash_convolution_args *args = g->args;
  const int64_t depth = args->kernel[1] * args->kernel[2] * (args->channels / args->groups);
  _Alignas(ASH_ALIGNMENT) float patches[DIRECT_ROWS * PARTIAL_SUM];
  block_product part = {
      .a = patches,
      .a_stride = PARTIAL_SUM,
      .format = ASH_F32,
      .b_panel_bytes = depth * PANEL_ROW_BYTES,
      .c = target,
      .c_stride = stride,
      .rows = pixels.length,
      .panels = divide_up(columns.length, ASH_PANEL),
  };
  for (int64_t k = 0; k < depth; k += PARTIAL_SUM) {
    part.depth = min(PARTIAL_SUM, depth - k);
    part.b = g->plain_filter + columns.start / ASH_PANEL * part.b_panel_bytes + k * PANEL_ROW_BYTES;
    part.accumulate = k > 0;
    ash_gather_patches(args, g->branch, pixels, (span){k, part.depth}, patches, PARTIAL_SUM);
    ash_multiply_block(&part);
  }
}

void ash_replace_outputs(const guard *g, run r, const verdict *verdicts, int64_t y, span columns, float *pixels,
                         int64_t stride) {
  const int64_t *size = g->args->output_size, spread = g->args->dilation[2], group_width = g->across->outputs * spread;
  const int64_t width = min(r.groups * group_width, size[2] - r.left);
  const int64_t first = (r.image * size[1] + y) * size[2] + r.left;
  int64_t waiting = 0; /* the pixels just before x that are still to be computed */
  for (int64_t x = 0; x <= width; x++) {
    const verdict tile = x < width ? verdicts[x / group_width * spread + x % spread] : (verdict){0};
    const uint64_t bit = (uint64_t)1 << ((y - r.top) * MOST_OUTPUTS + x % group_width / spread);
    if (waiting == DIRECT_ROWS || (waiting > 0 && !(tile.direct & bit))) {
      convolve_directly(g, (span){first + x - waiting, waiting}, columns, pixels + (x - waiting) * stride, stride);
      waiting = 0;
    }
    if (tile.direct & bit) waiting++;
    if (tile.zero & bit) fill_floats(pixels + x * stride, 0, columns.length);
  }
}
