/* The functions that C compilers call on their own accord. Generated code links these, since it imports nothing. */
#include <stddef.h>
#include <stdint.h>

#ifdef __AVX__
enum { CHUNK = 32 };
#else
enum { CHUNK = 16 };
#endif

typedef uint8_t chunk __attribute__((vector_size(CHUNK), aligned(1), may_alias));
typedef uint32_t word __attribute__((aligned(1), may_alias));

void *memcpy(void *restrict to, const void *restrict from, size_t size) {
  uint8_t *target = to;
  const uint8_t *source = from;
  size_t at = 0;
  if (size < CHUNK) {
    for (; at + sizeof(word) <= size; at += sizeof(word)) *(word *)(target + at) = *(const word *)(source + at);
    for (; at < size; at++) target[at] = source[at];
    return to;
  }
  /* The first and last chunks overlap their neighbours, so that every store between them is aligned. */
  *(chunk *)target = *(const chunk *)source;
  at = CHUNK - (uintptr_t)target % CHUNK;
#pragma GCC unroll 4
  for (; at + CHUNK < size; at += CHUNK) *(chunk *)(target + at) = *(const chunk *)(source + at);
  *(chunk *)(target + size - CHUNK) = *(const chunk *)(source + size - CHUNK);
  return to;
}

void *memmove(void *to, const void *from, size_t size) {
  uint8_t *target = to;
  const uint8_t *source = from;
  if ((uintptr_t)to - (uintptr_t)from >= size) {
    size_t at = 0;
    for (; at + CHUNK <= size; at += CHUNK) *(chunk *)(target + at) = *(const chunk *)(source + at);
    for (; at < size; at++) target[at] = source[at];
  } else {
    for (; size >= CHUNK; size -= CHUNK) *(chunk *)(target + size - CHUNK) = *(const chunk *)(source + size - CHUNK);
    while (size--) target[size] = source[size];
  }
  return to;
}

void *memset(void *to, int value, size_t size) {
  uint8_t *target = to;
  if (size < CHUNK) {
    for (size_t at = 0; at < size; at++) target[at] = (uint8_t)value;
    return to;
  }
  chunk filled = (chunk){0} + (uint8_t)value;
  *(chunk *)target = filled;
#pragma GCC unroll 4
  for (size_t at = CHUNK - (uintptr_t)target % CHUNK; at + CHUNK < size; at += CHUNK) *(chunk *)(target + at) = filled;
  *(chunk *)(target + size - CHUNK) = filled;
  return to;
}

int memcmp(const void *left, const void *right, size_t size) {
  const uint8_t *a = left, *b = right;
  for (size_t at = 0; at < size; at++)
    if (a[at] != b[at]) return a[at] - b[at];
  return 0;
}

/* For CPUs without FMA. The product is exact in a double; rounding the sum to odd keeps it from rounding twice. */
float fmaf(float a, float b, float c) {
  double product = (double)a * b;
  union {
    double value;
    uint64_t bits;
  } sum = {product + c};
  double from_c = sum.value - product;
  double lost = (product - (sum.value - from_c)) + (c - from_c);
  if ((lost > 0 || lost < 0) && sum.bits % 2 == 0) sum.bits += (lost > 0) == (sum.value > 0) ? 1 : -1;
  return (float)sum.value;
}

/* gcc on x86-64 calls these where clang expands them. */
double fmin(double a, double b) { return a < b || b != b ? a : b; }
double fmax(double a, double b) { return a > b || b != b ? a : b; }
float fminf(float a, float b) { return a < b || b != b ? a : b; }
float fmaxf(float a, float b) { return a > b || b != b ? a : b; }

#ifdef __wasm__
/* The product of two 128-bit sizes, by long multiplication in 32-bit digits. */
__int128 __multi3(__int128 a, __int128 b) {
  enum { DIGITS = 4 };
  union {
    __int128 whole;
    uint32_t digits[DIGITS];
  } x = {a}, y = {b}, product = {0};
  for (int i = 0; i < DIGITS; i++) {
    uint64_t carry = 0;
    for (int j = 0; i + j < DIGITS; j++, carry >>= 32) {
      carry += (uint64_t)x.digits[i] * y.digits[j] + product.digits[i + j];
      product.digits[i + j] = (uint32_t)carry;
    }
  }
  return product.whole;
}
#endif
