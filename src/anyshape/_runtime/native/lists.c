#include "lists.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "blocks.h"
#include "error.h"
#include "tensor.h"

static const char EACH[] = "[*]";

typedef struct item_name {
  char text[200];
} item_name;

/* One walk over a list checks it and takes its measure. A second copies it. */
typedef struct packer {
  ash_session *session;
  const ash_column *column;
  ash_error *error;
  int64_t positions[ASH_MOST_LIST_DEPTH];  /* of the item that the walk has reached */
  int64_t counts[ASH_MOST_LIST_DEPTH + 1]; /* of the lists so far at each level, and last of the items */
  int64_t bytes;                           /* of the items so far */
  const ash_tensor *first;
  int64_t first_positions[ASH_MOST_LIST_DEPTH];
} packer;

/* "targets[*]['boxes']" at position 2 is "targets[2]['boxes']", and with no position it is "targets". */
static item_name name_at(const ash_column *column, const int64_t *positions, int32_t level) {
  item_name name = {""};
  const char *rest = column->info.name;
  for (int32_t at = 0; at <= level; at++) {
    const char *each = at < column->info.list_depth ? strstr(rest, EACH) : NULL;
    const size_t used = strlen(name.text), room = sizeof name.text - used;
    const int length = (int)(each ? (size_t)(each - rest) : strlen(rest));
    if (each && at < level) snprintf(name.text + used, room, "%.*s[%" PRId64 "]", length, rest, positions[at]);
    else snprintf(name.text + used, room, "%.*s", length, rest);
    if (!each) break;
    rest = each + strlen(EACH);
  }
  return name;
}

/* The loader has bounded the depth, but a compiler that unrolls the recursion cannot know that, and warns. */
static bool is_list_at(const ash_column *column, int32_t level) {
  return level < column->info.list_depth && level < ASH_MOST_LIST_DEPTH;
}

static bool is_own(const ash_column *column, int32_t axis) { return column->own_axes >> axis & 1; }

static ash_status check_dims(const packer *self, const ash_tensor *item, const char *name) {
  const ash_tensor_info *wanted = &self->column->info;
  for (int32_t axis = 0; axis < item->rank; axis++) {
    const int64_t got = item->dims[axis], fixed = wanted->dims[axis], first = self->first->dims[axis];
    if (fixed >= 0 && got != fixed)
      return ash_refuse(self->error, ASH_BAD_INPUT, "input '%s', dim %" PRId32 ": got %" PRId64 ", expected %" PRId64,
                        name, axis, got, fixed);
    if (!is_own(self->column, axis) && got != first)
      return ash_refuse(self->error, ASH_BAD_INPUT,
                        "input '%s', dim %" PRId32 ": got %" PRId64 ", but '%s' is %" PRId64
                        " (from input '%s', dim %" PRId32 ")",
                        name, axis, got, wanted->dim_texts[axis], first,
                        name_at(self->column, self->first_positions, wanted->list_depth).text, axis);
  }
  return ASH_OK;
}

static ash_status check_item(packer *self, const ash_tensor *item, const char *name) {
  if (ash_check_tensor(item, &self->column->info, name, self->error) || check_dims(self, item, name))
    return ASH_BAD_INPUT;
  const int64_t bytes = ash_tensor_bytes(item->dtype, item->rank, item->dims);
  const char *written = ash_written_input(self->session, item->data, (size_t)bytes);
  if (written)
    return ash_refuse(self->error, ASH_BAD_INPUT,
                      "input '%s': the model writes to it, but it shares memory with input '%s'", written, name);
  int64_t total;
  if (__builtin_add_overflow(self->bytes, bytes, &total))
    return ash_refuse(self->error, ASH_BAD_INPUT, "input '%s': the size of its list overflows 64 bits", name);
  self->bytes = total;
  return ASH_OK;
}

static ash_status check_list(const packer *self, const ash_tensor *list, int32_t level, const char *name) {
  if (list->dtype != ASH_LIST)
    return ash_refuse(self->error, ASH_BAD_INPUT, "input '%s': got a tensor, expected a list", name);
  if (list->rank != 1 || list->dims[0] < 0 || (list->dims[0] && !list->data))
    return ash_refuse(self->error, ASH_BAD_INPUT, "input '%s': a list has rank 1, its length, and its items as data",
                      name);
  /* Another column of the same list may have set the lengths. All that this walk has passed agreed with them. */
  const int64_t *lengths = self->session->input_copies[self->column->lengths[level]];
  if (lengths && lengths[self->counts[level]] != list->dims[0])
    return ash_refuse(self->error, ASH_BAD_INPUT,
                      "input '%s': got %" PRId64 " items for '%s', but %" PRId64 " for the inputs before it", name,
                      list->dims[0], self->column->info.name, lengths[self->counts[level]]);
  return ASH_OK;
}

static ash_status check_node(packer *self, const ash_tensor *node, int32_t level, const char *name) {
  return is_list_at(self->column, level) ? check_list(self, node, level, name) : check_item(self, node, name);
}

