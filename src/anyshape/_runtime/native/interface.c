#include "interface.h"

#include <stdlib.h>
#include <string.h>

#include "tensor.h"

enum { FLAG_MUTATED = 1 };

/* Once it has failed, a reader gives only values that are safe to go on with. */
typedef struct reader {
  ash_span rest;
  bool failed, out_of_memory;
} reader;

static void skip(reader *from, size_t size) {
  from->rest.bytes += size;
  from->rest.size -= size;
}

static int64_t read_number(reader *from, int64_t low, int64_t high) {
  int64_t value = low;
  if (from->rest.size < sizeof value) from->failed = true;
  if (from->failed) return low;
  memcpy(&value, from->rest.bytes, sizeof value);
  skip(from, sizeof value);
  if (value < low || value > high) from->failed = true;
  return from->failed ? low : value;
}

static const char *read_text(reader *from) {
  const char *text = (const char *)from->rest.bytes;
  if (!from->rest.size || !memchr(text, 0, from->rest.size)) from->failed = true;
  if (from->failed) return "";
  skip(from, strlen(text) + 1);
  return text;
}

/* Every item of a list takes a byte at least, which bounds what a damaged count can allocate. */
static int32_t read_count(reader *from) {
  return (int32_t)read_number(from, 0, from->rest.size < INT32_MAX ? (int64_t)from->rest.size : INT32_MAX);
}

static void *start_list(reader *from, int32_t *count, size_t item_size) {
  *count = read_count(from);
  void *items = calloc((size_t)*count + 1, item_size);
  if (!items) {
    from->failed = from->out_of_memory = true;
    *count = 0;
  }
  return items;
}

static void read_tensor(reader *from, ash_tensor_info *tensor) {
  tensor->name = read_text(from);
  tensor->dtype = (int32_t)read_number(from, 0, ASH_DTYPE_COUNT - 1);
  tensor->mutated = read_number(from, 0, INT32_MAX) & FLAG_MUTATED;
  tensor->most_bytes = read_number(from, -1, INT64_MAX);
  tensor->rank = (int32_t)read_number(from, 0, ASH_RANK_LIMIT);
  for (int32_t axis = 0; axis < tensor->rank; axis++) {
    tensor->dims[axis] = read_number(from, -1, INT64_MAX);
    tensor->dim_texts[axis] = read_text(from);
  }
}

static ash_tensor_info *read_tensors(reader *from, int32_t *count) {
  ash_tensor_info *tensors = start_list(from, count, sizeof *tensors);
  for (int32_t index = 0; index < *count; index++) read_tensor(from, &tensors[index]);
  return tensors;
}

static int32_t find_size(reader *from, const ash_interface *interface, const char *name) {
  for (int32_t index = 0; index < interface->size_count; index++)
    if (!strcmp(interface->sizes[index].name, name)) return index;
  from->failed = true;
  return -1;
}

static void read_state(reader *from, const ash_interface *interface, ash_state_info *state, size_t weight_bytes) {
  const ash_tensor_info *tensor = &state->tensor;
  read_tensor(from, &state->tensor);
  state->growing_axis = read_number(from, -1, tensor->rank - 1);
  state->initial_offset = read_number(from, -1, (int64_t)weight_bytes);
  int64_t least_dims[ASH_RANK_LIMIT];
  for (int32_t axis = 0; axis < tensor->rank; axis++) {
    const bool is_size = tensor->dims[axis] < 0 && axis != state->growing_axis;
    state->dim_sizes[axis] = is_size ? find_size(from, interface, tensor->dim_texts[axis]) : -1;
    state->is_sized |= is_size;
    least_dims[axis] = tensor->dims[axis] < 0 ? 0 : tensor->dims[axis];
  }
  int64_t bytes = ash_tensor_bytes(tensor->dtype, tensor->rank, least_dims);
  from->failed |= bytes < 0;
  if (state->growing_axis < 0 && state->initial_offset >= 0)
    from->failed |= state->is_sized || bytes > (int64_t)weight_bytes - state->initial_offset;
}

/* The index of one of the tensors from `first` to before `end`, which must have this type and rank. */
static int32_t read_part(reader *from, const ash_tensor_info *tensors, int32_t first, int32_t end, int32_t dtype,
                         int32_t rank) {
  const int32_t index = (int32_t)read_number(from, first, end - 1);
  from->failed = from->failed || tensors[index].dtype != dtype || tensors[index].rank != rank;
  return index;
}

