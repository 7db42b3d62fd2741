/* The vector layer: with vector_integers.h, all that the kernels know of an instruction set.
 *
 * Defining ASH_GENERIC_AS_AVX512 gives the generic form the lanes and tile shapes of AVX-512, to test them anywhere.
 */
#ifndef ASH_VECTOR_H
#define ASH_VECTOR_H

#include "ash_math.h"

/* A tile has at most TILE_ROWS rows and keeps at most ACCUMULATORS vectors of sums in registers. */
#if defined(ASH_GENERIC_AS_AVX512)
#define LANES 16
enum { TILE_ROWS = 6, ACCUMULATORS = 24 };
#elif defined(__AVX512F__) && defined(__AVX512BW__)
#include <immintrin.h>
#define FORM_AVX512
#define LANES 16
enum { TILE_ROWS = 6, ACCUMULATORS = 24 };
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#include <immintrin.h>
#define FORM_AVX2
#define LANES 8
enum { TILE_ROWS = 6, ACCUMULATORS = 12 };
#elif defined(__aarch64__)
#include <arm_neon.h>
#define FORM_NEON
#define LANES 4
enum { TILE_ROWS = 6, ACCUMULATORS = 24 };
#elif defined(__wasm_simd128__)
#include <wasm_simd128.h>
#define FORM_WASM
#define LANES 4
/* An engine has 15 registers on x86, and multiplies no operand from memory. One spilled sum halves a tile's speed. */
enum { TILE_ROWS = 5, ACCUMULATORS = 10 };
#else
#define LANES 4
enum { TILE_ROWS = 3, ACCUMULATORS = 12 };
#endif

#define VECTOR_OF(type, count) type __attribute__((vector_size(sizeof(type) * (count))))
/* For reading memory of any alignment and declared type. */
#define STORED(type, count) VECTOR_OF(type, count) __attribute__((aligned(1), may_alias))

typedef VECTOR_OF(float, LANES) vec;
typedef VECTOR_OF(int32_t, LANES) vec_i32;
typedef VECTOR_OF(uint32_t, LANES) vec_u32;
typedef STORED(float, LANES) stored_f32;
typedef STORED(uint16_t, LANES) stored_u16;
typedef uint32_t __attribute__((aligned(1), may_alias)) stored_word;

ASH_INLINE vec vec_load(const void *source) { return *(const stored_f32 *)source; }
ASH_INLINE void vec_store(void *target, vec x) { *(stored_f32 *)target = x; }
ASH_INLINE vec vec_splat(float x) { return x - (vec){0}; }

ASH_INLINE vec vec_fma(vec a, vec b, vec c) {
#if defined(FORM_AVX512)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(FORM_AVX2)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(FORM_NEON)
  return vfmaq_f32(c, a, b);
#elif defined(__wasm_relaxed_simd__)
  return (vec)wasm_f32x4_relaxed_madd((v128_t)a, (v128_t)b, (v128_t)c);
#else
  return a * b + c;
#endif
}

/* Has `x` computed here and now. Compilers otherwise put off or reorder sums until the registers overflow. */
ASH_INLINE vec vec_settle(vec x) {
#if defined(FORM_AVX2) || defined(FORM_AVX512)
  __asm__ volatile("" : "+v"(x));
#elif defined(FORM_NEON)
  __asm__ volatile("" : "+w"(x));
#elif defined(FORM_WASM)
  __asm__ volatile("" : "+r"(x));
#endif
  return x;
}

ASH_INLINE vec vec_select(vec_i32 mask, vec a, vec b) { return (vec)((mask & (vec_i32)a) | (~mask & (vec_i32)b)); }

/* Both give `b` where either is NaN. Use no vec_select in their place: relaxed SIMD would leave that to the engine. */
ASH_INLINE vec vec_min(vec a, vec b) {
#if defined(FORM_WASM)
  return (vec)wasm_f32x4_pmin((v128_t)b, (v128_t)a);
#else
  return vec_select(a < b, a, b);
#endif
}

ASH_INLINE vec vec_max(vec a, vec b) {
#if defined(FORM_AVX512)
  return _mm512_max_ps(a, b);
#elif defined(FORM_AVX2)
  return _mm256_max_ps(a, b);
#elif defined(FORM_WASM)
  return (vec)wasm_f32x4_pmax((v128_t)b, (v128_t)a);
#else
  return vec_select(a > b, a, b);
#endif
}

