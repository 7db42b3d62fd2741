#include "state.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "blocks.h"
#include "tensor.h"

/* A state is `rows` runs of entries. One that does not grow is a single entry. Either count is -1 if it overflows. */
typedef struct layout {
  int64_t rows, entry_bytes;
  bool grows;
} layout;

static layout layout_of(const ash_state_info *info, const int64_t *sizes) {
  const ash_tensor_info *tensor = &info->tensor;
  int64_t dims[ASH_RANK_LIMIT];
  for (int32_t axis = 0; axis < tensor->rank; axis++)
    dims[axis] = info->dim_sizes[axis] < 0 ? tensor->dims[axis] : sizes ? sizes[info->dim_sizes[axis]] : 0;
  int32_t inner = (int32_t)info->growing_axis + 1;
  return (layout){ash_tensor_bytes(ASH_U8, inner - 1, dims),
                  ash_tensor_bytes(tensor->dtype, tensor->rank - inner, dims + inner), inner > 0};
}

static int64_t bytes_of(layout shape, int64_t entries) {
  return ash_tensor_bytes(ASH_U8, 3, (int64_t[]){shape.rows, shape.grows ? entries : 1, shape.entry_bytes});
}

static void copy_entries(layout shape, const ash_state *to, const ash_state *from) {
  if (bytes_of(shape, from->length) == 0) return;
  size_t bytes = (size_t)((shape.grows ? from->length : 1) * shape.entry_bytes);
  for (int64_t row = 0; row < shape.rows; row++)
    memcpy((uint8_t *)to->data + row * to->capacity * shape.entry_bytes,
           (const uint8_t *)from->data + row * from->capacity * shape.entry_bytes, bytes);
}

/* Its data is NULL if there is no memory. */
static ash_state copy_of(layout shape, const ash_state *source, int64_t capacity) {
  ash_state copy = {ash_block_take(bytes_of(shape, capacity)), source->length, capacity};
  if (copy.data) copy_entries(shape, &copy, source);
  return copy;
}

static bool replace(ash_state *state, ash_state next) {
  if (!next.data) return false;
  ash_block_release(state->data);
  *state = next;
  return true;
}

/* Growing by half keeps the copying to a constant per entry, and memory in step with the length. */
static int64_t with_spare_room(int64_t length) { return length < INT64_MAX / 2 ? length + length / 2 : length; }

static void fill(const ash_session *session, int32_t index, layout shape) {
  const ash_state_info *info = &session->model->interface.states[index];
  void *data = session->call.states[index].data;
  if (shape.grows) return;
  if (info->initial_offset < 0) memset(data, 0, (size_t)shape.entry_bytes);
  else memcpy(data, session->model->weights + info->initial_offset, (size_t)shape.entry_bytes);
}

/* Gives a state new storage, as it is before the first call. */
static bool start(ash_session *session, int32_t index, const int64_t *sizes) {
  layout shape = layout_of(&session->model->interface.states[index], sizes);
  if (!replace(&session->call.states[index], (ash_state){ash_block_take(bytes_of(shape, 0))})) return false;
  fill(session, index, shape);
  return true;
}

bool ash_states_create(ash_session *session) {
  const ash_interface *interface = &session->model->interface;
  session->state_sizes = calloc((size_t)interface->size_count + 1, sizeof *session->state_sizes);
  session->call.states = calloc((size_t)interface->state_count + 1, sizeof *session->call.states);
  if (!session->state_sizes || !session->call.states) return false;
  for (int32_t index = 0; index < interface->state_count; index++)
    if (!start(session, index, NULL)) return false;
  return true;
}

static void free_states(ash_state *states, int32_t count) {
  for (int32_t index = 0; states && index < count; index++) ash_block_release(states[index].data);
  free(states);
}

void ash_states_free(ash_session *session) {
  free_states(session->call.states, session->model->interface.state_count);
  free(session->state_sizes);
}