static void read_list(reader *from, ash_column *column, const ash_tensor_info *tensors, int32_t first, int32_t end) {
  ash_tensor_info *item = &column->info;
  for (int32_t level = 0; level < item->list_depth; level++)
    column->lengths[level] = read_part(from, tensors, first, end, ASH_I64, level > 0);
  from->failed |= item->rank == 0 || item->mutated;
  if (from->failed) return;
  item->rank--;
  item->most_bytes = -1;
  column->own_axes = (uint32_t)read_number(from, 0, (1 << item->rank) - 1);
  for (int32_t axis = 0; axis < item->rank; axis++) {
    const bool is_own = column->own_axes >> axis & 1;
    item->dims[axis] = is_own ? -1 : item->dims[axis + 1];
    item->dim_texts[axis] = is_own ? "?" : item->dim_texts[axis + 1];
  }
  if (!column->own_axes) return;
  column->elements = read_part(from, tensors, first, end, item->dtype, 1);
  column->extents = read_part(from, tensors, first, end, ASH_I64, 2);
}

/* Where the section has ended, there are no lists, and callers see every tensor. */
static ash_column *read_columns(reader *from, const ash_tensor_info *tensors, int32_t tensor_count, int32_t *count) {
  const bool has_lists = from->rest.size > 0;
  *count = has_lists ? (int32_t)read_number(from, 0, tensor_count) : tensor_count;
  ash_column *columns = calloc((size_t)*count + 1, sizeof *columns);
  if (!columns) from->failed = from->out_of_memory = true;
  for (int32_t index = 0; !from->failed && index < *count; index++) {
    ash_column *column = &columns[index];
    *column = (ash_column){.info = tensors[index], .elements = index};
    if (has_lists) column->info.list_depth = (int32_t)read_number(from, 0, ASH_MOST_LIST_DEPTH);
    if (column->info.list_depth) read_list(from, column, tensors, *count, tensor_count);
  }
  return columns;
}

ash_status ash_interface_read(ash_interface *interface, ash_span section, size_t weight_bytes) {
  reader *from = &(reader){.rest = section};
  interface->signature = read_text(from);
  interface->variants = start_list(from, &interface->variant_count, sizeof *interface->variants);
  interface->step_count = (int32_t)read_number(from, 0, INT32_MAX);
  interface->memory_is_exact = read_number(from, 0, 1);
  interface->unbounded_size = read_text(from);
  interface->ceiling = read_number(from, -1, INT64_MAX);
  interface->ceiling_per_thread = read_number(from, 0, INT64_MAX);

  interface->sizes = start_list(from, &interface->size_count, sizeof *interface->sizes);
  for (int32_t index = 0; index < interface->size_count; index++) {
    ash_size_info *size = &interface->sizes[index];
    size->name = read_text(from);
    size->low = read_number(from, INT64_MIN, INT64_MAX);
    size->high = read_number(from, INT64_MIN, INT64_MAX);
  }
  interface->inputs = read_tensors(from, &interface->input_count);
  interface->results = read_tensors(from, &interface->result_count);
  interface->states = start_list(from, &interface->state_count, sizeof *interface->states);
  for (int32_t index = 0; index < interface->state_count; index++)
    read_state(from, interface, &interface->states[index], weight_bytes);

  int32_t host_count = read_count(from);
  interface->first_engine = host_count ? read_text(from) : "";
  while (--host_count > 0) read_text(from);
  for (int32_t index = 0; index < interface->variant_count; index++) {
    interface->variants[index] = read_text(from);
    from->failed |= strlen(interface->variants[index]) != (size_t)interface->result_count;
  }
  from->failed |= interface->variant_count == 0;
  interface->passed = read_columns(from, interface->inputs, interface->input_count, &interface->passed_count);
  interface->returned = read_columns(from, interface->results, interface->result_count, &interface->returned_count);
  return from->out_of_memory ? ASH_OUT_OF_MEMORY : from->failed ? ASH_BAD_FILE : ASH_OK;
}

void ash_interface_free(ash_interface *interface) {
  free(interface->variants);
  free(interface->sizes);
  free(interface->inputs);
  free(interface->results);
  free(interface->passed);
  free(interface->returned);
  free(interface->states);
}
