/* count_cores ROOT: prints the usable cores of a machine that has 16, and whose /proc and /sys lie under ROOT. */
#include <sched.h>

#include "common.h"
#include "os.h"

static const char *root;

FILE *__real_fopen(const char *path, const char *mode);
FILE *__wrap_fopen(const char *path, const char *mode) {
  char moved[4096];
  snprintf(moved, sizeof moved, "%s%s", root, path);
  return __real_fopen(moved, mode);
}

int __wrap_sched_getaffinity(pid_t process, size_t size, cpu_set_t *allowed) {
  CPU_ZERO(allowed);
  for (int core = 0; core < 16; core++) CPU_SET(2 * core, allowed);
  return 0;
}

int main(int argc, char **argv) {
  REQUIRE(argc == 2);
  root = argv[1];
  printf("%d\n", ash_os_usable_cores());
  return 0;
}
