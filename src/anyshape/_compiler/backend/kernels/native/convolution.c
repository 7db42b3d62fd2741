/* Convolution as a product whose left-hand side, one row of patch values for each output pixel, is built in parts. */
#include "internal.h"

typedef struct position {
  int64_t z, y, x;
} position;

/* Here and below, `size` is that of an element, and a constant. */
ASH_INLINE void copy_elements(char *target, const char *source, int64_t count, int size) {
  if (size == 1) copy_bytes(target, source, count);
  if (size != 1) copy_floats((float *)target, (const float *)source, count);
}

ASH_INLINE void clear_elements(char *target, int64_t count, int size) { __builtin_memset(target, 0, count * size); }

/* Copies the same piece of the patches of `pixels` neighbours: values `from` to `from + count` of a stretch of `taps`
 * adjacent input pixels, which for the first neighbour starts at `x`. */
ASH_INLINE void gather_piece(const ash_convolution_args *args, const char *line, int64_t x, int64_t taps, int64_t from,
                             int64_t count, int64_t pixels, char *target, int64_t stride, int size) {
  const int64_t width = args->input_size[2], step = args->stride[2], pixel_stride = args->pixel_stride;
  for (int64_t i = 0, run; i < pixels; i += run, x += run * step, target += run * stride * size) {
    const char *source = line + (x * pixel_stride + from) * size;
    if (x >= 0 && x + taps <= width) {
      const int64_t last = x + (pixels - i - 1) * step + taps;
      run = last <= width ? pixels - i : (width - taps - x) / step + 1;
      for (int64_t n = 0; n < run; n++) {
        copy_elements(target + n * stride * size, source + n * step * pixel_stride * size, count, size);
      }
    } else {
      const int64_t first = max(0, -x * pixel_stride - from), end = min(count, (width - x) * pixel_stride - from);
      clear_elements(target, count, size);
      if (first < end) copy_elements(target + first * size, source + first * size, end - first, size);
      run = 1;
    }
  }
}

ASH_INLINE void gather_patches(const ash_convolution_args *args, int64_t group, span rows, span depth, char *block,
                               int64_t stride, int size) {
  const int64_t *in = args->input_size, *out = args->output_size, *kernel = args->kernel;
  const int64_t channels = args->channels / args->groups;
  const int64_t adjacent_taps = args->dilation[2] == 1 && channels == args->pixel_stride ? kernel[2] : 1;
  const int64_t stretch = adjacent_taps * channels;

  /* Pixels that share an output row share the lines of input that they read. */
  for (int64_t done = 0, run; done < rows.length; done += run) {
    const int64_t pixel = rows.start + done, row = pixel / out[2], image = row / out[1] / out[0];
    const position at = {row / out[1] % out[0], row % out[1], pixel % out[2]};
    run = min(rows.length - done, out[2] - at.x);

    for (int64_t k = 0, count; k < depth.length; k += count) {
      const int64_t first_tap = (depth.start + k) / stretch * adjacent_taps, from = (depth.start + k) % stretch;
      const position tap = {first_tap / kernel[2] / kernel[1], first_tap / kernel[2] % kernel[1],
                            first_tap % kernel[2]};
      const int64_t z = at.z * args->stride[0] - args->padding[0] + tap.z * args->dilation[0];
      const int64_t y = at.y * args->stride[1] - args->padding[1] + tap.y * args->dilation[1];
      const int64_t x = at.x * args->stride[2] - args->padding[2] + tap.x * args->dilation[2];
      char *target = block + (done * stride + k) * size;
      count = min(depth.length - k, stretch - from);
      if (z < 0 || z >= in[0] || y < 0 || y >= in[1]) {
        for (int64_t i = 0; i < run; i++) clear_elements(target + i * stride * size, count, size);
      } else {
        const int64_t line = ((image * in[0] + z) * in[1] + y) * in[2] * args->pixel_stride + group * channels;
        const char *source = (const char *)args->input + line * size;
        gather_piece(args, source, x, adjacent_taps, from, count, run, target, stride, size);
      }
    }
  }
}

void ash_gather_patches(const void *source, int64_t group, span rows, span depth, void *block, int64_t stride) {
  const ash_convolution_args *args = source;
  if (args->filter.format == ASH_EXACT) {
    gather_patches(args, group, rows, depth, block, stride, 1);
  } else {
    gather_patches(args, group, rows, depth, block, stride, sizeof(float));
  }
}

static void finish_group(const void *context, const float *block, int64_t stride, int64_t group, int64_t row,
                         int64_t rows, int64_t column, int64_t columns) {
  const ash_convolution_args *args = context;
  column += group * (args->output_channels / args->groups);
  args->epilogue(args->context, block, stride, 0, row, rows, column, columns);
}

/* Whether each output pixel reads just the input pixel of the same number. */
static int is_pointwise(const ash_convolution_args *args) {
  for (int axis = 0; axis < 3; axis++) {
    if (args->kernel[axis] != 1 || args->stride[axis] != 1 || args->padding[axis] != 0) return 0;
    if (args->input_size[axis] != args->output_size[axis]) return 0;
  }
  return 1;
}

static const ash_kernel *special_form(const ash_convolution_args *args) {
  if (args->filter.format == ASH_WINOGRAD) return &ash_winograd;
  const int is_depthwise = args->groups > 1 && args->channels == args->groups && args->output_channels == args->groups;
  return is_depthwise ? &ash_depthwise : 0;
}

static int64_t depth_of(const ash_convolution_args *args) {
  return args->kernel[0] * args->kernel[1] * args->kernel[2] * (args->channels / args->groups);
}

static double work(const void *context) {
  const ash_convolution_args *args = context;
  if (special_form(args)) return special_form(args)->work(args);
  return (double)(args->rows + 4) * args->output_channels * (depth_of(args) + 8);
}

static void cut(const void *context, int64_t phase, int64_t threads, ash_tiling *tiling) {
  const ash_convolution_args *args = context;
  if (args->rows == 0) return;
  if (special_form(args)) {
    special_form(args)->cut(args, phase, threads, tiling);
    return;
  }
  const int64_t channels = args->channels / args->groups, columns = args->output_channels / args->groups;
  const int pointwise = is_pointwise(args);
  const ash_matmul_args product = {
      .a = pointwise ? args->input : args,
      .a_stride = args->pixel_stride,
      .b = args->filter,
      .first_row = args->first_row,
      .rows = args->rows,
      .columns = columns,
      .depth = depth_of(args),
      .batch = {1, args->groups},
      .a_batch_stride = {0, channels},
      .b_batch_stride = {0, args->filter.format == ASH_STRIDED ? columns * args->filter.column_stride : 1},
      .epilogue = finish_group,
      .context = args,
  };
  ash_cut_product(&product, pointwise ? 0 : ash_gather_patches, threads, tiling);
}

const ash_kernel ash_convolution = {work, cut};
