/* Convolution by a fast bilinear algorithm: transform tiles of the input, multiply each transformed point by its own
 * matrix of weights, and transform back. The transforms are tables that winograd.py puts before the weights. */
#include "internal.h"

#ifdef TUNE
extern int64_t T[];
#else
#define T ((const int64_t[]){0, 0, 0, 0, 0, 0, 24, 72, 1 << 20, 32})
#endif
/* winograd.py repeats MOST_POINTS, and scratch.py the three after it. */
enum {
  MOST_POINTS = 12,
  BLOCK_TILES = 72,
  BLOCK_COLUMNS = 64,
  RUN_PIXELS = 32, /* the longest run of pixels that the epilogue gets */
  CHUNK = 64,      /* the channels that are transformed together */
};

/* A sparse matrix. */
typedef struct transform {
  int32_t rows, columns;
  struct {
    int32_t count;
    struct {
      int32_t column;
      float factor;
    } terms[MOST_POINTS];
  } row[MOST_POINTS];
} transform;

/* Each pair is for the vertical and the horizontal axis. */
typedef struct filter_header {
  _Alignas(ASH_ALIGNMENT) transform input[2];
  transform output[2];
} filter_header;

typedef struct plan {
  const ash_convolution_args *args;
  const filter_header *header;
  int64_t tiles_down, tiles_across, points, channel_stride;
  span tiles;                        /* those in hand */
  int64_t row_blocks, column_blocks; /* how tasks divide them */
  int64_t block_columns;
  int64_t inputs_floats, sums_floats, thread_floats;
  float *shared_inputs, *thread_scratch;
} plan;

static const float ZEROS[CHUNK];

/* `width` is a constant. */
ASH_INLINE void apply(const transform *matrix, const float *const *sources, int64_t source_stride, float *target,
                      int64_t target_stride, int width) {
  for (int32_t i = 0; i < matrix->rows; i++, target += target_stride) {
    vec sums[CHUNK / LANES];
    for (int32_t term = 0, count = matrix->row[i].count; term == 0 || term < count; term++) {
      const int32_t column = matrix->row[i].terms[term].column;
      const float *source = source_stride ? sources[0] + column * source_stride : sources[column];
      const vec factor = vec_splat(matrix->row[i].terms[term].factor);
      ASH_UNROLL for (int j = 0; j < width / LANES; j++) {
        sums[j] = term ? vec_fma(factor, vec_load(source + j * LANES), sums[j]) : factor * vec_load(source + j * LANES);
      }
    }
    ASH_UNROLL for (int j = 0; j < width / LANES; j++) vec_store(target + j * LANES, sums[j]);
  }
}

/* The distance between the matrices of two points. An odd number of cache lines spreads them over the cache's sets. */
ASH_INLINE int64_t point_stride(int64_t tiles, int64_t row_floats) { return tiles * row_floats | ASH_PANEL; }

ASH_INLINE void transform_input_chunk(const plan *p, const float *image, int64_t top, int64_t left, float *target,
                                      int64_t stride, int width) {
  const ash_convolution_args *args = p->args;
  const transform *down = &p->header->input[0], *across = &p->header->input[1];
  const int64_t image_height = args->input_size[1], image_width = args->input_size[2];
  _Alignas(ASH_ALIGNMENT) float halfway[MOST_POINTS][MOST_POINTS + 1][CHUNK];
  for (int32_t i = 0; i < down->columns; i++) {
    const int64_t y = top + i;
    const float *pixels[MOST_POINTS];
    for (int32_t j = 0; j < across->columns; j++) {
      const int64_t x = left + j;
      const int inside = y >= 0 && y < image_height && x >= 0 && x < image_width;
      pixels[j] = inside ? image + (y * image_width + x) * args->pixel_stride : ZEROS;
    }
    apply(across, pixels, 0, down->rows > 1 ? halfway[i][0] : target, down->rows > 1 ? CHUNK : stride, width);
  }
  for (int32_t j = 0; j < across->rows && down->rows > 1; j++) {
    const float *first = halfway[0][j];
    apply(down, &first, (MOST_POINTS + 1) * CHUNK, target + j * stride, across->rows * stride, width);
  }
}

