/* All that the runtime needs of an operating system, beyond standard C.
 *
 * Every os_*.c is compiled everywhere, and is empty unless its form is the one chosen here. Linux and the portable form
 * share os_posix.c. The portable form is for macOS, and defining ASH_PORTABLE chooses it on Linux too.
 */
#ifndef ASH_OS_H
#define ASH_OS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32)
#define ASH_OS_WINDOWS
typedef void *ash_lock; /* an SRWLOCK, without all of windows.h */
#define ASH_UNLOCKED NULL
#elif defined(__wasm__)
#define ASH_OS_WASM /* its form is in runtime/js/native */
typedef char ash_lock;
#define ASH_UNLOCKED 0
#else
#include <pthread.h>
#define ASH_OS_POSIX
#if defined(__linux__) && !defined(ASH_PORTABLE)
#define ASH_OS_LINUX
#else
#define ASH_OS_PORTABLE
#endif
typedef pthread_mutex_t ash_lock;
#define ASH_UNLOCKED PTHREAD_MUTEX_INITIALIZER
#endif

/* Those that give an address give NULL on failure, and those that give an int give 0 or an errno. */

/* Memory. */

/* From the heap, aligned to ASH_ALIGNMENT. */
void *ash_os_allocate(size_t bytes);
void ash_os_free(void *memory);

/* Writable zeros, which go back to the system as soon as they are freed. */
void *ash_os_allocate_pages(size_t bytes);
void ash_os_free_pages(void *pages, size_t bytes);
/* What the pages held may be lost. A failure leaves them as they were. */
void *ash_os_resize_pages(void *pages, size_t old_bytes, size_t bytes);
/* Only a hint. */
void ash_os_prefer_huge_pages(const void *pages, size_t bytes);

/* Code. */

size_t ash_os_page_size(void);
/* Both are for some whole pages of an allocation, which can then no longer be written. */
int ash_os_make_read_only(void *pages, size_t bytes);
int ash_os_make_executable(void *pages, size_t bytes);

/* Has the system link a shared object, by way of a temporary file. Gives a handle, or NULL and a complaint. */
void *ash_os_link(const uint8_t *bytes, size_t size, bool keeps_file, char *complaint, size_t room);
void *ash_os_symbol(void *handle, const char *name);
void ash_os_unlink(void *handle);

/* Files. */

typedef struct ash_file {
  intptr_t handle;
  size_t size;
} ash_file;

/* For reading. EINVAL stands for anything but a regular file or a folder. On Windows the path is UTF-8. */
int ash_os_open(ash_file *file, const char *path);
/* Reads the whole file, or as much as is left of one that has shrunk. */
int ash_os_read(const ash_file *file, uint8_t *bytes);
/* The whole file, read-only, until it is unmapped. */
const void *ash_os_map(const ash_file *file);
void ash_os_unmap(const void *pages, size_t bytes);
void ash_os_close(const ash_file *file);

/* Threads. */

/* The cores that the process may use. */
int32_t ash_os_usable_cores(void);

enum { ASH_WORKER_STACK = 8 << 20 };

/* Starts a thread that takes no signals and never ends. False if that fails. */
bool ash_os_start_thread(void *(*run)(void *), void *argument);
/* For such a thread to call first: gives it a name, and all the usable cores to run on. */
void ash_os_become_worker(void);

/* A number that no other running thread has. */
uintptr_t ash_os_thread_id(void);
void ash_os_yield(void);

/* The lowest address of the calling thread's stack, or 0 if that is unknown. */
uintptr_t ash_os_stack_limit(void);

void ash_os_lock(ash_lock *lock);
void ash_os_unlock(ash_lock *lock);

enum { ASH_FOREVER = -1 };

/* Sleeps if `word` holds `value`, until it is woken or `nanoseconds` have passed. It may return sooner. */
void ash_os_sleep_while(_Atomic uint32_t *word, uint32_t value, int64_t nanoseconds);
/* Wakes the one thread that may be sleeping on `word`. Change the word first. */
void ash_os_wake(_Atomic uint32_t *word);

/* As pthread_atfork, on a system that forks. */
void ash_os_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

/* Clocks, in nanoseconds, that never go back. The coarse one may be cheaper, and behind by some milliseconds. */

int64_t ash_os_now(void);
int64_t ash_os_coarse_now(void);

/* A seed that differs from process to process. */
int ash_os_random(uint64_t *seed);

#endif
