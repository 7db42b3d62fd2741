#include "code.h"

#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifdef __ANDROID__
#include <android/dlext.h>
#endif

#include "error.h"

/* The dynamic linker maps segments without checking that they are there, and then faults on them. */
static bool segments_fit(ash_span library) {
  const Elf64_Ehdr *header = (const Elf64_Ehdr *)library.bytes;
  if (library.size < sizeof *header || memcmp(header->e_ident, ELFMAG, SELFMAG)) return false;
  if (header->e_phoff % _Alignof(Elf64_Phdr) || header->e_phoff > library.size) return false;
  if (header->e_phnum > (library.size - header->e_phoff) / sizeof(Elf64_Phdr)) return false;
  const Elf64_Phdr *segment = (const Elf64_Phdr *)(library.bytes + header->e_phoff);
  for (size_t left = header->e_phnum; left--; segment++)
    if (segment->p_offset > library.size || segment->p_filesz > library.size - segment->p_offset) return false;
  return true;
}

/* Returns -1, with errno set, on failure. */
static int anonymous_file(ash_span contents) {
  enum { CLOSE_ON_EXEC = 0x01, EXECUTABLE = 0x10 };
  int file = (int)syscall(SYS_memfd_create, "anyshape", CLOSE_ON_EXEC | EXECUTABLE);
  if (file < 0 && errno == EINVAL) file = (int)syscall(SYS_memfd_create, "anyshape", CLOSE_ON_EXEC); /* before 6.3 */
  for (size_t done = 0; file >= 0 && done < contents.size;) {
    ssize_t count = write(file, contents.bytes + done, contents.size - done);
    if (count >= 0) done += (size_t)count;
    else if (errno != EINTR) {
      close(file);
      return -1;
    }
  }
  return file;
}

/* The dynamic linker hands back whatever it has loaded under the same name, and descriptors get reused. So each load
 * spells its path anew, with a number written in "/" and "./" that is unique to this load and this copy of the runtime.
 */
static void *open_library(int file) {
  static _Atomic uint32_t loads;
  uint64_t parts[] = {(uintptr_t)&loads, ++loads};
  char path[320] = "/proc/self/fd";
  char *end = path + strlen(path);
  for (int bit = 0; bit < 96; bit++) end = stpcpy(end, parts[bit / 64] >> bit % 64 & 1 ? "/." : "//");
  snprintf(end, (size_t)(path + sizeof path - end), "/%d", file);
#ifdef __ANDROID__
  android_dlextinfo source = {.flags = ANDROID_DLEXT_USE_LIBRARY_FD | ANDROID_DLEXT_FORCE_LOAD, .library_fd = file};
  return android_dlopen_ext(path, RTLD_NOW | RTLD_LOCAL, &source);
#else
  return dlopen(path, RTLD_NOW | RTLD_LOCAL);
#endif
}

static const char *linker_complaint(void) {
  const char *text = dlerror();
  const char *after_path = text ? strstr(text, ": ") : NULL;
  return after_path ? after_path + 2 : text ? text : "no reason given";
}

ash_status ash_code_open(ash_code *code, ash_span library, const char *label, ash_error *error) {
  if (!segments_fit(library))
    return ash_refuse(error, ASH_BAD_FILE, "%s was altered or damaged: its code is malformed", label);
  int file = anonymous_file(library);
  if (file < 0) return ash_refuse(error, ASH_BAD_FILE, "cannot load the code of %s: %s", label, strerror(errno));
  code->handle = open_library(file);
  close(file);
  code->program = code->handle ? dlsym(code->handle, "ash_entry") : NULL;
  if (!code->program)
    return ash_refuse(error, ASH_BAD_FILE, "cannot load the code of %s: %s", label, linker_complaint());
  if (code->program->version > ASH_ABI_VERSION)
    return ash_refuse(error, ASH_BAD_FILE,
                      "%s is from a newer format: its code needs version %u of the runtime table, and this is %d",
                      label, (unsigned)code->program->version, ASH_ABI_VERSION);
  *(void **)&code->run_together = dlsym(code->handle, "ash_entry_together");
  return ASH_OK;
}

void ash_code_close(ash_code *code) {
  if (code->handle) dlclose(code->handle);
}
