/* Scalar maths without branches or library calls, so that loops over it vectorise. A function gives the same bits in a
 * vectorised loop and in its scalar tail. Polynomials in decimals are minimax fits. */
#ifndef ASH_MATH_H
#define ASH_MATH_H

#include <stdint.h>

#define ASH_INLINE static inline __attribute__((always_inline))
#define ASH_UNROLL _Pragma("GCC unroll 24")

typedef union ash_word {
  float value;
  uint32_t bits;
} ash_word;

ASH_INLINE uint32_t ash_float_bits(float x) { return (ash_word){.value = x}.bits; }
ASH_INLINE float ash_float_from_bits(uint32_t bits) { return (ash_word){.bits = bits}.value; }

ASH_INLINE float ash_float_from_half(uint16_t half) {
  uint32_t magnitude = half & 0x7fff, shifted = magnitude << 13;
  uint32_t denormal = ash_float_bits((float)(int32_t)magnitude * 0x1p-24f);
  uint32_t normal = shifted + (magnitude >= 0x7c00 ? 224u << 23 : 112u << 23);
  return ash_float_from_bits((magnitude < 0x400 ? denormal : normal) | (uint32_t)(half & 0x8000) << 16);
}

/* a * b + c, rounded once where the target can do so. WebAssembly fuses only vectors, so a loop's tail would differ. */
ASH_INLINE float ash_fmaf(float a, float b, float c) {
#if defined(__FMA__) || defined(__aarch64__)
  return __builtin_fmaf(a, b, c);
#else
  return a * b + c;
#endif
}

/* Both let a NaN in `x` through. */
ASH_INLINE float ash_at_least(float x, float low) { return low > x ? low : x; }
ASH_INLINE float ash_at_most(float x, float high) { return high < x ? high : x; }

ASH_INLINE float ash_horner(float x, const float *coefficients, int count) {
  float sum = coefficients[0];
  ASH_UNROLL for (int i = 1; i < count; i++) sum = ash_fmaf(sum, x, coefficients[i]);
  return sum;
}

/* Coefficients run from the highest power down. */
#define ASH_POLYNOMIAL(x, ...) \
  ash_horner(x, (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

#if defined(__SSE4_1__) || defined(__aarch64__) || defined(__wasm__)
#define ASH_ROUNDING(type, f, integral)                                     \
  ASH_INLINE type ash_roundeven##f(type x) { return __builtin_rint##f(x); } \
  ASH_INLINE type ash_floor##f(type x) { return __builtin_floor##f(x); }    \
  ASH_INLINE type ash_ceil##f(type x) { return __builtin_ceil##f(x); }      \
  ASH_INLINE type ash_trunc##f(type x) { return __builtin_trunc##f(x); }
#else
/* Every number from `integral` up is whole, so adding it rounds. */
#define ASH_ROUNDING(type, f, integral)                                                   \
  ASH_INLINE type ash_roundeven##f(type x) {                                              \
    type size = __builtin_fabs##f(x);                                                     \
    return __builtin_copysign##f(size < integral ? size + integral - integral : size, x); \
  }                                                                                       \
  ASH_INLINE type ash_floor##f(type x) {                                                  \
    type nearest = ash_roundeven##f(x);                                                   \
    return nearest > x ? nearest - 1 : nearest;                                           \
  }                                                                                       \
  ASH_INLINE type ash_ceil##f(type x) { return -ash_floor##f(-x); }                       \
  ASH_INLINE type ash_trunc##f(type x) { return __builtin_copysign##f(ash_floor##f(__builtin_fabs##f(x)), x); }
#endif
ASH_ROUNDING(float, f, 0x1p23f)
ASH_ROUNDING(double, , 0x1p52)

/* Written in a function that is not optimised, the builtin would become a call of the C library. */
ASH_INLINE float ash_sqrtf(float x) { return __builtin_sqrtf(x); }
ASH_INLINE double ash_sqrt(double x) { return __builtin_sqrt(x); }

