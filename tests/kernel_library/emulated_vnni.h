/* VNNI's two instructions in plain C, as Intel's manual defines them, to test that form on any CPU with AVX2. */
#include <immintrin.h>

#define __AVXVNNI__ 1
#undef _mm256_dpbusd_epi32
#undef _mm256_dpwssd_epi32
#define _mm256_dpbusd_epi32 emulated_dpbusd
#define _mm256_dpwssd_epi32 emulated_dpwssd

static __attribute__((noinline, unused)) __m256i emulated_dpbusd(__m256i sums, __m256i a, __m256i b) {
  __v8su result = (__v8su)sums;
  for (int i = 0; i < 32; i++) result[i / 4] += ((__v32qu)a)[i] * ((__v32qs)b)[i];
  return (__m256i)result;
}

static __attribute__((noinline, unused)) __m256i emulated_dpwssd(__m256i sums, __m256i a, __m256i b) {
  __v8su result = (__v8su)sums;
  for (int i = 0; i < 16; i++) result[i / 2] += ((__v16hi)a)[i] * ((__v16hi)b)[i];
  return (__m256i)result;
}
