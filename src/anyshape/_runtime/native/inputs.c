#include <inttypes.h>
#include <string.h>

#include "blocks.h"
#include "error.h"
#include "lists.h"
#include "session.h"
#include "tensor.h"

ash_status ash_check_tensor(const ash_tensor *given, const ash_tensor_info *wanted, const char *name,
                            ash_error *error) {
  if (given->dtype == ASH_LIST)
    return ash_refuse(error, ASH_BAD_INPUT, "input '%s': got a list, expected a tensor", name);
  if (given->rank != wanted->rank)
    return ash_refuse(error, ASH_BAD_INPUT, "input '%s': got rank %" PRId32 ", expected rank %" PRId32, name,
                      given->rank, wanted->rank);
  if (given->dtype != wanted->dtype)
    return ash_refuse(error, ASH_BAD_INPUT, "input '%s': got %s, expected %s", name, ash_dtype_name(given->dtype),
                      ash_dtype_name(wanted->dtype));
  for (int32_t axis = 0; axis < given->rank; axis++)
    if (given->dims[axis] < 0)
      return ash_refuse(error, ASH_BAD_INPUT, "input '%s', dim %" PRId32 ": got %" PRId64 ", which is negative", name,
                        axis, given->dims[axis]);
  int64_t bytes = ash_tensor_bytes(given->dtype, given->rank, given->dims);
  if (bytes < 0) return ash_refuse(error, ASH_BAD_INPUT, "input '%s': its size overflows 64 bits", name);
  if (bytes && !given->data) return ash_refuse(error, ASH_BAD_INPUT, "input '%s': its data is NULL", name);
  if (bytes && (uintptr_t)given->data & (uintptr_t)(ash_dtype_bytes(given->dtype) - 1))
    return ash_refuse(error, ASH_BAD_INPUT, "input '%s': its data is not aligned for %s", name,
                      ash_dtype_name(given->dtype));
  return ASH_OK;
}

static size_t bytes_of(const ash_value *value) {
  return (size_t)ash_tensor_bytes(value->dtype, value->rank, value->dims);
}

static bool overlaps(const ash_value *input, const void *data, size_t bytes) {
  uintptr_t ahead = (uintptr_t)input->data - (uintptr_t)data;
  return bytes && bytes_of(input) && (ahead < bytes || -ahead < bytes_of(input));
}

/* The name of an input, other than number `except`, that shares some of these bytes. */
static const char *overlapping_input(const ash_session *session, const void *data, size_t bytes, int32_t except) {
  const ash_interface *interface = &session->model->interface;
  for (int32_t index = 0; index < interface->input_count; index++)
    if (index != except && overlaps(&session->inputs[index], data, bytes)) return interface->inputs[index].name;
  return NULL;
}

const char *ash_written_input(const ash_session *session, const void *data, size_t bytes) {
  const ash_interface *interface = &session->model->interface;
  for (int32_t index = 0; index < interface->passed_count; index++)
    if (interface->inputs[index].mutated && overlaps(&session->inputs[index], data, bytes))
      return interface->inputs[index].name;
  return NULL;
}

/* Generated code takes for granted that what it writes to is apart from every input. */
static ash_status check_overlaps(const ash_session *session, ash_error *error) {
  const ash_interface *interface = &session->model->interface;
  const char *other;
  for (int32_t index = 0; index < interface->input_count; index++) {
    const ash_value *input = &session->inputs[index];
    if (interface->inputs[index].mutated && (other = overlapping_input(session, input->data, bytes_of(input), index)))
      return ash_refuse(error, ASH_BAD_INPUT,
                        "input '%s': the model writes to it, but it shares memory with input '%s'",
                        interface->inputs[index].name, other);
  }
  for (int32_t index = 0; index < interface->result_count; index++) {
    const ash_slot *slot = &session->slots[index];
    if (slot->buffer && (other = overlapping_input(session, slot->buffer, slot->buffer_bytes, -1)))
      return ash_refuse(error, ASH_BAD_INPUT, "input '%s': it shares memory with the buffer for result %" PRId32, other,
                        index);
  }
  const ash_arena *arena = &session->arena;
  if (arena->borrowed && (other = overlapping_input(session, arena->base, (size_t)arena->capacity, -1)))
    return ash_refuse(error, ASH_BAD_INPUT, "input '%s': it shares memory with the arena", other);
  return ASH_OK;
}

