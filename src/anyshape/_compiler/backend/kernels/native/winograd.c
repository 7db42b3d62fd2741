/* Convolution by a fast bilinear algorithm: transform tiles of the input, multiply each transformed point by its own
 * matrix of weights, and transform back.
 *
 * With a dilation of d across the image, d tiles interleave. They form a group, and work is divided by groups.
 * What a grouped convolution calls a group of channels is a branch here.
 */
#include "outliers.h"

enum {
  OWN_TILES = 24,
  SHARED_TILES = 72,
  BLOCK_COLUMNS = 64,
  MOST_CACHED_WEIGHTS = 1 << 20,
  HALFWAY_FLOATS = MOST_RUN_PIXELS * ASH_PANEL, /* between the passes down and across */
};

/* Scratch, in floats. Where the weights are cached, a tile has its own inputs and then its sums. Otherwise the verdicts
 * and then the inputs are shared. */
#define INPUTS(points, tiles, channels) ((points) * ((tiles) * round_up(channels, ASH_PANEL) + ASH_PANEL))
#define SUMS(points, tiles) ((points) * ((tiles) * BLOCK_COLUMNS + ASH_PANEL))
#define VERDICTS (SHARED_TILES * 4)
_Static_assert(sizeof(verdict) == 4 * sizeof(float), "VERDICTS counts floats");

/* Each branch follows in turn: its transformed filter, its plain one, and the gains of its channels. */
typedef struct filter_header {
  _Alignas(ASH_ALIGNMENT) axis down;
  axis across;
  float least_share;
} filter_header;

typedef struct plan {
  const ash_convolution_args *args;
  const axis *down, *across;
  int64_t channels, columns, branch; /* of one branch, and which is in hand */
  const char *weights;               /* its transformed filter */
  guard guard;
  verdict *verdicts; /* on the tiles of the groups in hand */
  int64_t bands, groups_in_band, all_groups, group_tiles, points, channel_stride;
  span groups;                       /* those in hand */
  int64_t row_blocks, column_blocks; /* how tasks divide them */
  int64_t input_blocks, block_columns;
  int64_t inputs_floats;
  float *shared_inputs;
} plan;

/* The distance between the matrices of two points. An odd number of cache lines spreads them over the cache's sets. */
ASH_INLINE int64_t point_stride(const plan *p, int64_t groups, int64_t row_floats) {
  return groups * p->group_tiles * row_floats | ASH_PANEL;
}

static void take_branch(plan *p, int64_t branch) {
  const filter_header *header = p->args->filter.data;
  const int64_t matrix_bytes = divide_up(p->columns, ASH_PANEL) * p->channels * PANEL_ROW_BYTES;
  const int64_t plain = p->points * matrix_bytes;
  const int64_t gains = plain + p->args->kernel[1] * p->args->kernel[2] * matrix_bytes;
  p->branch = branch;
  p->weights = (const char *)(header + 1) + branch * (gains + p->channel_stride * (int64_t)sizeof(float));
  p->guard = (guard){
      .args = p->args,
      .down = p->down,
      .across = p->across,
      .branch = branch,
      .least_share = header->least_share,
      .gains = (const float *)(p->weights + gains),
      .plain_filter = p->weights + plain,
  };
}

static verdict *verdicts_from(const plan *p, int64_t group) {
  return p->verdicts + (group - p->groups.start) * p->group_tiles;
}

static run run_at(const plan *p, int64_t group, int64_t most_groups) {
  const int64_t band = group / p->groups_in_band, index = group % p->groups_in_band;
  return (run){band / p->bands, band % p->bands * p->down->outputs, index * p->group_tiles * p->across->outputs,
               min(most_groups, p->groups_in_band - index)};
}

/* Writes inputs[point][tile][channel]. Neighbouring tiles overlap, so they share the pass down their columns. */
static void transform_inputs(const plan *p, span groups, float *inputs, int64_t stride) {
  const ash_convolution_args *args = p->args;
  const axis *down = p->down, *across = p->across;
  const int64_t height = args->input_size[1], width = args->input_size[2], spread = p->group_tiles;
  const int64_t chunk = min(p->channels / ASH_PANEL * ASH_PANEL, spread > 1 ? WIDEST_LINE / 2 : WIDEST_LINE);
  const int64_t step = across->outputs * across->stride * spread, overlap = across->pixels * spread - step;
  const int64_t longest = max(1, (HALFWAY_FLOATS / chunk / down->points - max(overlap, 0)) / step);
  _Alignas(ASH_ALIGNMENT) float halfway[HALFWAY_FLOATS];

  for (int64_t done = 0; done < groups.length;) {
    const run r = run_at(p, groups.start + done, min(longest, groups.length - done));
    const int64_t top = r.top * args->stride[1] - args->padding[1], left = r.left * args->stride[2] - args->padding[2];
    const int64_t columns = r.groups * step + overlap;
    const int64_t pixel = (r.image * height + top) * width + left;
    const float *corner = (const float *)args->input + pixel * args->pixel_stride + p->branch * p->channels;
    span inside[MOST_POINTS];
    for (int64_t i = 0; i < down->pixels; i++) inside[i] = (span){-left, top + i >= 0 && top + i < height ? width : 0};

    for (int64_t channel = 0, count; channel < p->channels; channel += count) {
      /* The last chunk steps back to end at the last channel. */
      count = min(chunk, round_up(p->channels - channel, ASH_PANEL));
      channel = min(channel, p->channels - count);
      const lines pixels = {(float *)corner + channel, args->pixel_stride, width * args->pixel_stride};
      ash_transform_pixels(down, &pixels, inside, &(lines){halfway, count, columns * count}, columns, count);
      for (int64_t i = 0; i < down->points; i++) {
        for (int64_t tile = 0; tile < spread; tile++) {
          float *target = inputs + i * across->points * stride + (done * spread + tile) * p->channel_stride + channel;
          ash_transform_pixels(across, &(lines){halfway + (i * columns + tile) * count, step * count, spread * count},
                               0, &(lines){target, spread * p->channel_stride, stride}, r.groups, count);
        }
      }
    }
    ash_judge_tiles(&p->guard, r, verdicts_from(p, groups.start + done));
    done += r.groups;
  }
}