#define ASH_LOG2_E 1.44269502f
#define ASH_LN2_HIGH 0.693359375f /* short enough that its products with exponents are exact */
#define ASH_LN2_LOW -2.12194440e-4f
/* Adding this rounds to a whole n, and leaves the exponent field of 2^n in the low bits. */
#define ASH_EXPONENT_SHIFTER (0x1.8p23f + 127)
/* 2^r on [-1/2, 1/2] */
#define ASH_EXP2_COEFFICIENTS 0.00132647424f, 0.00967151765f, 0.0555073358f, 0.240222424f, 0.693147004f, 1

/* 2^x for x in [-127, 128). The low end gives 0. */
ASH_INLINE float ash_exp2_in_range(float x) {
  float shifted = x + ASH_EXPONENT_SHIFTER, rest = x - (shifted - ASH_EXPONENT_SHIFTER);
  return ASH_POLYNOMIAL(rest, ASH_EXP2_COEFFICIENTS) * ash_float_from_bits(ash_float_bits(shifted) << 23);
}

/* e^x / 2^n, where n is x / ln 2 rounded. */
ASH_INLINE float ash_exp_mantissa(float x, float n) {
  float rest = ash_fmaf(n, -ASH_LN2_LOW, ash_fmaf(n, -ASH_LN2_HIGH, x));
  return ASH_POLYNOMIAL(rest, 0.00138145697f, 0.008368738f, 0.041668389f, 0.166665211f, 0.49999994f, 1, 1);
}

ASH_INLINE float ash_expf(float x) {
  x = ash_at_most(ash_at_least(x, -105), 89);
  /* Scaling by 2^n in two halves reaches the denormals and infinity. */
  float shifted = ash_fmaf(x, ASH_LOG2_E, 0x1.8p23f + 254);
  uint32_t exponents = ash_float_bits(shifted), first = exponents >> 1;
  float mantissa = ash_exp_mantissa(x, shifted - (0x1.8p23f + 254));
  return mantissa * ash_float_from_bits(first << 23) * ash_float_from_bits((exponents - first) << 23);
}

/* 1 + e^x, in which the smallest values of e^x do not matter. Overflows from 88.4 on. */
ASH_INLINE float ash_one_plus_exp(float x) {
  x = ash_at_most(ash_at_least(x, -80), 89);
  float shifted = ash_fmaf(x, ASH_LOG2_E, ASH_EXPONENT_SHIFTER);
  float mantissa = ash_exp_mantissa(x, shifted - ASH_EXPONENT_SHIFTER);
  return ash_fmaf(mantissa, ash_float_from_bits(ash_float_bits(shifted) << 23), 1);
}

ASH_INLINE float ash_expm1f(float x) {
  float clamped = ash_at_most(ash_at_least(x, -30), 89);
  float shifted = ash_fmaf(clamped, ASH_LOG2_E, ASH_EXPONENT_SHIFTER - 1), n = shifted - (ASH_EXPONENT_SHIFTER - 1);
  float rest = ash_fmaf(n, -ASH_LN2_LOW, ash_fmaf(n, -ASH_LN2_HIGH, clamped));
  float curve = ASH_POLYNOMIAL(rest, 1.0f / 5040, 1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f);
  float half_power = ash_float_from_bits(ash_float_bits(shifted) << 23); /* 2^128 itself would overflow */
  float result = 2 * ash_fmaf(ash_fmaf(curve * rest, rest, rest), half_power, half_power - 0.5f);
  return __builtin_fabsf(x) < 0x1p-25f ? x : result;
}

/* A positive x as 2^exponent * (1 + fraction), with 1 + fraction in [1 / sqrt 2, sqrt 2]. */
typedef struct ash_split {
  float exponent, fraction;
} ash_split;

ASH_INLINE ash_split ash_split_float(float x) {
  const uint32_t root_half = 0x3f3504f3;
  uint32_t offset = ash_float_bits(x * (x < 0x1p-126f ? 0x1p23f : 1)) - root_half;
  return (ash_split){(float)((int32_t)offset >> 23) - (x < 0x1p-126f ? 23.0f : 0.0f),
                     ash_float_from_bits((offset & 0x7fffff) + root_half) - 1};
}

