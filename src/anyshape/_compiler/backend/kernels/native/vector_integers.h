/* The integer half of the vector layer. A `vec` carries integers in its bits: 32 of them for each lane's column. */
#ifndef ASH_VECTOR_INTEGERS_H
#define ASH_VECTOR_INTEGERS_H

#include "ash_formats.h"
#include "vector.h"

/* The x86 instructions that differ only in their width. */
#if defined(FORM_AVX512)
#define X86(name, ...) _mm512_##name(__VA_ARGS__)
typedef __m512i x86_integers;
#elif defined(FORM_AVX2)
#define X86(name, ...) _mm256_##name(__VA_ARGS__)
typedef __m256i x86_integers;
#elif defined(__SSE4_1__) && LANES == 4
#include <immintrin.h>
#define X86(name, ...) _mm_##name(__VA_ARGS__)
typedef __m128i x86_integers;
#endif

/* These forms sum four products of bytes in 32 bits. The others sum two in 16. */
#if (defined(FORM_AVX512) && defined(__AVX512VNNI__)) || (defined(FORM_AVX2) && defined(__AVXVNNI__))
#define FORM_VNNI
#elif defined(FORM_NEON) && defined(__ARM_FEATURE_DOTPROD)
#define FORM_DOTPROD
#endif

/* An integer tile is always a whole panel wide. */
enum { INTEGER_TILE_ROWS = LANES == 16 ? 12 : ACCUMULATORS * LANES / ASH_PANEL };

typedef VECTOR_OF(int16_t, 2 * LANES) vec_i16;
typedef STORED(int8_t, 2 * LANES) stored_i8_pairs;
typedef STORED(int8_t, LANES) stored_i8;
typedef STORED(int16_t, LANES) stored_i16;

ASH_INLINE vec vec_splat_word(const void *source) { return (vec)(*(const stored_word *)source + (vec_u32){0}); }

ASH_INLINE vec_i32 vec_load_i16(const void *source) {
  return __builtin_convertvector(*(const stored_i16 *)source, vec_i32);
}

ASH_INLINE vec vec_load_i8_pairs(const void *source) {
  return (vec) __builtin_convertvector(*(const stored_i8_pairs *)source, vec_i16);
}

/* Each lane is a byte, and gets four copies of it. */
ASH_INLINE vec vec_spread_low_byte(vec_i32 x) {
#if defined(X86)
  return (vec)X86(shuffle_epi8, (x86_integers)x, (x86_integers)(LANE_NUMBERS % 4 * 0x04040404));
#else
  return (vec)(x * 0x01010101);
#endif
}

/* Each byte of `nibbles` picks one of the 16 bytes that `table` repeats. */
ASH_INLINE vec vec_look_up_nibbles(vec table, vec nibbles) {
#if defined(X86)
  return (vec)X86(shuffle_epi8, (x86_integers)table, (x86_integers)nibbles);
#elif defined(FORM_NEON)
  return (vec)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)nibbles);
#elif defined(FORM_WASM)
  return (vec)wasm_i8x16_swizzle((v128_t)table, (v128_t)nibbles);
#else
  VECTOR_OF(uint8_t, 4 * LANES) bytes = (__typeof__(bytes))table, found = (__typeof__(bytes))nibbles;
  for (int lane = 0; lane < 4 * LANES; lane++) found[lane] = bytes[found[lane]];
  return (vec)found;
#endif
}

ASH_INLINE vec_i32 vec_max_i32(vec_i32 a, vec_i32 b) {
#if defined(X86)
  return (vec_i32)X86(max_epi32, (x86_integers)a, (x86_integers)b);
#else
  return (vec_i32)vec_select(a > b, (vec)a, (vec)b);
#endif
}

ASH_INLINE vec vec_square_roots(vec x) {
  ASH_UNROLL for (int lane = 0; lane < LANES; lane++) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}

/* To the nearest integer, for magnitudes below 2^22. Any other number gives some integer. */
ASH_INLINE vec_i32 vec_round(vec x) {
#if defined(X86)
  return (vec_i32)X86(cvtps_epi32, x);
#elif defined(FORM_NEON)
  return vcvtnq_s32_f32(x);
#else
  return (vec_i32)(x + 0x1.8p23f) - (vec_i32)vec_splat(0x1.8p23f);
#endif
}

/* These two store `count` vectors, a constant number that fills a multiple of 32 bytes. */
ASH_INLINE void vec_store_as_i16(void *target, const vec_i32 *x, int count) {
#if defined(FORM_AVX2)
  ASH_UNROLL for (int j = 0; j < count; j += 2) {
    const __m256i packed = _mm256_packs_epi32((__m256i)x[j], (__m256i)x[j + 1]);
    vec_store((vec *)target + j / 2, (vec)_mm256_permute4x64_epi64(packed, 0xd8));
  }
#else
  ASH_UNROLL for (int j = 0; j < count; j++) {
    *(stored_i16 *)((int16_t *)target + j * LANES) = __builtin_convertvector(x[j], VECTOR_OF(int16_t, LANES));
  }
#endif
}