/* Bit i says whether lane i is not zero. */
ASH_INLINE uint64_t vec_nonzero_bits(vec x) {
#if defined(FORM_AVX512)
  return _mm512_cmp_ps_mask(x, (vec){0}, _CMP_NEQ_UQ);
#elif defined(FORM_AVX2)
  return (uint32_t)_mm256_movemask_ps((vec)(x != 0));
#elif defined(FORM_NEON)
  return vaddvq_u32((uint32x4_t)(x != 0) & (uint32x4_t){1, 2, 4, 8});
#elif defined(FORM_WASM)
  return wasm_i32x4_bitmask(x != 0);
#else
  uint64_t bits = 0;
  ASH_UNROLL for (int lane = 0; lane < LANES; lane++) bits |= (uint64_t)(x[lane] != 0) << lane;
  return bits;
#endif
}

/* Reads the first `count` lanes, or all if it is larger, and zeroes the rest. */
ASH_INLINE vec vec_load_first(const float *source, int64_t count) {
  int32_t lanes = count < 0 ? 0 : count > LANES ? LANES : (int32_t)count;
#if defined(FORM_AVX512)
  return _mm512_maskz_loadu_ps((__mmask16)((1u << lanes) - 1), source);
#else
  /* AVX2's masked load may fault on the lanes it skips on AMD processors. */
  if (lanes == LANES) return vec_load(source);
  vec x = {0};
  ASH_UNROLL for (int lane = 0; lane < LANES - 1; lane++) x[lane] = lane < lanes ? source[lane] : 0;
  return x;
#endif
}

ASH_INLINE vec vec_load_bf16(const void *source) {
#if defined(FORM_AVX2)
  /* One shuffle, where widening and shifting would take two operations. */
  const __m256i spread =
      _mm256_setr_epi16(-1, 0x100, -1, 0x302, -1, 0x504, -1, 0x706, -1, 0x908, -1, 0xb0a, -1, 0xd0c, -1, 0xf0e);
  __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128(source));
  __asm__("" : "+x"(twice)); /* or clang turns it back into those two */
  return (vec)_mm256_shuffle_epi8(twice, spread);
#else
  return (vec)(__builtin_convertvector(*(const stored_u16 *)source, vec_u32) << 16);
#endif
}

ASH_INLINE vec vec_load_f16(const void *source) {
#if defined(FORM_AVX512)
  return _mm512_cvtph_ps(_mm256_loadu_si256(source));
#elif defined(FORM_AVX2)
  return _mm256_cvtph_ps(_mm_loadu_si128(source));
#elif defined(FORM_NEON)
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(source)));
#elif defined(FORM_WASM)
  /* The exponent starts at its top, where infinity lies. A denormal gets a leading 1 there, which is then taken off. */
  const vec_u32 bits = (vec_u32)wasm_i32x4_load16x4(source) << 13;
  const vec size = (vec)((bits & 0x0fffffff) | 0x70000000) * 0x1p-112f, denormal = size + size - 0x1p-14f;
  return (vec)((vec_u32)vec_min(denormal, size) | (bits & 0x80000000));
#else
  vec x = {0};
  for (int lane = 0; lane < LANES; lane++) x[lane] = ash_float_from_half(((const uint16_t *)source)[lane]);
  return x;
#endif
}

/* Bytes, for unpacking. Operations stay within groups of 16. */
#if LANES == 4
#define BYTE_LANES 16
#else
#define BYTE_LANES 32
#endif
typedef VECTOR_OF(uint8_t, BYTE_LANES) vec_u8;
typedef VECTOR_OF(uint32_t, BYTE_LANES / 4) vec_words;
typedef STORED(uint8_t, BYTE_LANES) stored_u8;

ASH_INLINE vec_u8 vec_load_bytes(const void *source) { return *(const stored_u8 *)source; }

/* The same 16 bytes in each group. */
ASH_INLINE vec_u8 vec_load_table(const void *source) {
#if defined(FORM_AVX512) || defined(FORM_AVX2)
  return (vec_u8)_mm256_broadcastsi128_si256(_mm_loadu_si128(source));
#else
  vec_u8 table = {0};
  for (int lane = 0; lane < BYTE_LANES; lane++) table[lane] = ((const uint8_t *)source)[lane % 16];
  return table;
#endif
}

