/* The cores that a Linux process may use: those in its affinity mask, or fewer where a cgroup's quota pays for fewer. */
#include "os.h"

#ifdef ASH_OS_LINUX
#include <sched.h>
#include <stdio.h>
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

int32_t ash_os_usable_cores(void) {
  cpu_set_t allowed;
  long cores = sched_getaffinity(0, sizeof allowed, &allowed) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&allowed);
  return apply_quotas(cores > 0 ? (int32_t)cores : 1);
}

void ash_os_become_worker(void) { pthread_setname_np(pthread_self(), "anyshape"); }

#endif
