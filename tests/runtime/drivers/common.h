#ifndef COMMON_H
#define COMMON_H

#include <stdio.h>
#include <stdlib.h>

#include "anyshape.h"
#include "tensor.h"

#define REQUIRE(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition), exit(1)))

enum { MOST_INPUTS = 64 };

typedef struct call {
  int32_t count;
  ash_tensor inputs[MOST_INPUTS];
} call;

static inline size_t bytes_of(const ash_tensor *tensor) {
  return (size_t)ash_tensor_bytes(tensor->dtype, tensor->rank, tensor->dims);
}

/* Each tensor and list gets an exact allocation, for AddressSanitizer's sake. */
static inline void read_input(FILE *from, ash_tensor *to) {
  REQUIRE(fread(to, sizeof *to, 1, from) == 1);
  if (to->dtype == ASH_LIST) {
    REQUIRE((to->data = malloc((size_t)to->dims[0] * sizeof *to)));
    for (int64_t at = 0; at < to->dims[0]; at++) read_input(from, (ash_tensor *)to->data + at);
    return;
  }
  REQUIRE((to->data = malloc(bytes_of(to))));
  REQUIRE(fread(to->data, 1, bytes_of(to), from) == bytes_of(to));
}

static inline void free_input(ash_tensor *done) {
  for (int64_t at = 0; done->dtype == ASH_LIST && at < done->dims[0]; at++) free_input((ash_tensor *)done->data + at);
  free(done->data);
}

/* Reads what native.py's `encode_calls` writes. */
static inline bool read_call(FILE *from, call *to) {
  if (fread(&to->count, sizeof to->count, 1, from) != 1) return false;
  REQUIRE(to->count <= MOST_INPUTS);
  for (int32_t index = 0; index < to->count; index++) read_input(from, &to->inputs[index]);
  return true;
}

static inline void free_call(call *done) {
  for (int32_t index = 0; index < done->count; index++) free_input(&done->inputs[index]);
}

#endif
