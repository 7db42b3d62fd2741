/* The kernels whose rows can be stacked (ash_together.h). */
#include "ash_together.h"

static int64_t element_bytes(const ash_matmul_args *args) { return args->b.format == ASH_EXACT ? 1 : sizeof(float); }

static int have_same_weights(const void *args, const void *other_args) {
  const ash_matmul_args *x = args, *y = other_args;
  return x->b.data == y->b.data && x->b.format == y->b.format && x->columns == y->columns && x->depth == y->depth;
}

static ash_stack read_rows(const void *args) {
  const ash_matmul_args *x = args;
  const int64_t element = element_bytes(x);
  return (ash_stack){x->a, 1, x->rows, x->depth * element, 0, x->a_stride * element, x->epilogue, x->context, 0};
}

static void write_rows(void *args, const ash_stack *stack) {
  ash_matmul_args *x = args;
  x->a = stack->data;
  x->rows = stack->rows;
  x->a_stride = stack->row_pitch / element_bytes(x);
  x->epilogue = stack->epilogue;
  x->context = stack->context;
}

const ash_stacking ash_matmul_stacking = {&ash_matmul, sizeof(ash_matmul_args), have_same_weights, read_rows,
                                          write_rows};

static int are_same_heads(const ash_heads *x, const ash_heads *y) {
  return x->data == y->data && x->head_stride == y->head_stride && x->row_stride == y->row_stride &&
         x->is_half == y->is_half;
}

/* Neither has a bias, offsets or a causal mask, which would tell their queries apart. */
static int have_same_keys(const void *args, const void *other_args) {
  const ash_attention_args *x = args, *y = other_args;
  const int same_sizes = x->batch == 1 && y->batch == 1 && x->heads == y->heads && x->key_heads == y->key_heads &&
                         x->keys == y->keys && x->depth == y->depth && x->value_depth == y->value_depth;
  const int same_formula =
      x->scale == y->scale && x->hiding == y->hiding && x->zeroed_rows == y->zeroed_rows && x->in_int16 == y->in_int16;
  return same_sizes && same_formula && are_same_heads(&x->key, &y->key) && are_same_heads(&x->value, &y->value);
}

static ash_stack read_queries(const void *args) {
  const ash_attention_args *x = args;
  const int64_t element = sizeof(float);
  return (ash_stack){x->query.data, x->heads, x->queries, x->depth * element, x->query.head_stride * element,
                     x->query.row_stride * element, x->epilogue, x->context, x->shared};
}

static void write_queries(void *args, const ash_stack *stack) {
  ash_attention_args *x = args;
  x->query.data = stack->data;
  x->query.head_stride = stack->plane_pitch / (int64_t)sizeof(float);
  x->query.row_stride = stack->row_pitch / (int64_t)sizeof(float);
  x->queries = stack->rows;
  x->epilogue = stack->epilogue;
  x->context = stack->context;
  x->shared = stack->shared_scratch;
}

const ash_stacking ash_attention_stacking = {&ash_attention, sizeof(ash_attention_args), have_same_keys, read_queries,
                                             write_queries};
