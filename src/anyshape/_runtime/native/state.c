#include "state.h"

#include <stdlib.h>
#include <string.h>

#include "blocks.h"
#include "tensor.h"

static int64_t row_bytes(const ash_state_info *info, int64_t entries) {
  return info->growing_axis < 0 ? info->entry_bytes : entries * info->entry_bytes;
}

int64_t ash_state_bytes(const ash_state_info *info, int64_t length) {
  if (info->growing_axis < 0) return info->entry_bytes;
  return ash_tensor_bytes(ASH_U8, 3, (int64_t[]){info->rows, length, info->entry_bytes});
}

static void copy_rows(const ash_state_info *info, int64_t length, uint8_t *to, int64_t to_capacity, const uint8_t *from,
                      int64_t from_capacity) {
  size_t bytes = (size_t)row_bytes(info, length);
  for (int64_t row = 0; bytes && row < info->rows; row++)
    memcpy(to + row * row_bytes(info, to_capacity), from + row * row_bytes(info, from_capacity), bytes);
}

bool ash_state_create(ash_state *state, const ash_state_info *info) {
  state->data = ash_aligned_allocate(ash_state_bytes(info, 0));
  return state->data != NULL;
}

static bool move(ash_state *state, const ash_state_info *info, int64_t capacity) {
  uint8_t *data = ash_aligned_allocate(ash_state_bytes(info, capacity));
  if (!data) return false;
  copy_rows(info, state->length, data, capacity, state->data, state->capacity);
  free(state->data);
  state->data = data;
  state->capacity = capacity;
  return true;
}

/* Growing by half keeps the copying to a constant per entry, and memory in step with the length. */
bool ash_state_reserve(ash_state *state, const ash_state_info *info, int64_t length) {
  if (length <= state->capacity || info->growing_axis < 0) return true;
  return (length < INT64_MAX / 2 && move(state, info, length + length / 2)) || move(state, info, length);
}

void ash_state_reset(ash_state *state, const ash_state_info *info, const uint8_t *weights) {
  state->length = 0;
  if (info->growing_axis >= 0) move(state, info, 0);
  else if (info->initial_offset >= 0) memcpy(state->data, weights + info->initial_offset, (size_t)info->entry_bytes);
  else memset(state->data, 0, (size_t)info->entry_bytes);
}

void ash_state_read(const ash_state *state, const ash_state_info *info, uint8_t *dense) {
  copy_rows(info, state->length, dense, state->length, state->data, state->capacity);
}

bool ash_state_write(ash_state *state, const ash_state_info *info, int64_t length, const uint8_t *dense) {
  if (!ash_state_reserve(state, info, length)) return false;
  copy_rows(info, length, state->data, state->capacity, dense, length);
  state->length = length;
  return true;
}