/* Part `part` of the low halves of 16 bytes followed by their high halves. */
ASH_INLINE vec_u8 vec_load_nibbles(const void *source, int part) {
#if BYTE_LANES == 32
  (void)part;
  return (vec_u8)((vec_words)vec_load_table(source) >> (vec_words){0, 0, 0, 0, 4, 4, 4, 4}) & 15;
#else
  return (vec_u8)((vec_words)vec_load_bytes(source) >> 4 * part) & 15;
#endif
}

ASH_INLINE vec_u8 vec_look_up(vec_u8 table, vec_u8 nibbles) {
#if defined(FORM_AVX512) || defined(FORM_AVX2)
  return (vec_u8)_mm256_shuffle_epi8((__m256i)table, (__m256i)nibbles);
#elif defined(FORM_NEON)
  return (vec_u8)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)nibbles);
#elif defined(FORM_WASM)
  return (vec_u8)wasm_i8x16_swizzle((v128_t)table, (v128_t)nibbles);
#else
  vec_u8 found = {0};
  for (int lane = 0; lane < BYTE_LANES; lane++) found[lane] = table[nibbles[lane] % 16];
  return found;
#endif
}

#define PAIR(lane) (lane), BYTE_LANES + (lane)
#define EIGHT_PAIRS(x) \
  PAIR(x), PAIR(x + 1), PAIR(x + 2), PAIR(x + 3), PAIR(x + 4), PAIR(x + 5), PAIR(x + 6), PAIR(x + 7)
#if BYTE_LANES == 32
#define INTERLEAVED(first) EIGHT_PAIRS(first), EIGHT_PAIRS(first + 16)
#else
#define INTERLEAVED(first) EIGHT_PAIRS(first)
#endif

/* Alternates bytes of `a` and `b`, from the first or the second half of each group. */
ASH_INLINE vec_words vec_interleave(vec_u8 a, vec_u8 b, int half) {
  return (vec_words)(half ? __builtin_shufflevector(a, b, INTERLEAVED(8))
                          : __builtin_shufflevector(a, b, INTERLEAVED(0)));
}

/* Index lists for shuffles: INDEX(lane, argument) for each lane. */
#define FOUR_LANES(INDEX, first, x) INDEX(first, x), INDEX(first + 1, x), INDEX(first + 2, x), INDEX(first + 3, x)
#if LANES == 4
#define EACH_LANE(INDEX, x) FOUR_LANES(INDEX, 0, x)
#elif LANES == 8
#define EACH_LANE(INDEX, x) FOUR_LANES(INDEX, 0, x), FOUR_LANES(INDEX, 4, x)
#else
#define EACH_LANE(INDEX, x) \
  FOUR_LANES(INDEX, 0, x), FOUR_LANES(INDEX, 4, x), FOUR_LANES(INDEX, 8, x), FOUR_LANES(INDEX, 12, x)
#endif
#define PARTNER(lane, bit) (((lane) ^ (bit)) % LANES)
#define LANE_NUMBERS ((vec_i32){EACH_LANE(PARTNER, 0)})

/* Folds the lanes in a fixed tree, leaving the result in each. */
#define FOLD_LANES(x, combine, bit) \
  if ((bit) < LANES) x = combine(x, __builtin_shufflevector(x, x, EACH_LANE(PARTNER, bit)))

ASH_INLINE vec vec_add(vec a, vec b) { return a + b; }

ASH_INLINE float vec_sum_of_lanes(vec x) {
  FOLD_LANES(x, vec_add, 8);
  FOLD_LANES(x, vec_add, 4);
  FOLD_LANES(x, vec_add, 2);
  FOLD_LANES(x, vec_add, 1);
  return x[0];
}

typedef STORED(float, 4) stored_four;