static bool only_zeros_and_ones(const uint8_t *bytes, size_t count) {
  enum { WORDS = 8 }; /* independent totals, which the compiler keeps in vectors */
  uint64_t totals[WORDS] = {0}, all = 0;
  size_t at = 0;
  for (; at + sizeof totals <= count; at += sizeof totals)
    for (size_t lane = 0; lane < WORDS; lane++) {
      uint64_t word;
      memcpy(&word, bytes + at + lane * sizeof word, sizeof word);
      totals[lane] |= word;
    }
  for (size_t lane = 0; lane < WORDS; lane++) all |= totals[lane];
  for (; at < count; at++) all |= bytes[at];
  return !(all & UINT64_C(0xFEFEFEFEFEFEFEFE));
}

/* Any nonzero byte is true, and Pillow's masks hold 255, but generated code does arithmetic on 0 and 1. */
static ash_status normalize_bools(ash_session *session, ash_error *error) {
  const ash_interface *interface = &session->model->interface;
  for (int32_t index = 0; index < interface->input_count; index++) {
    ash_value *input = &session->inputs[index];
    if (input->dtype != ASH_BOOL) continue;
    const uint8_t *given = input->data;
    const size_t count = bytes_of(input);
    if (only_zeros_and_ones(given, count)) continue;
    if (!interface->inputs[index].mutated && !session->input_copies[index])
      input->data = session->input_copies[index] = ash_block_take((int64_t)count);
    uint8_t *normal = input->data;
    if (!normal)
      return ash_refuse(error, ASH_OUT_OF_MEMORY, "input '%s': cannot allocate a copy", interface->inputs[index].name);
    for (size_t at = 0; at < count; at++) normal[at] = given[at] != 0;
  }
  return ASH_OK;
}

void ash_release_inputs(ash_session *session) {
  for (int32_t index = 0; index < session->model->interface.input_count; index++) {
    if (!session->input_copies[index]) continue;
    ash_block_release(session->input_copies[index]);
    session->input_copies[index] = NULL;
  }
}

ash_status ash_accept_inputs(ash_session *session, const ash_tensor *inputs, int32_t count, ash_error *error) {
  static _Alignas(ASH_ALIGNMENT) char no_elements;
  const ash_interface *interface = &session->model->interface;
  if (!inputs || count < 0) count = 0;
  if (count < interface->passed_count)
    return ash_refuse(error, ASH_BAD_INPUT, "input '%s' is missing: got %" PRId32 " inputs, expected %" PRId32,
                      interface->inputs[count].name, count, interface->passed_count);
  if (count > interface->passed_count)
    return ash_refuse(error, ASH_BAD_INPUT, "got %" PRId32 " inputs, expected %" PRId32, count,
                      interface->passed_count);
  for (int32_t index = 0; index < count; index++) {
    const ash_tensor *given = &inputs[index];
    const ash_tensor_info *wanted = &interface->passed[index].info;
    if (wanted->list_depth) continue;
    if (ash_check_tensor(given, wanted, wanted->name, error)) return ASH_BAD_INPUT;
    ash_value *value = &session->inputs[index];
    value->dtype = given->dtype;
    value->rank = given->rank;
    memcpy(value->dims, given->dims, (size_t)given->rank * sizeof *given->dims);
    value->data = bytes_of(value) ? given->data : &no_elements;
  }
  /* Lists come second, since their items are compared with the inputs that the model writes to. */
  for (int32_t index = 0; count < interface->input_count && index < count; index++) {
    if (!interface->passed[index].info.list_depth) continue;
    ash_status status = ash_pack_list(session, index, &inputs[index], error);
    if (status) return status;
  }
  return check_overlaps(session, error) ? ASH_BAD_INPUT : normalize_bools(session, error);
}
