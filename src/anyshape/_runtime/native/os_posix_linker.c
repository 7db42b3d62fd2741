/* The system's dynamic linker, which takes code only from a file. */
#include "os.h"

#ifdef ASH_OS_POSIX
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os_posix.h"

void *ash_os_link(const uint8_t *bytes, size_t size, bool keeps_file, char *complaint, size_t room) {
  const char *folder = getenv("TMPDIR");
  if (!folder || !folder[0]) folder = "/tmp";
  char path[1024];
  snprintf(path, sizeof path, "%s/anyshape-code-XXXXXX", folder);
  const int file = mkstemp(path);
  const int problem = file < 0 ? errno : ash_posix_write(file, bytes, size);
  if (file >= 0) close(file);
  void *handle = problem ? NULL : dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (problem) snprintf(complaint, room, "cannot write it to '%s' for the linker: %s", folder, strerror(problem));
  else if (!handle) snprintf(complaint, room, "%s", dlerror());
  if (file >= 0 && !(handle && keeps_file)) unlink(path);
  return handle;
}

void *ash_os_symbol(void *handle, const char *name) { return dlsym(handle, name); }

void ash_os_unlink(void *handle) { dlclose(handle); }

#endif