/* Turns sums[point][tile][column] into pixels, and hands them over a row of a run at a time. */
static void finish_groups(const plan *p, span groups, span columns, float *sums, int64_t stride) {
  const ash_convolution_args *args = p->args;
  const axis *down = p->down, *across = p->across;
  const int64_t height = args->output_size[1], width = args->output_size[2], spread = p->group_tiles;
  const int64_t count = round_up(columns.length, ASH_PANEL), group_floats = spread * count;
  const int64_t rows_kept = across->outputs + (down->points > 1 ? down->outputs * across->points : 0);
  const int64_t longest = max(1, HALFWAY_FLOATS / rows_kept / group_floats);
  _Alignas(ASH_ALIGNMENT) float pixels[HALFWAY_FLOATS];

  for (int64_t done = 0; done < groups.length;) {
    const run r = run_at(p, groups.start + done, min(longest, groups.length - done));
    const int64_t run_floats = r.groups * group_floats;
    const verdict *verdicts = verdicts_from(p, groups.start + done);
    uint64_t replaced = 0;
    for (int64_t tile = 0; tile < r.groups * spread; tile++) replaced |= verdicts[tile].zero | verdicts[tile].direct;
    lines row = {sums + done * group_floats, group_floats, stride};
    if (down->points > 1) {
      float *halfway = pixels + across->outputs * run_floats;
      ash_transform_points(down, &(lines){row.data, stride, across->points * stride},
                           &(lines){halfway, run_floats, across->points * run_floats}, across->points, run_floats);
      row = (lines){halfway, group_floats, run_floats};
    }
    for (int64_t y = r.top; y < min(r.top + down->outputs, height); y++, row.data += across->points * run_floats) {
      ash_transform_points(across, &row, &(lines){pixels, across->outputs * group_floats, group_floats}, r.groups,
                           group_floats);
      if (replaced >> (y - r.top) * MOST_OUTPUTS & ((1 << MOST_OUTPUTS) - 1)) {
        ash_replace_outputs(&p->guard, r, verdicts, y, columns, pixels, count);
      }
      args->epilogue(args->context, pixels, count, 0, (r.image * height + y) * width + r.left,
                     min(r.groups * spread * across->outputs, width - r.left), p->branch * p->columns + columns.start,
                     columns.length);
    }
    done += r.groups;
  }
}

static void multiply_and_finish(const plan *p, span groups, int64_t column, const float *inputs, int64_t inputs_stride,
                                float *sums) {
  const span columns = {column, min(p->block_columns, p->columns - column)};
  const int64_t point_bytes = p->channels * PANEL_ROW_BYTES;
  block_product part = {
      .a_stride = p->channel_stride,
      .format = ASH_F32,
      .b_panel_bytes = p->points * point_bytes,
      .c_stride = round_up(columns.length, ASH_PANEL),
      .rows = groups.length * p->group_tiles,
      .panels = divide_up(columns.length, ASH_PANEL),
      .depth = p->channels,
  };
  const int64_t sums_stride = point_stride(p, groups.length, part.c_stride);
  const char *first = p->weights + column / ASH_PANEL * part.b_panel_bytes;
  const int wraps = column + columns.length == p->columns && groups.start + groups.length < p->all_groups;
  const char *next_block = wraps ? p->weights : first + part.panels * part.b_panel_bytes;
  for (int64_t point = 0; point < p->points; point++) {
    part.a = inputs + point * inputs_stride;
    part.b = first + point * point_bytes;
    part.next_b = point + 1 < p->points ? part.b + point_bytes : next_block;
    part.next_a = p->shared_inputs ? inputs + (point + 1) % p->points * inputs_stride : 0;
    part.c = sums + point * sums_stride;
    ash_multiply_block(&part);
  }
  finish_groups(p, groups, columns, sums, sums_stride);
}

static span groups_of(const plan *p, int64_t blocks, int64_t block) {
  span share = even_share(p->groups.length, blocks, block);
  return (span){p->groups.start + share.start, share.length};
}

