/* The product in a recurrent loop, whose weights stay in the cores' caches from one iteration to the next.
 *
 * A thread gets the same columns each time. Odd iterations read them backwards, so what a cache could not hold is read
 * last. Nothing is prefetched, which with the weights in L2 would only read each twice.
 */
#include "internal.h"

enum {
  GROUP_COLUMNS = WIDEST_TILE * ASH_PANEL,
  MOST_ROWS = LANES == 16 ? 12 : 3, /* with more, the plain product is as fast or faster */
  CACHES_READ = 3,                  /* how many times a core's cache a thread's share of the weights may be */
};

typedef struct plan {
  const ash_resident_matmul_args *args;
  int64_t shares;
} plan;

static void multiply_group(const ash_resident_matmul_args *args, int64_t group, float *sums) {
  const int64_t column = group * GROUP_COLUMNS, columns = min(GROUP_COLUMNS, args->columns - column);
  const int64_t panels = divide_up(columns, ASH_PANEL), b_panel_bytes = panel_bytes(ASH_F32, args->depth);
  ash_multiply_block(&(block_product){
      .a = args->a,
      .a_stride = args->a_stride,
      .b = (const char *)args->b + column / ASH_PANEL * b_panel_bytes,
      .format = ASH_F32,
      .b_panel_bytes = b_panel_bytes,
      .c = sums,
      .c_stride = panels * ASH_PANEL,
      .rows = args->rows,
      .panels = panels,
      .depth = args->depth,
  });
  args->epilogue(args->context, sums, panels * ASH_PANEL, 0, 0, args->rows, column, columns);
}

static void multiply_share(const void *context, int64_t share, float *scratch) {
  const plan *p = context;
  const span groups = even_share(divide_up(p->args->columns, GROUP_COLUMNS), p->shares, share);
  for (int64_t n = 0; n < groups.length; n++)
    multiply_group(p->args, groups.start + (p->args->iteration % 2 ? groups.length - 1 - n : n), scratch);
}

static ash_matmul_args as_plain_product(const ash_resident_matmul_args *args) {
  return (ash_matmul_args){
      .a = args->a,
      .a_stride = args->a_stride,
      .b = {args->b, ASH_F32},
      .rows = args->rows,
      .columns = args->columns,
      .depth = args->depth,
      .batch = {1, 1},
      .epilogue = args->epilogue,
      .context = args->context,
  };
}

static double work(const void *args) {
  const ash_matmul_args product = as_plain_product(args);
  return ash_matmul.work(&product);
}

static void cut(const void *context, int64_t phase, int64_t threads, ash_tiling *tiling) {
  const ash_resident_matmul_args *args = context;
  if (args->rows == 0 || args->rows > MOST_ROWS || args->loop_bytes > threads * CACHES_READ * ASH_CORE_CACHE_BYTES) {
    const ash_matmul_args product = as_plain_product(args);
    ash_matmul.cut(&product, phase, threads, tiling);
    return;
  }
  tiling->tiles = min(threads, divide_up(args->columns, GROUP_COLUMNS));
  tiling->tile = multiply_share;
  *PLAN_IN(tiling, plan) = (plan){args, tiling->tiles};
}

const ash_kernel ash_resident_matmul = {work, cut};
