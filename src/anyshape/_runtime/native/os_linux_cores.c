/* The cores that a Linux process may use: those in its affinity mask, or as many as a cgroup's quota pays for. */
#include "os.h"

#ifdef ASH_OS_LINUX
#include <dlfcn.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

/* The part of OpenMP's interface that lists its places: sets of cores, taken from the mask that the process had. */
typedef struct openmp {
  int (*count_places)(void), (*count_cores)(int place);
  void (*list_cores)(int place, int *cores);
} openmp;

static bool find_openmp(openmp *found) {
  if (!getenv("OMP_PROC_BIND") && !getenv("OMP_PLACES") && !getenv("GOMP_CPU_AFFINITY")) return false;
  *(void **)&found->count_places = dlsym(RTLD_DEFAULT, "omp_get_num_places");
  *(void **)&found->count_cores = dlsym(RTLD_DEFAULT, "omp_get_place_num_procs");
  *(void **)&found->list_cores = dlsym(RTLD_DEFAULT, "omp_get_place_proc_ids");
  return found->count_places && found->count_cores && found->list_cores;
}

static void add_place(const openmp *library, int place, cpu_set_t *to) {
  int cores[CPU_SETSIZE];
  const int count = library->count_cores(place);
  if (count > CPU_SETSIZE) return;
  library->list_cores(place, cores);
  for (int at = 0; at < count; at++) CPU_SET(cores[at], to);
}

/* Told to bind its threads, OpenMP pins whichever one loads it to its first place, as when torch is imported. Every
 * thread started from there inherits that mask. It was never meant for us, so it gives way to all the places. */
static bool undo_openmp_binding(cpu_set_t *allowed) {
  openmp library;
  if (!find_openmp(&library)) return false;
  cpu_set_t places;
  CPU_ZERO(&places);
  const int count = library.count_places();
  if (count > 0) add_place(&library, 0, &places);
  if (!CPU_EQUAL(&places, allowed)) return false;
  for (int place = 1; place < count; place++) add_place(&library, place, allowed);
  return true;
}

int32_t ash_os_usable_cores(void) {
  cpu_set_t allowed;
  const bool has_mask = !sched_getaffinity(0, sizeof allowed, &allowed);
  if (has_mask) undo_openmp_binding(&allowed);
  const long cores = has_mask ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
  return apply_quotas(cores > 0 ? (int32_t)cores : 1);
}

void ash_os_become_worker(void) {
  cpu_set_t allowed;
  if (!sched_getaffinity(0, sizeof allowed, &allowed) && undo_openmp_binding(&allowed))
    sched_setaffinity(0, sizeof allowed, &allowed);
  pthread_setname_np(pthread_self(), "anyshape");
}

#endif