ASH_INLINE void vec_store_as_i8(void *target, const vec_i32 *x, int count) {
#if defined(FORM_AVX2)
  ASH_UNROLL for (int j = 0; j < count; j += 4) {
    const __m256i packed = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)x[j], (__m256i)x[j + 1]),
                                              _mm256_packs_epi32((__m256i)x[j + 2], (__m256i)x[j + 3]));
    vec_store((vec *)target + j / 4, __builtin_shufflevector((vec)packed, (vec)packed, 0, 4, 1, 5, 2, 6, 3, 7));
  }
#else
  ASH_UNROLL for (int j = 0; j < count; j++) {
    *(stored_i8 *)((int8_t *)target + j * LANES) = __builtin_convertvector(x[j], VECTOR_OF(int8_t, LANES));
  }
#endif
}

/* In each lane, the two products of pairs of int16, summed in an int32. */
ASH_INLINE vec_u32 vec_pair_products(vec a, vec b) {
#if defined(X86)
  return (vec_u32)X86(madd_epi16, (x86_integers)a, (x86_integers)b);
#elif defined(FORM_NEON)
  const int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
  return (vec_u32)vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
#elif defined(FORM_WASM)
  return (vec_u32)wasm_i32x4_dot_i16x8((v128_t)a, (v128_t)b);
#else
  const vec_i32 low = ((vec_i32)((vec_u32)a << 16) >> 16) * ((vec_i32)((vec_u32)b << 16) >> 16);
  return (vec_u32)low + (vec_u32)(((vec_i32)a >> 16) * ((vec_i32)b >> 16));
#endif
}

ASH_INLINE vec vec_add_pair_products(vec a, vec b, vec sums) {
#if defined(FORM_VNNI)
  return vec_settle((vec)X86(dpwssd_epi32, (x86_integers)sums, (x86_integers)a, (x86_integers)b));
#else
  return vec_settle((vec)((vec_u32)sums + vec_pair_products(a, b)));
#endif
}

/* Each lane of `a` holds four unsigned bytes, and of `b` four signed ones. Two products must sum within an int16. */
ASH_INLINE vec_i16 vec_byte_pair_products(vec a, vec b) {
#if defined(X86)
  return (vec_i16)X86(maddubs_epi16, (x86_integers)a, (x86_integers)b);
#else
  const vec_i16 x = (vec_i16)a, y = (vec_i16)b;
  return (x & 0xff) * (((y & 0xff) ^ 0x80) - 0x80) + (x >> 8 & 0xff) * (y >> 8);
#endif
}

/* Adds the products of four bytes in [0, 127] and four signed ones to a lane's byte sum. Some forms keep that in an
 * int32. Others keep two int16, for the first two products and the last two, which may wrap if they end in range.
 * Beyond 127, `small` is signed on Arm and unsigned elsewhere, as for vec_byte_pair_products. */
ASH_INLINE vec vec_add_byte_products(vec small, vec bytes, vec sums) {
#if defined(FORM_VNNI)
  return vec_settle((vec)X86(dpbusd_epi32, (x86_integers)sums, (x86_integers)small, (x86_integers)bytes));
#elif defined(FORM_DOTPROD)
  return vec_settle((vec)vdotq_s32((int32x4_t)sums, (int8x16_t)small, (int8x16_t)bytes));
#elif defined(FORM_NEON)
  const int8x16_t x = (int8x16_t)small, y = (int8x16_t)bytes;
  return vec_settle((vec)((vec_i16)sums + vpaddq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(y)), vmull_high_s8(x, y))));
#else
  return vec_settle((vec)((vec_i16)sums + vec_byte_pair_products(small, bytes)));
#endif
}

#if defined(FORM_VNNI) || defined(FORM_DOTPROD)
ASH_INLINE uint32_t byte_sum_of(int32_t first, int32_t second) { return first + second; }
ASH_INLINE vec_i32 vec_widen_byte_sums(vec sums) { return (vec_i32)sums; }
ASH_INLINE vec vec_scale_byte_sums(vec sums, vec_i32 small) { return (vec)((vec_i32)sums * small); }
#else
ASH_INLINE uint32_t byte_sum_of(int32_t first, int32_t second) { return (uint16_t)first | (uint32_t)second << 16; }
ASH_INLINE vec_i32 vec_widen_byte_sums(vec sums) { return (vec_i32)vec_pair_products(sums, (vec)((vec_i16){0} + 1)); }
ASH_INLINE vec vec_scale_byte_sums(vec sums, vec_i32 small) {
  return (vec)((vec_i16)sums * (vec_i16)(small | small << 16));
}
#endif

#endif
