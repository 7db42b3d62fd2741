#include "cpu.h"

#include <stdbool.h>
#include <stddef.h>

/* Each machine lists its targets, best first, with the features that they need. */
typedef struct target {
  const char *name;
  unsigned needs;
} target;

#if defined(__x86_64__) && !defined(__APPLE__)
#include <cpuid.h>

enum { V2 = 1, V3 = 2, V4 = 4, AVX_VNNI = 8, AVX512_VNNI = 16 }; /* the first three are the x86-64 levels */

#ifdef _WIN32
#define SYSTEM "windows-"
#else
#define SYSTEM ""
#endif

static const target TARGETS[] = {
    {SYSTEM "x86-64-avx512-vnni", V4 | AVX512_VNNI},
    {SYSTEM "x86-64-avx512", V4},
    {SYSTEM "x86-64-avx2-vnni", V3 | AVX_VNNI},
    {SYSTEM "x86-64-avx2", V3},
    {SYSTEM "x86-64-generic", V2},
};

static bool has_all(uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; }

static unsigned find_features(void) {
  enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xe6, HAS_AVX_VNNI = 1 << 4 };
  uint32_t unused, basic = 0, extended = 0, last_subleaf = 0, structured = 0, structured_too = 0, newer = 0, saved = 0;
  __get_cpuid(1, &unused, &unused, &basic, &unused);
  __get_cpuid(0x80000001, &unused, &unused, &extended, &unused);
  __get_cpuid_count(7, 0, &last_subleaf, &structured, &structured_too, &unused);
  if (last_subleaf >= 1) __get_cpuid_count(7, 1, &newer, &unused, &unused, &unused);
  if (basic & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
  if (!has_all(basic, bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT)) return 0;
  if (!has_all(basic, bit_AVX | bit_FMA | bit_F16C | bit_MOVBE) || !has_all(extended, bit_LZCNT)) return V2;
  if (!has_all(structured, bit_AVX2 | bit_BMI | bit_BMI2) || !has_all(saved, SAVES_YMM)) return V2;
  const uint32_t avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
  return V2 | V3 | (has_all(structured, avx512) && has_all(saved, SAVES_ZMM) ? V4 : 0) |
         (newer & HAS_AVX_VNNI ? AVX_VNNI : 0) | (structured_too & bit_AVX512VNNI ? AVX512_VNNI : 0);
}

enum { DEFAULT_FLOAT_MODE = 0x1f80, FLOAT_FLAGS = 0x3f };
static uint64_t read_float_mode(void) { return __builtin_ia32_stmxcsr() & ~(uint32_t)FLOAT_FLAGS; }
static void write_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((uint32_t)mode); }

#elif defined(__aarch64__) && !defined(_WIN32)
enum { DOTPROD = 1, I8MM = 2 };

#ifdef __APPLE__
#include <sys/sysctl.h>

/* Every Mac has the dot product. */
static const target TARGETS[] = {{"macos-arm64-i8mm", I8MM}, {"macos-arm64", 0}};

static unsigned find_features(void) {
  int has_i8mm = 0;
  sysctlbyname("hw.optional.arm.FEAT_I8MM", &has_i8mm, &(size_t){sizeof has_i8mm}, NULL, 0);
  return has_i8mm ? I8MM : 0;
}
#else
#include <sys/auxv.h>

/* Android's code only spares a register, so it runs on Linux too. */
static const target TARGETS[] = {
#ifndef __ANDROID__
    {"arm64-i8mm", DOTPROD | I8MM},
    {"arm64-dotprod", DOTPROD},
    {"arm64", 0},
#endif
    {"android-arm64-dotprod", DOTPROD},
    {"android-arm64", 0},
};

static unsigned find_features(void) {
  enum { HAS_DOTPROD = 1 << 20, HAS_I8MM = 1 << 13 };
  return (getauxval(AT_HWCAP) & HAS_DOTPROD ? DOTPROD : 0) | (getauxval(AT_HWCAP2) & HAS_I8MM ? I8MM : 0);
}
#endif

enum { DEFAULT_FLOAT_MODE = 0 };
static uint64_t read_float_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
static void write_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }

#else
#error "anyshape has no target for this CPU on this system"
#endif

uint64_t ash_use_default_float_mode(void) {
  uint64_t mode = read_float_mode();
  if (mode != DEFAULT_FLOAT_MODE) write_float_mode(DEFAULT_FLOAT_MODE);
  return mode;
}

void ash_restore_float_mode(uint64_t mode) {
  if (mode != DEFAULT_FLOAT_MODE) write_float_mode(mode);
}

ash_targets ash_runnable_targets(void) {
  ash_targets runnable = {0};
  _Static_assert(sizeof TARGETS / sizeof *TARGETS < sizeof runnable.names / sizeof *runnable.names, "too many targets");
  const unsigned features = find_features();
  for (size_t index = 0, count = 0; index < sizeof TARGETS / sizeof *TARGETS; index++) {
    if (!(TARGETS[index].needs & ~features)) runnable.names[count++] = TARGETS[index].name;
  }
  return runnable;
}