/* Writes inputs[point][tile][channel]. */
static void transform_inputs(const plan *p, span tiles, float *inputs, int64_t stride) {
  const ash_convolution_args *args = p->args;
  const int64_t channels = args->channels, image_floats = args->input_size[1] * args->input_size[2] * args->pixel_stride;
  for (int64_t tile = tiles.start; tile < tiles.start + tiles.length; tile++, inputs += p->channel_stride) {
    const int64_t band = tile / p->tiles_across;
    const float *image = args->input + band / p->tiles_down * image_floats;
    const int64_t top = band % p->tiles_down * p->header->output[0].rows * args->stride[1] - args->padding[1];
    const int64_t left = tile % p->tiles_across * p->header->output[1].rows * args->stride[2] - args->padding[2];
    /* The last chunk steps back to end at the last channel. */
    int64_t done = 0;
    for (; channels >= CHUNK && channels - done > CHUNK / 2; done += CHUNK) {
      int64_t channel = min(done, channels - CHUNK);
      transform_input_chunk(p, image + channel, top, left, inputs + channel, stride, CHUNK);
    }
    for (; done < channels; done += ASH_PANEL) {
      int64_t channel = min(done, channels - ASH_PANEL);
      transform_input_chunk(p, image + channel, top, left, inputs + channel, stride, ASH_PANEL);
    }
  }
}

ASH_INLINE void transform_output_chunk(const plan *p, const float *sums, int64_t stride, float *target, int width) {
  const transform *down = &p->header->output[0], *across = &p->header->output[1];
  _Alignas(ASH_ALIGNMENT) float halfway[MOST_POINTS][MOST_POINTS + 1][CHUNK];
  for (int32_t i = 0; i < down->columns; i++) {
    const float *first = sums + i * across->columns * stride;
    apply(across, &first, stride, down->columns > 1 ? halfway[i][0] : target, CHUNK, width);
  }
  for (int32_t j = 0; j < across->rows && down->columns > 1; j++) {
    const float *first = halfway[0][j];
    apply(down, &first, (MOST_POINTS + 1) * CHUNK, target + j * CHUNK, RUN_PIXELS * CHUNK, width);
  }
}

/* Turns sums[point][tile][column] into pixels[y][x][column], a run of neighbouring tiles at a time. */
static void finish_tiles(const plan *p, span tiles, span columns, const float *sums, int64_t stride, float *pixels) {
  const ash_convolution_args *args = p->args;
  const int64_t tile_height = p->header->output[0].rows, tile_width = p->header->output[1].rows;
  const int64_t height = args->output_size[1], width = args->output_size[2];
  const int64_t row_floats = round_up(columns.length, ASH_PANEL);
  for (int64_t done = 0, run; done < tiles.length; done += run) {
    const int64_t band = (tiles.start + done) / p->tiles_across, across = (tiles.start + done) % p->tiles_across;
    run = min(min(tiles.length - done, p->tiles_across - across), RUN_PIXELS / tile_width);
    for (int64_t i = 0; i < run; i++) {
      const float *source = sums + (done + i) * row_floats;
      float *target = pixels + i * tile_width * CHUNK;
      if (row_floats == CHUNK) {
        transform_output_chunk(p, source, stride, target, CHUNK);
        continue;
      }
      int64_t column = 0;
      if (row_floats >= CHUNK / 2) {
        transform_output_chunk(p, source, stride, target, CHUNK / 2);
        column = CHUNK / 2;
      }
      if (column < row_floats) transform_output_chunk(p, source + column, stride, target + column, ASH_PANEL);
    }
    const int64_t top = band % p->tiles_down * tile_height, left = across * tile_width;
    for (int64_t y = top; y < min(top + tile_height, height); y++) {
      args->epilogue(args->context, pixels + (y - top) * RUN_PIXELS * CHUNK, CHUNK, 0,
                     (band / p->tiles_down * height + y) * width + left, min(run * tile_width, width - left),
                     columns.start, columns.length);
    }
  }
}

static void multiply_and_finish(const plan *p, span tiles, int64_t column, const float *inputs, int64_t inputs_stride,
                                float *scratch) {
  const ash_convolution_args *args = p->args;
  const span columns = {column, min(p->block_columns, args->output_channels - column)};
  const int64_t point_bytes = args->channels * PANEL_ROW_BYTES;
  const char *weights = (const char *)(p->header + 1);
  block_product part = {
      .a_stride = p->channel_stride,
      .format = ASH_F32,
      .b_panel_bytes = p->points * point_bytes,
      .c_stride = round_up(columns.length, ASH_PANEL),
      .rows = tiles.length,
      .panels = divide_up(columns.length, ASH_PANEL),
      .depth = args->channels,
  };
  const int64_t sums_stride = point_stride(tiles.length, part.c_stride);
  const char *first = weights + column / ASH_PANEL * part.b_panel_bytes;
  const char *next_block = column + columns.length < args->output_channels ? first + part.panels * part.b_panel_bytes : weights;
  for (int64_t point = 0; point < p->points; point++) {
    part.a = inputs + point * inputs_stride;
    part.b = first + point * point_bytes;
    part.next_b = point + 1 < p->points ? part.b + point_bytes : next_block;
    part.c = scratch + point * sums_stride;
    ash_multiply_block(&part);
  }
  finish_tiles(p, tiles, columns, scratch, sums_stride, scratch + p->sums_floats);
}

