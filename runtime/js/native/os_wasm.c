/* The form of os.h for WebAssembly, but for memory. A model has an instance of the runtime to itself, and one thread
 * makes all its calls. Helpers only run tasks, which neither allocate nor lock. */
#include "os_wasm.h"

#include <math.h>
#include <string.h>

#include "ash_abi.h"
#include "imports.h"

static struct {
  void *pages;
  size_t size;
  bool is_mapped;
} provided;

void ash_os_provide_file(void *pages, size_t size) {
  provided.pages = pages;
  provided.size = size;
}

int ash_os_open(ash_file *file, const char *path) {
  *file = (ash_file){.size = provided.size};
  return 0;
}

int ash_os_read(const ash_file *file, uint8_t *bytes) {
  memcpy(bytes, provided.pages, file->size);
  return 0;
}

const void *ash_os_map(const ash_file *file) {
  provided.is_mapped = true;
  return provided.pages;
}

void ash_os_unmap(const void *pages, size_t bytes) { ash_os_free_pages((void *)pages, bytes); }

void ash_os_close(const ash_file *file) {
  if (!provided.is_mapped) ash_os_free_pages(provided.pages, file->size);
}

struct ash_helper {
  _Alignas(ASH_ALIGNMENT) _Atomic uint32_t has_work;
  void *(*run)(void *), *argument;
  ash_helper *next;
};

static ash_helper *idle_helpers;

ash_helper *ash_os_add_helper(void) {
  char *stack = ash_os_allocate_pages(ASH_STACK_BYTES + sizeof(ash_helper));
  if (!stack) return NULL;
  ash_helper *helper = (ash_helper *)(stack + ASH_STACK_BYTES);
  helper->next = idle_helpers;
  return idle_helpers = helper;
}

void ash_os_serve(ash_helper *helper) {
  while (!helper->has_work) ash_os_sleep_while(&helper->has_work, false, ASH_FOREVER);
  helper->run(helper->argument);
}

bool ash_os_start_thread(void *(*run)(void *), void *argument) {
  ash_helper *helper = idle_helpers;
  if (!helper) return false;
  idle_helpers = helper->next;
  helper->run = run;
  helper->argument = argument;
  helper->has_work = true;
  ash_os_wake(&helper->has_work);
  return true;
}

/* No guard page ends a stack, so some is held back. A helper's is as large, and holds no more than the caller's. */
uintptr_t ash_os_stack_limit(void) {
  extern char __stack_low;
  return (uintptr_t)&__stack_low + ASH_STACK_BYTES / 8;
}

int32_t ash_os_usable_cores(void) { return ash_host_cores(); }
uintptr_t ash_os_thread_id(void) { return ash_host_thread_id(); }

void ash_os_sleep_while(_Atomic uint32_t *word, uint32_t value, int64_t nanoseconds) {
  ash_host_sleep_while(word, value, nanoseconds == ASH_FOREVER ? INFINITY : (double)nanoseconds * 1e-6);
}

void ash_os_wake(_Atomic uint32_t *word) { __builtin_wasm_memory_atomic_notify((int *)word, 1); }

int64_t ash_os_now(void) { return (int64_t)(ash_host_milliseconds() * 1e6); }
int64_t ash_os_coarse_now(void) { return ash_os_now(); }

/* None of these has anything to do here. */
void ash_os_become_worker(void) {}
void ash_os_yield(void) {}
void ash_os_lock(ash_lock *lock) {}
void ash_os_unlock(ash_lock *lock) {}
void ash_os_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {}