void ash_states_reset(ash_session *session) {
  const ash_interface *interface = &session->model->interface;
  session->state_is_settled = false;
  for (int32_t index = 0; index < interface->state_count; index++) {
    const ash_state_info *info = &interface->states[index];
    session->call.states[index].length = 0;
    if (info->growing_axis < 0 && !info->is_sized) fill(session, index, layout_of(info, NULL));
    else start(session, index, NULL); /* only to give memory back, so it may fail */
  }
}

static int32_t refuse_size(ash_session *session, const ash_state_info *info, int32_t axis) {
  const ash_interface *interface = &session->model->interface;
  const int32_t size = info->dim_sizes[axis];
  return ash_fail_call(session, ASH_BAD_INPUT,
                       "size '%s': got %" PRId64 ", but earlier calls have left it at %" PRId64
                       " (in state '%s', dim %" PRId32 "); reset the state to start again with another",
                       interface->sizes[size].name, session->sizes[size], session->state_sizes[size], info->tensor.name,
                       axis);
}

int32_t ash_states_fit_call(ash_session *session) {
  const ash_interface *interface = &session->model->interface;
  for (int32_t index = 0; index < interface->state_count; index++) {
    const ash_state_info *info = &interface->states[index];
    if (!info->is_sized) continue;
    for (int32_t axis = 0; axis < info->tensor.rank; axis++) {
      const int32_t size = info->dim_sizes[axis];
      if (size < 0) continue;
      if (!session->state_is_settled) session->state_sizes[size] = session->sizes[size];
      if (session->state_sizes[size] != session->sizes[size]) return refuse_size(session, info, axis);
    }
    if (!session->state_is_settled && !start(session, index, session->state_sizes))
      return ash_fail_call(session, ASH_OUT_OF_MEMORY, "state '%s': cannot allocate it", info->tensor.name);
  }
  return ASH_OK;
}

bool ash_state_reserve(ash_session *session, int32_t index, int64_t length) {
  ash_state *state = &session->call.states[index];
  if (length <= state->capacity) return true;
  layout shape = layout_of(&session->model->interface.states[index], session->state_sizes);
  return !shape.grows || replace(state, copy_of(shape, state, with_spare_room(length))) ||
         replace(state, copy_of(shape, state, length));
}

const int64_t *ash_settled_sizes(const ash_session *session) {
  return session->state_is_settled ? session->state_sizes : NULL;
}

int64_t ash_state_bytes(const ash_state_info *info, const int64_t *sizes, int64_t length) {
  const bool must_be_empty = info->growing_axis < 0 || (info->is_sized && !sizes);
  return must_be_empty && length ? -1 : bytes_of(layout_of(info, sizes), length);
}

void ash_state_read(const ash_session *session, int32_t index, uint8_t *dense) {
  const ash_state *state = &session->call.states[index];
  layout shape = layout_of(&session->model->interface.states[index], ash_settled_sizes(session));
  copy_entries(shape, &(ash_state){dense, state->length, state->length}, state);
}

bool ash_states_assign(ash_session *session, const int64_t *sizes, const ash_state *sources) {
  const ash_interface *interface = &session->model->interface;
  ash_state *copies = calloc((size_t)interface->state_count + 1, sizeof *copies);
  bool good = copies != NULL;
  for (int32_t index = 0; good && index < interface->state_count; index++) {
    const ash_state *source = &sources[index];
    /* With the room that its source has left, a fork's next call does not copy it all again. */
    const int64_t most = with_spare_room(source->length), capacity = source->capacity < most ? source->capacity : most;
    copies[index] = copy_of(layout_of(&interface->states[index], sizes), source, capacity);
    good = copies[index].data != NULL;
  }
  free_states(good ? session->call.states : copies, interface->state_count);
  if (!good) return false;
  session->call.states = copies;
  session->state_is_settled = sizes != NULL;
  if (sizes) memcpy(session->state_sizes, sizes, (size_t)interface->size_count * sizeof *sizes);
  return true;
}