static span tiles_of(const plan *p, int64_t blocks, int64_t block) {
  span share = even_share(p->tiles.length, blocks, block);
  return (span){p->tiles.start + share.start, share.length};
}

static void whole_block_task(const void *context, int64_t task, int32_t thread) {
  const plan *p = context;
  const span tiles = tiles_of(p, p->row_blocks, task);
  const int64_t stride = point_stride(tiles.length, p->channel_stride);
  float *inputs = p->thread_scratch + thread * p->thread_floats;
  transform_inputs(p, tiles, inputs, stride);
  for (int64_t column = 0; column < p->args->output_channels; column += p->block_columns) {
    multiply_and_finish(p, tiles, column, inputs, stride, inputs + p->inputs_floats);
  }
}

static void shared_input_task(const void *context, int64_t task, int32_t thread) {
  const plan *p = context;
  (void)thread;
  transform_inputs(p, (span){p->tiles.start + task, 1}, p->shared_inputs + task * p->channel_stride,
                   point_stride(p->tiles.length, p->channel_stride));
}

static void shared_output_task(const void *context, int64_t task, int32_t thread) {
  const plan *p = context;
  const span tiles = tiles_of(p, p->row_blocks, task % p->row_blocks);
  multiply_and_finish(p, tiles, task / p->row_blocks * p->block_columns,
                      p->shared_inputs + (tiles.start - p->tiles.start) * p->channel_stride,
                      point_stride(p->tiles.length, p->channel_stride), p->thread_scratch + thread * p->thread_floats);
}

static void reserve_blocks(plan *p, int64_t tiles) {
  p->inputs_floats = p->points * (tiles * p->channel_stride + ASH_PANEL);
  p->sums_floats = p->points * (tiles * p->block_columns + ASH_PANEL);
  p->thread_floats = p->sums_floats + p->header->output[0].rows * RUN_PIXELS * CHUNK;
}

/* For small filters: each task takes a few tiles all the way, and reads all the weights from the shared cache. */
static void run_whole_blocks(ash_call *call, plan *p, int64_t tiles, int64_t threads) {
  p->tiles = (span){0, tiles};
  p->row_blocks = min(tiles, round_up(divide_up(tiles, T[6]), threads));
  p->block_columns = BLOCK_COLUMNS;
  reserve_blocks(p, divide_up(tiles, p->row_blocks));
  p->thread_floats += p->inputs_floats;
  p->thread_scratch = p->args->scratch;
  run_tasks(call, threads, whole_block_task, p, p->row_blocks);
}

/* For large filters: threads share many transformed tiles, and each reads only its own columns of the weights. */
static void run_shared_blocks(ash_call *call, plan *p, int64_t tiles, int64_t threads) {
  const int64_t blocks = divide_up(tiles, T[7]), columns = p->args->output_channels;
  p->block_columns = columns % (threads * BLOCK_COLUMNS) == 0 ? T[9] : BLOCK_COLUMNS / 2;
  p->column_blocks = divide_up(columns, p->block_columns);
  reserve_blocks(p, divide_up(tiles, blocks));
  p->shared_inputs = p->args->scratch;
  p->thread_scratch = p->shared_inputs + p->inputs_floats;
  for (int64_t block = 0; block < blocks; block++) {
    p->tiles = even_share(tiles, blocks, block);
    p->row_blocks = min(divide_up(threads, p->column_blocks), divide_up(p->tiles.length, TILE_ROWS));
    run_tasks(call, threads, shared_input_task, p, p->tiles.length);
    run_tasks(call, threads, shared_output_task, p, p->row_blocks * p->column_blocks);
  }
}

void ash_winograd_convolution(ash_call *call, const ash_convolution_args *args) {
  const filter_header *header = args->filter.data;
  plan p = {
      .args = args,
      .header = header,
      .tiles_down = divide_up(args->output_size[1], header->output[0].rows),
      .tiles_across = divide_up(args->output_size[2], header->output[1].rows),
      .points = header->input[0].rows * header->input[1].rows,
      .channel_stride = round_up(args->channels, ASH_PANEL),
  };
  const int64_t tiles = args->batch * p.tiles_down * p.tiles_across;
  const int64_t weights = p.points * args->channels * args->output_channels;
  const int64_t threads = useful_threads(call, (double)weights * (tiles + 4));
  if (weights <= T[8]) {
    run_whole_blocks(call, &p, tiles, threads);
  } else {
    run_shared_blocks(call, &p, tiles, threads);
  }
}