ASH_INLINE float ash_logf(float x) {
  float exponent = ash_split_float(x).exponent, f = ash_split_float(x).fraction;
  float curve = ASH_POLYNOMIAL(f, -0.076218836f, 0.12904574f, -0.132430151f, 0.141818047f, -0.166090772f, 0.200019747f,
                               -0.250015825f, 0.333333254f, -0.499999881f);
  float result = ash_fmaf(exponent, ASH_LN2_HIGH, ash_fmaf(curve, f * f, exponent * ASH_LN2_LOW) + f);
  float not_positive = x == 0 ? -__builtin_inff() : __builtin_nanf("");
  result = x < __builtin_inff() ? result : x;
  return x > 0 ? result : not_positive;
}

ASH_INLINE float ash_log1pf(float x) {
  float sum = 1 + x, lost = (x - (sum - 1)) / sum;
  float result = ash_logf(sum) + (sum > 0 && sum < 0x1p24f ? lost : 0);
  return x == 0 ? x : result;
}

/* Of a `size` that is not negative, by a Taylor series in doubles, so that a result that a float can hold is exact. */
ASH_INLINE double ash_wide_log2(float size) {
  const float infinity = __builtin_inff();
  const ash_split split = ash_split_float(size);
  double ratio = split.fraction / (split.fraction + 2.0), series = 0;
  ASH_UNROLL for (int term = 13; term > 0; term -= 2) series = series * (ratio * ratio) + 2.0 / term;
  float exponent = size == 0 ? -infinity : size < infinity ? split.exponent : size;
  return exponent + series * ratio * 1.4426950408889634;
}

ASH_INLINE float ash_log2f(float x) { return x < 0 ? __builtin_nanf("") : (float)ash_wide_log2(__builtin_fabsf(x)); }

ASH_INLINE float ash_log10f(float x) {
  return x < 0 ? __builtin_nanf("") : (float)(ash_wide_log2(__builtin_fabsf(x)) * 0.30102999566398120);
}

/* It goes on in doubles, and is exact likewise. */
ASH_INLINE float ash_powf(float x, float y) {
  const float size = __builtin_fabsf(x), infinity = __builtin_inff();
  double log2 = y * ash_wide_log2(size);
  log2 = log2 < -200 ? -200 : log2 > 200 ? 200 : log2;

  union {
    double value;
    uint64_t bits;
  } scale = {log2 + (0x1.8p52 + 1023)};
  double rest = (log2 - (scale.value - (0x1.8p52 + 1023))) * 0.6931471805599453, mantissa = 0, factorial = 362880;
  ASH_UNROLL for (int term = 9; term >= 0; factorial /= term--) mantissa = mantissa * rest + 1 / factorial;
  scale.bits <<= 52;
  float result = y == 0 || size == 1 ? 1 : (float)(mantissa * scale.value);

  int whole = ash_roundevenf(y) == y, odd = whole & (ash_roundevenf(y * 0.5f) != y * 0.5f);
  result = odd ? __builtin_copysignf(result, x) : result;
  return x < 0 && size < infinity && !whole ? __builtin_nanf("") : result;
}

/* x / 2 pi, less the nearest whole number. The pieces of 1 / 2 pi are so short that their products with a float are
 * exact, which keeps this right however large x is. */
ASH_INLINE double ash_turns(float x) {
  static const double pieces[] = {0x1.45f306dp-3,  0x1.9391054p-32,  0x1.4fe13abp-61,
                                  0x1.d1f534dp-90, 0x1.b81b6c5p-119, 0x1.5993c439041fep-150};
  double turns = 0;
  ASH_UNROLL for (int i = 0; i < 6; i++) turns += x * pieces[i] - ash_roundeven(x * pieces[i]);
  return turns - ash_roundeven(turns);
}

/* For up to a quarter of a turn either way. */
ASH_INLINE float ash_sine_of_turns(double turns) {
  float angle = (float)(turns * 6.283185307179586), square = angle * angle;
  float curve =
      ASH_POLYNOMIAL(square, 1.0f / 6227020800, -1.0f / 39916800, 1.0f / 362880, -1.0f / 5040, 1.0f / 120, -1.0f / 6);
  return ash_at_most(ash_at_least(ash_fmaf(curve * square, angle, angle), -1), 1);
}