static ash_status measure(packer *self, const ash_tensor *node, int32_t level) {
  const bool is_list = is_list_at(self->column, level);
  if (!is_list && !self->first) {
    self->first = node;
    memcpy(self->first_positions, self->positions, sizeof self->positions);
  }
  /* Spelling a name costs more than the checks, so it is done only to repeat one that has failed. */
  if (check_node(self, node, level, ""))
    return check_node(self, node, level, name_at(self->column, self->positions, level).text);
  self->counts[level]++;
  for (int64_t at = 0; is_list && at < node->dims[0]; at++) {
    self->positions[level] = at;
    if (measure(self, (const ash_tensor *)node->data + at, level + 1)) return ASH_BAD_INPUT;
  }
  return ASH_OK;
}

static void copy(packer *self, const ash_tensor *node, int32_t level) {
  const ash_column *column = self->column;
  ash_value *inputs = self->session->inputs;
  const int64_t place = self->counts[level]++;
  if (is_list_at(column, level)) {
    ((int64_t *)inputs[column->lengths[level]].data)[place] = node->dims[0];
    for (int64_t at = 0; at < node->dims[0]; at++) copy(self, (const ash_tensor *)node->data + at, level + 1);
    return;
  }
  const int64_t bytes = ash_tensor_bytes(node->dtype, node->rank, node->dims);
  if (bytes) memcpy((char *)inputs[column->elements].data + self->bytes, node->data, (size_t)bytes);
  self->bytes += bytes;
  if (!column->own_axes) return;
  int64_t *extents = (int64_t *)inputs[column->extents].data + place * __builtin_popcount(column->own_axes);
  for (int32_t axis = 0; axis < node->rank; axis++)
    if (is_own(column, axis)) *extents++ = node->dims[axis];
}

/* Gives an input these dims and storage for them, unless another column has. */
static bool provide(ash_session *session, int32_t index, const int64_t *dims) {
  const ash_tensor_info *info = &session->model->interface.inputs[index];
  if (session->input_copies[index]) return true;
  const int64_t bytes = ash_tensor_bytes(info->dtype, info->rank, dims);
  ash_value *value = &session->inputs[index];
  *value = (ash_value){bytes < 0 ? NULL : ash_block_take(bytes), info->dtype, info->rank, {0}};
  memcpy(value->dims, dims, (size_t)info->rank * sizeof *dims);
  return (session->input_copies[index] = value->data);
}

ash_status ash_pack_list(ash_session *session, int32_t index, const ash_tensor *list, ash_error *error) {
  const ash_column *column = &session->model->interface.passed[index];
  const ash_tensor_info *info = &column->info;
  packer measured = {session, column, error};
  if (measure(&measured, list, 0)) return ASH_BAD_INPUT;

  /* Without an item, the dims are unknown, and generated code does not read them. */
  int64_t dims[ASH_RANK_LIMIT] = {measured.counts[info->list_depth]};
  for (int32_t axis = 0; measured.first && axis < info->rank; axis++)
    dims[1 + axis] = is_own(column, axis) ? 0 : measured.first->dims[axis];
  bool good = provide(session, index, dims);
  for (int32_t level = 0; level < info->list_depth; level++)
    good = good && provide(session, column->lengths[level], &measured.counts[level]);
  if (column->own_axes)
    good = good && provide(session, column->elements, &(int64_t){measured.bytes / ash_dtype_bytes(info->dtype)}) &&
           provide(session, column->extents, (int64_t[]){dims[0], __builtin_popcount(column->own_axes)});
  if (!good) return ash_refuse(error, ASH_OUT_OF_MEMORY, "input '%s': cannot allocate a copy", info->name);
  copy(&(packer){session, column}, list, 0);
  return ASH_OK;
}

static const ash_tensor *last_result(const ash_session *session, int32_t index) {
  return &session->slots[index].last.tensor;
}

static void view_items(const ash_session *session, int32_t index, ash_tensor *items) {
  const ash_column *column = &session->model->interface.returned[index];
  const ash_tensor *first = last_result(session, index);
  const int64_t *extents = column->own_axes ? last_result(session, column->extents)->data : NULL;
  char *data = last_result(session, column->elements)->data;
  for (ash_tensor *item = items; item < items + first->dims[0]; item++) {
    *item = (ash_tensor){data, first->dtype, first->rank - 1, {0}};
    for (int32_t axis = 0; axis < item->rank; axis++)
      item->dims[axis] = is_own(column, axis) ? *extents++ : first->dims[1 + axis];
    data += ash_tensor_bytes(item->dtype, item->rank, item->dims);
  }
}

/* The nodes lie level by level, so that the items of each list are neighbours. */
ash_tensor *ash_unpack_list(const ash_session *session, int32_t index) {
  const ash_column *column = &session->model->interface.returned[index];
  const int32_t depth = column->info.list_depth;
  uint64_t counts[ASH_MOST_LIST_DEPTH], total = (uint64_t)last_result(session, index)->dims[0];
  for (int32_t level = 0; level < depth; level++)
    total += counts[level] = level ? (uint64_t)last_result(session, column->lengths[level])->dims[0] : 1;
  ash_tensor *nodes = total > PTRDIFF_MAX ? NULL : calloc((size_t)total, sizeof *nodes), *node = nodes;
  if (!nodes) return NULL;
  ash_tensor *items = nodes + 1;
  for (int32_t level = 0; level < depth; level++) {
    const int64_t *lengths = last_result(session, column->lengths[level])->data;
    for (size_t at = 0; at < counts[level]; items += lengths[at++])
      *node++ = (ash_tensor){items, ASH_LIST, 1, {lengths[at]}};
  }
  view_items(session, index, node);
  return nodes;
}