static float *shared_inputs_of(const plan *p, span groups) {
  return p->shared_inputs + (groups.start - p->groups.start) * p->group_tiles * p->channel_stride;
}

static void whole_block_tile(const void *context, int64_t task, float *inputs) {
  plan own = *(const plan *)context, *p = &own;
  verdict verdicts[OWN_TILES];
  const span groups = groups_of(p, p->row_blocks, task % p->row_blocks);
  take_branch(p, task / p->row_blocks);
  p->groups = groups;
  p->verdicts = verdicts;
  const int64_t stride = point_stride(p, groups.length, p->channel_stride);
  transform_inputs(p, groups, inputs, stride);
  for (int64_t column = 0; column < p->columns; column += p->block_columns) {
    multiply_and_finish(p, groups, column, inputs, stride, inputs + p->inputs_floats);
  }
}

static void shared_input_tile(const void *context, int64_t task, float *scratch) {
  const plan *p = context;
  const span groups = groups_of(p, p->input_blocks, task);
  (void)scratch;
  transform_inputs(p, groups, shared_inputs_of(p, groups), point_stride(p, p->groups.length, p->channel_stride));
}

static void shared_output_tile(const void *context, int64_t task, float *sums) {
  const plan *p = context;
  const span groups = groups_of(p, p->row_blocks, task % p->row_blocks);
  multiply_and_finish(p, groups, task / p->row_blocks * p->block_columns, shared_inputs_of(p, groups),
                      point_stride(p, p->groups.length, p->channel_stride), sums);
}

/* For small filters: each tile of the schedule takes a few groups all the way, and reads all the weights from the
 * shared cache. */
static void cut_whole_blocks(plan *p, int64_t threads, ash_tiling *tiling) {
  const int64_t groups = p->all_groups, branches = p->args->groups;
  p->groups = (span){0, groups};
  p->row_blocks = min(groups, round_up(divide_up(groups, OWN_TILES / p->group_tiles), divide_up(threads, branches)));
  p->block_columns = BLOCK_COLUMNS;
  p->inputs_floats = INPUTS(p->points, divide_up(groups, p->row_blocks) * p->group_tiles, p->channels);
  tiling->tile = whole_block_tile;
  tiling->tiles = branches * p->row_blocks;
}

/* For large filters: one phase transforms many groups, and in the next each tile reads only its own columns of the
 * weights. */
static void cut_shared_blocks(plan *p, int64_t phase, int64_t threads, ash_tiling *tiling) {
  const int64_t groups = p->all_groups, blocks = divide_up(groups, SHARED_TILES / p->group_tiles), block = phase / 2;
  p->verdicts = (verdict *)p->args->shared;
  p->shared_inputs = p->args->shared + VERDICTS;
  /* Each block of columns reads all the inputs, so blocks are narrow only where threads would otherwise idle. */
  const int64_t wide_blocks = divide_up(p->columns, BLOCK_COLUMNS);
  p->block_columns = wide_blocks % threads == 0 || wide_blocks > 4 * threads ? BLOCK_COLUMNS : BLOCK_COLUMNS / 2;
  p->column_blocks = divide_up(p->columns, p->block_columns);
  take_branch(p, block / blocks);
  p->groups = even_share(groups, blocks, block % blocks);
  p->input_blocks = min(p->groups.length, threads > 1 ? 3 * threads : 1);
  p->row_blocks = min(divide_up(threads, p->column_blocks), divide_up(p->groups.length, TILE_ROWS));
  tiling->phases = 2 * p->args->groups * blocks;
  tiling->tile = phase % 2 == 0 ? shared_input_tile : shared_output_tile;
  tiling->tiles = phase % 2 == 0 ? p->input_blocks : p->row_blocks * p->column_blocks;
}

static plan plan_of(const ash_convolution_args *args) {
  const filter_header *header = args->filter.data;
  plan p = {
      .args = args,
      .down = &header->down,
      .across = &header->across,
      .channels = args->channels / args->groups,
      .columns = args->output_channels / args->groups,
      .bands = divide_up(args->output_size[1], header->down.outputs),
      .groups_in_band = divide_up(args->output_size[2], header->across.outputs * args->dilation[2]),
      .group_tiles = args->dilation[2],
      .points = header->down.points * header->across.points,
      .channel_stride = round_up(args->channels / args->groups, ASH_PANEL),
  };
  p.all_groups = args->batch * p.bands * p.groups_in_band;
  return p;
}

static double work(const void *args) {
  const plan p = plan_of(args);
  return (double)p.points * p.channels * p.args->output_channels * (p.all_groups * p.group_tiles + 4);
}

static void cut(const void *args, int64_t phase, int64_t threads, ash_tiling *tiling) {
  plan *p = PLAN_IN(tiling, plan);
  *p = plan_of(args);
  if (p->points * p->channels * p->columns <= MOST_CACHED_WEIGHTS) {
    cut_whole_blocks(p, threads, tiling);
  } else {
    cut_shared_blocks(p, phase, threads, tiling);
  }
}

const ash_kernel ash_winograd = {work, cut};
