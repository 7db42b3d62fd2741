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

/* Reads what native.py's `encode_calls` writes. Each input gets an exact allocation, for AddressSanitizer's sake. */
static inline bool read_call(FILE *from, call *to) {
  if (fread(&to->count, sizeof to->count, 1, from) != 1) return false;
  REQUIRE(to->count <= MOST_INPUTS);
  for (ash_tensor *input = to->inputs; input < to->inputs + to->count; input++) {
    REQUIRE(fread(input, sizeof *input, 1, from) == 1);
    REQUIRE((input->data = malloc(bytes_of(input))));
    REQUIRE(fread(input->data, 1, bytes_of(input), from) == bytes_of(input));
  }
  return true;
}

static inline void free_call(call *done) {
  for (int32_t index = 0; index < done->count; index++) free(done->inputs[index].data);
}

#endif