ASH_INLINE float ash_sinf(float x) {
  double turns = ash_turns(x), mirrored = __builtin_copysign(0.5, turns) - turns;
  float result = ash_sine_of_turns(__builtin_fabs(turns) > 0.25 ? mirrored : turns);
  return x == 0 ? x : result;
}

ASH_INLINE float ash_cosf(float x) {
  float result = ash_sine_of_turns(0.25 - __builtin_fabs(ash_turns(x)));
  return __builtin_fabsf(x) < 0x1p-12f ? 1 : result;
}

/* The angle within the first octant, which is then reflected into its own. */
ASH_INLINE float ash_atan2f(float y, float x) {
  float across = __builtin_fabsf(y), along = __builtin_fabsf(x);
  float ratio = across == along ? along != 0 : ash_at_most(across, along) / ash_at_least(along, across);
  float square = ratio * ratio;
  float curve = ASH_POLYNOMIAL(square, 0.00292066974f, -0.0163678434f, 0.0432117321f, -0.0755220428f,
                               0.106660001f, -0.142110541f, 0.199937731f, -0.333331525f);
  float angle = ash_fmaf(curve * square, ratio, ratio);
  angle = across > along ? 1.57079637f - angle : angle;
  return __builtin_copysignf(ash_float_bits(x) >> 31 ? 3.14159274f - angle : angle, y);
}

/* No square of a float overflows or underflows in a double. */
ASH_INLINE float ash_hypotf(float x, float y) {
  float length = (float)__builtin_sqrt((double)x * x + (double)y * y), infinity = __builtin_inff();
  return __builtin_fabsf(x) == infinity || __builtin_fabsf(y) == infinity ? infinity : length;
}

ASH_INLINE float ash_tanhf(float x) {
  float size = __builtin_fabsf(x), square = x * x;
  float curve = ASH_POLYNOMIAL(square, -0.00570493331f, 0.0206390414f, -0.0537397005f, 0.133314416f, -0.333332807f);
  float near = ash_fmaf(curve * square, size, size), far = 1 - 2 / ash_one_plus_exp(2 * size);
  return __builtin_copysignf(size < 0.625f ? near : far, x);
}

ASH_INLINE float ash_erff(float x) {
  float size = ash_at_most(__builtin_fabsf(x), 4);
  float curve = ASH_POLYNOMIAL(size * size, -0.000620320556f, 0.00503217243f, -0.0267914571f, 0.112824552f,
                               -0.376125515f, 0.128379151f);
  float log2_erfc = ASH_POLYNOMIAL(size, 0.000288398907f, -0.00444640173f, 0.032289084f, -0.150401413f, -0.918737829f,
                                   -1.62720048f, -0.000208026191f);
  float near = ash_fmaf(curve, size, size), far = 1 - ash_exp2_in_range(log2_erfc);
  return __builtin_copysignf(size < 0.875f ? near : far, x);
}

ASH_INLINE float ash_sigmoidf(float x) { return 1 / ash_one_plus_exp(-x); }

ASH_INLINE float ash_siluf(float x) { return x / ash_one_plus_exp(-x); }

/* max(x, 0) - |x| P(N > |x|), with the tail's logarithm fitted on [0, 6.5] for absolute error. The fit falls on to -127
 * at the limit, where the tail is therefore exactly 0. */
ASH_INLINE float ash_geluf(float x) {
  float size = ash_at_most(__builtin_fabsf(x), 13.5097f);
  float log2_tail = ASH_POLYNOMIAL(size, 2.65735071e-05f, -0.000711012923f, 0.00788567681f, -0.0531052165f,
                                   -0.459001839f, -1.1511277f, -1);
  return ash_fmaf(-size, ash_exp2_in_range(log2_tail), ash_at_least(x, 0));
}

ASH_INLINE float ash_gelu_tanhf(float x) {
  return x / ash_one_plus_exp(x * ash_fmaf(x * x, -0.0713548163f, -1.59576912f));
}

#endif