/* Four floats from each of LANES / 4 sources, which are every fourth of `sources`. */
ASH_INLINE vec vec_load_fours(const float *const *sources, int64_t offset) {
#define FOUR(index) (*(const stored_four *)(sources[4 * (index)] + offset))
#define EIGHT(index) __builtin_shufflevector(FOUR(index), FOUR(index + 1), 0, 1, 2, 3, 4, 5, 6, 7)
#if LANES == 4
  return FOUR(0);
#elif LANES == 8
  return vec_settle(EIGHT(0));
#else
  return vec_settle(__builtin_shufflevector(EIGHT(0), EIGHT(2), EACH_LANE(PARTNER, 0)));
#endif
}

#define ZIPPED_ONES(lane, half) ((lane) % 2 * LANES + (lane) / 4 * 4 + 2 * (half) + (lane) % 4 / 2)
#define ZIPPED_TWOS(lane, half) ((lane) % 4 / 2 * LANES + (lane) / 4 * 4 + 2 * (half) + (lane) % 2)
#define ZIP(a, b, INDEX, half) __builtin_shufflevector(a, b, EACH_LANE(INDEX, half))

/* Lane i gets the sum of the lanes of x[i % 4]. All four are added in the same order. */
ASH_INLINE vec vec_sums_of_four(const vec x[4]) {
  const vec low = ZIP(x[0], x[1], ZIPPED_ONES, 0) + ZIP(x[0], x[1], ZIPPED_ONES, 1);
  const vec high = ZIP(x[2], x[3], ZIPPED_ONES, 0) + ZIP(x[2], x[3], ZIPPED_ONES, 1);
  vec sums = ZIP(low, high, ZIPPED_TWOS, 0) + ZIP(low, high, ZIPPED_TWOS, 1);
  FOLD_LANES(sums, vec_add, 8);
  FOLD_LANES(sums, vec_add, 4);
  return sums;
}

/* Lane i gets the greatest lane of x[i % 4], none of which is NaN. */
ASH_INLINE vec vec_maxima_of_four(const vec x[4]) {
  const vec low = vec_max(ZIP(x[0], x[1], ZIPPED_ONES, 0), ZIP(x[0], x[1], ZIPPED_ONES, 1));
  const vec high = vec_max(ZIP(x[2], x[3], ZIPPED_ONES, 0), ZIP(x[2], x[3], ZIPPED_ONES, 1));
  vec maxima = vec_max(ZIP(low, high, ZIPPED_TWOS, 0), ZIP(low, high, ZIPPED_TWOS, 1));
  FOLD_LANES(maxima, vec_max, 8);
  FOLD_LANES(maxima, vec_max, 4);
  return maxima;
}

/* Transposes each four lanes of the four vectors. */
ASH_INLINE void vec_transpose_fours(vec rows[4], const vec x[4]) {
  const vec low[2] = {ZIP(x[0], x[1], ZIPPED_ONES, 0), ZIP(x[2], x[3], ZIPPED_ONES, 0)};
  const vec high[2] = {ZIP(x[0], x[1], ZIPPED_ONES, 1), ZIP(x[2], x[3], ZIPPED_ONES, 1)};
  rows[0] = ZIP(low[0], low[1], ZIPPED_TWOS, 0);
  rows[1] = ZIP(low[0], low[1], ZIPPED_TWOS, 1);
  rows[2] = ZIP(high[0], high[1], ZIPPED_TWOS, 0);
  rows[3] = ZIP(high[0], high[1], ZIPPED_TWOS, 1);
}

/* Lane j of rows[i] gets sources[j][offset + i]. */
ASH_INLINE void vec_load_transposed(vec rows[4], const float *const sources[LANES], int64_t offset) {
  vec x[4];
  ASH_UNROLL for (int i = 0; i < 4; i++) x[i] = vec_load_fours(sources + i, offset);
  vec_transpose_fours(rows, x);
}

/* The other way. */
ASH_INLINE void vec_store_transposed(float *const targets[LANES], int64_t offset, const vec rows[4]) {
  vec x[4];
  vec_transpose_fours(x, rows);
  ASH_UNROLL for (int i = 0; i < 4; i++) x[i] = vec_settle(x[i]); /* or clang shuffles each four on its own */
  ASH_UNROLL for (int lane = 0; lane < LANES; lane++) {
    const vec source = x[lane % 4];
    const int first = lane / 4 * 4;
    *(stored_four *)(targets[lane] + offset) =
        (stored_four){source[first], source[first + 1], source[first + 2], source[first + 3]};
  }
}

#endif
