/* Convolution as a product whose left-hand side, one row of patch values for each output pixel, is never built whole. */
#include "internal.h"

typedef struct position {
  int64_t z, y, x;
} position;

/* Copies values `from` to `from + count` of one row of a patch: kernel[2] pixels of `channels` values each. */
ASH_INLINE void gather_line(const ash_convolution_args *args, const float *line, int64_t x, int64_t channels,
                            int64_t from, int64_t count, float *target) {
  const int64_t width = args->input_size[2], dilation = args->dilation[2];
  if (x >= 0 && x + args->kernel[2] <= width && dilation == 1 && channels == args->pixel_stride) {
    copy_floats(target, line + x * channels + from, count);
    return;
  }
  x += from / channels * dilation;
  for (int64_t channel = from % channels; count > 0; channel = 0, x += dilation) {
    int64_t length = min(count, channels - channel);
    if (x >= 0 && x < width) {
      copy_floats(target, line + x * args->pixel_stride + channel, length);
    } else {
      fill_floats(target, 0, length);
    }
    target += length;
    count -= length;
  }
}

static void gather_patches(const void *source, int64_t group, span rows, span depth, float *block, int64_t stride) {
  const ash_convolution_args local = *(const ash_convolution_args *)source, *args = &local;
  const int64_t *in = args->input_size, *out = args->output_size;
  const int64_t channels = args->channels / args->groups, line_values = args->kernel[2] * channels;

  /* Pixels that share an output row share the lines of input that they read. */
  for (int64_t done = 0, run; done < rows.length; done += run) {
    const int64_t pixel = rows.start + done, row = pixel / out[2], image = row / out[1] / out[0];
    const position at = {row / out[1] % out[0], row % out[1], pixel % out[2]};
    run = min(rows.length - done, out[2] - at.x);

    for (int64_t k = 0, count; k < depth.length; k += count) {
      const int64_t line_number = (depth.start + k) / line_values, from = (depth.start + k) % line_values;
      const int64_t z = at.z * args->stride[0] - args->padding[0] + line_number / args->kernel[1] * args->dilation[0];
      const int64_t y = at.y * args->stride[1] - args->padding[1] + line_number % args->kernel[1] * args->dilation[1];
      float *target = block + done * stride + k;
      count = min(depth.length - k, line_values - from);
      if (z < 0 || z >= in[0] || y < 0 || y >= in[1]) {
        for (int64_t i = 0; i < run; i++) fill_floats(target + i * stride, 0, count);
        continue;
      }
      const float *line = args->input + ((image * in[0] + z) * in[1] + y) * in[2] * args->pixel_stride;
      for (int64_t i = 0; i < run; i++) {
        int64_t x = (at.x + i) * args->stride[2] - args->padding[2];
        gather_line(args, line + group * channels, x, channels, from, count, target + i * stride);
      }
    }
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

void ash_convolution(ash_call *call, const ash_convolution_args *args) {
  const int64_t pixels = args->batch * args->output_size[0] * args->output_size[1] * args->output_size[2];
  const int64_t channels = args->channels / args->groups, columns = args->output_channels / args->groups;
  if (pixels == 0) return;
  if (args->filter.format == ASH_WINOGRAD) {
    ash_winograd_convolution(call, args);
    return;
  }
  if (args->groups > 1 && channels == 1 && columns == 1) {
    ash_depthwise_convolution(call, args);
    return;
  }
  const int pointwise = is_pointwise(args);
  const ash_matmul_args product = {
      .a = pointwise ? (const void *)args->input : args,
      .a_stride = args->pixel_stride,
      .b = args->filter,
      .rows = pixels,
      .columns = columns,
      .depth = args->kernel[0] * args->kernel[1] * args->kernel[2] * channels,
      .batch = {1, args->groups},
      .a_batch_stride = {0, channels},
      .b_batch_stride = {0, args->filter.format == ASH_STRIDED ? columns * args->filter.column_stride : 1},
      .scratch = args->scratch,
      .epilogue = finish_group,
      .context = args,
  };
  ash_gathered_matmul(call, &product, pointwise ? 0 : gather_patches);
}
