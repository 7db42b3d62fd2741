#include "cpu.h"

#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>

static const char *const TARGETS[] = {"x86-64-avx512", "x86-64-avx2", "x86-64-generic", NULL};

static bool has_all(uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; }

/* The targets are the x86-64 levels v4, v3 and v2. */
static int count_missing_levels(void) {
  enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xe6 };
  uint32_t unused, basic = 0, extended = 0, structured = 0, saved = 0;
  __get_cpuid(1, &unused, &unused, &basic, &unused);
  __get_cpuid(0x80000001, &unused, &unused, &extended, &unused);
  __get_cpuid_count(7, 0, &unused, &structured, &unused, &unused);
  if (basic & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
  if (!has_all(basic, bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT)) return 3;
  if (!has_all(basic, bit_AVX | bit_FMA | bit_F16C | bit_MOVBE) || !has_all(extended, bit_LZCNT)) return 2;
  if (!has_all(structured, bit_AVX2 | bit_BMI | bit_BMI2) || !has_all(saved, SAVES_YMM)) return 2;
  uint32_t avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
  return has_all(structured, avx512) && has_all(saved, SAVES_ZMM) ? 0 : 1;
}

enum { DEFAULT_FLOAT_MODE = 0x1f80, FLOAT_FLAGS = 0x3f };
static uint64_t read_float_mode(void) { return __builtin_ia32_stmxcsr() & ~(uint32_t)FLOAT_FLAGS; }
static void write_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((uint32_t)mode); }

#elif defined(__aarch64__)

#ifdef __ANDROID__
static const char *const TARGETS[] = {"android-arm64", NULL};
#else
static const char *const TARGETS[] = {"arm64", "android-arm64", NULL}; /* Android's code only spares a register */
#endif

static int count_missing_levels(void) { return 0; }

enum { DEFAULT_FLOAT_MODE = 0 };
static uint64_t read_float_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
static void write_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }

#else
#error "anyshape runs on x86-64 and arm64"
#endif

uint64_t ash_use_default_float_mode(void) {
  uint64_t mode = read_float_mode();
  if (mode != DEFAULT_FLOAT_MODE) write_float_mode(DEFAULT_FLOAT_MODE);
  return mode;
}

void ash_restore_float_mode(uint64_t mode) {
  if (mode != DEFAULT_FLOAT_MODE) write_float_mode(mode);
}

const char *const *ash_runnable_targets(void) { return TARGETS + count_missing_levels(); }

/* Reads up to two numbers from a file, and returns how many it got. */
static int read_numbers(const char *folder, const char *name, long *first, long *second) {
  char path[1200];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (!file) return 0;
  int count = fscanf(file, "%ld %ld", first, second);
  fclose(file);
  return count;
}

/* The whole cores that one cgroup's quota pays for. Rounding up would get the pool throttled. */
static int32_t apply_quota(const char *folder, int32_t cores) {
  long quota = 0, period = 0, unused;
  if (read_numbers(folder, "cpu.max", &quota, &period) != 2) {
    read_numbers(folder, "cpu.cfs_quota_us", &quota, &unused);
    read_numbers(folder, "cpu.cfs_period_us", &period, &unused);
  }
  if (quota <= 0 || period <= 0 || quota / period >= cores) return cores;
  return quota < period ? 1 : (int32_t)(quota / period);
}

/* A quota may sit on the process's own cgroup or on any above it, in the unified hierarchy or the older "cpu" one. */
static int32_t apply_quotas(int32_t cores) {
  FILE *file = fopen("/proc/self/cgroup", "re");
  if (!file) return cores;
  char line[1024], folder[1100];
  while (fgets(line, sizeof line, file)) {
    char *controllers = strchr(line, ':'), *path = controllers ? strchr(controllers + 1, ':') : NULL;
    bool unified = path && path == controllers + 1;
    if (!path || !(unified || strstr(controllers, "cpu,") || strstr(controllers, "cpu:"))) continue;
    const char *root = unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu";
    snprintf(folder, sizeof folder, "%s%.*s/", root, (int)strcspn(path + 1, "\n"), path + 1);
    for (char *end; (end = strrchr(folder + strlen(root), '/'));) {
      *end = '\0';
      cores = apply_quota(folder, cores);
    }
  }
  fclose(file);
  return cores;
}

int32_t ash_usable_cores(void) {
  cpu_set_t allowed;
  long cores = sched_getaffinity(0, sizeof allowed, &allowed) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&allowed);
  return apply_quotas(cores > 0 ? (int32_t)cores : 1);
}
