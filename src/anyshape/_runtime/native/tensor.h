#ifndef ASH_TENSOR_H
#define ASH_TENSOR_H

#include <stdbool.h>

#include "anyshape.h"

enum { ASH_DTYPE_COUNT = ASH_F64 + 1 };

static inline bool ash_is_dtype(int64_t dtype) { return dtype >= 0 && dtype < ASH_DTYPE_COUNT; }

static inline const char *ash_dtype_name(int32_t dtype) {
  static const char *const names[] = {"bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f32", "f64"};
  return ash_is_dtype(dtype) ? names[dtype] : "an unknown type";
}

static inline int64_t ash_dtype_bytes(int32_t dtype) {
  static const uint8_t bytes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 4, 8};
  return bytes[dtype];
}

/* -1 if a dim is negative or a stride would overflow, which it can in an empty tensor too. */
static inline int64_t ash_tensor_bytes(int32_t dtype, int32_t rank, const int64_t *dims) {
  int64_t bytes = ash_dtype_bytes(dtype);
  bool empty = false;
  for (int32_t axis = 0; axis < rank; axis++) {
    if (dims[axis] == 0) empty = true;
    else if (dims[axis] < 0 || __builtin_mul_overflow(bytes, dims[axis], &bytes)) return -1;
  }
  return empty ? 0 : bytes;
}

#endif
