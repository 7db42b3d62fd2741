/* The layer for Windows 10 and later. It needs only kernel32 and the C library. */
#define _CRT_RAND_S
#include "os.h"

#ifdef ASH_OS_WINDOWS
#define WIN32_LEAN_AND_MEAN
#include <errno.h>
#include <malloc.h>
#include <process.h>
#include <stdio.h>
#include <stdlib.h>
#include <windows.h>

#include "ash_abi.h"

static int last_errno(void) {
  switch (GetLastError()) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_INVALID_DRIVE:
    case ERROR_INVALID_NAME:
    case ERROR_BAD_PATHNAME:
    case ERROR_BAD_NETPATH:
    case ERROR_BAD_NET_NAME: return ENOENT;
    case ERROR_ACCESS_DENIED: return EACCES;
    case ERROR_SHARING_VIOLATION:
    case ERROR_LOCK_VIOLATION: return EBUSY;
    case ERROR_FILENAME_EXCED_RANGE: return ENAMETOOLONG;
    case ERROR_NO_UNICODE_TRANSLATION: return EILSEQ;
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_OUTOFMEMORY:
    case ERROR_COMMITMENT_LIMIT: return ENOMEM;
    default: return EIO;
  }
}

void *ash_os_allocate(size_t bytes) { return _aligned_malloc(bytes, ASH_ALIGNMENT); }

void ash_os_free(void *memory) { _aligned_free(memory); }

void *ash_os_allocate_pages(size_t bytes) {
  return VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void ash_os_free_pages(void *pages, size_t bytes) { VirtualFree(pages, 0, MEM_RELEASE); }

void *ash_os_resize_pages(void *pages, size_t old_bytes, size_t bytes) {
  void *fresh = ash_os_allocate_pages(bytes);
  if (fresh) ash_os_free_pages(pages, old_bytes);
  return fresh;
}

/* Large pages take a privilege that ordinary users lack. */
void ash_os_prefer_huge_pages(const void *pages, size_t bytes) {}

size_t ash_os_page_size(void) {
  SYSTEM_INFO system;
  GetSystemInfo(&system);
  return system.dwPageSize;
}

static int protect(void *pages, size_t bytes, DWORD access) {
  return VirtualProtect(pages, bytes, access, &(DWORD){0}) ? 0 : last_errno();
}

int ash_os_make_read_only(void *pages, size_t bytes) { return protect(pages, bytes, PAGE_READONLY); }

int ash_os_make_executable(void *pages, size_t bytes) {
  FlushInstructionCache(GetCurrentProcess(), pages, bytes);
  return protect(pages, bytes, PAGE_EXECUTE_READ);
}

void *ash_os_link(const uint8_t *bytes, size_t size, bool keeps_file, char *complaint, size_t room) {
  snprintf(complaint, room, "ANYSHAPE_SYMBOLS and sanitizers' builds need Linux's linker");
  return NULL;
}

void *ash_os_symbol(void *handle, const char *name) { return NULL; }

void ash_os_unlink(void *handle) {}

/* Others may rename or delete the file meanwhile. The last flag lets a folder be opened, and so be recognised. */
static int open_path(HANDLE *handle, const char *path) {
  const int length = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, NULL, 0);
  if (!length) return last_errno();
  wchar_t *wide = malloc((size_t)length * sizeof *wide);
  if (!wide) return ENOMEM;
  MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, length);
  *handle = CreateFileW(wide, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL, OPEN_EXISTING,
                        FILE_FLAG_BACKUP_SEMANTICS, NULL);
  const int problem = *handle == INVALID_HANDLE_VALUE ? last_errno() : 0;
  free(wide);
  return problem;
}

static int measure(HANDLE handle, size_t *size) {
  BY_HANDLE_FILE_INFORMATION facts;
  if (GetFileType(handle) != FILE_TYPE_DISK) return EINVAL;
  if (!GetFileInformationByHandle(handle, &facts)) return last_errno();
  *size = (size_t)facts.nFileSizeHigh << 32 | facts.nFileSizeLow;
  return facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? EISDIR : 0;
}

int ash_os_open(ash_file *file, const char *path) {
  HANDLE handle = NULL;
  int problem = open_path(&handle, path);
  if (!problem && (problem = measure(handle, &file->size))) CloseHandle(handle);
  file->handle = (intptr_t)handle;
  return problem;
}

int ash_os_read(const ash_file *file, uint8_t *bytes) {
  enum { MOST_AT_ONCE = 1 << 30 };
  DWORD count = 1;
  for (size_t done = 0; count && done < file->size; done += count) {
    const DWORD wanted = file->size - done < MOST_AT_ONCE ? (DWORD)(file->size - done) : MOST_AT_ONCE;
    if (!ReadFile((HANDLE)file->handle, bytes + done, wanted, &count, NULL)) return last_errno();
  }
  return 0;
}

const void *ash_os_map(const ash_file *file) {
  HANDLE mapping = CreateFileMappingW((HANDLE)file->handle, NULL, PAGE_READONLY, 0, 0, NULL);
  if (!mapping) return NULL;
  const void *pages = MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, file->size);
  CloseHandle(mapping);
  return pages;
}

void ash_os_unmap(const void *pages, size_t bytes) { UnmapViewOfFile(pages); }

void ash_os_close(const ash_file *file) { CloseHandle((HANDLE)file->handle); }

/* A mask covers one group of 64 processors. Those of a process that spans groups are zero. */
int32_t ash_os_usable_cores(void) {
  DWORD_PTR allowed, all;
  if (GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) && allowed) return __builtin_popcountll(allowed);
  return (int32_t)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

/* The thread outlives every model, so the library that it runs in is pinned. `run` never returns, which makes the
 * type of its result immaterial. */
bool ash_os_start_thread(void *(*run)(void *), void *argument) {
  static const wchar_t in_this_library;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN, &in_this_library,
                     &(HMODULE){0});
  const uintptr_t thread = _beginthreadex(NULL, ASH_WORKER_STACK, (_beginthreadex_proc_type)(void (*)(void))run,
                                          argument, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
  if (thread) CloseHandle((HANDLE)thread);
  return thread != 0;
}

/* A thread starts with its process's mask, and not its parent's. */
void ash_os_become_worker(void) {}

uintptr_t ash_os_thread_id(void) { return GetCurrentThreadId(); }

uintptr_t ash_os_stack_limit(void) {
  ULONG_PTR low, high;
  GetCurrentThreadStackLimits(&low, &high);
  return low;
}

void ash_os_yield(void) { SwitchToThread(); }

_Static_assert(sizeof(ash_lock) == sizeof(SRWLOCK), "os.h stands in for SRWLOCK");

void ash_os_lock(ash_lock *lock) { AcquireSRWLockExclusive((SRWLOCK *)lock); }

void ash_os_unlock(ash_lock *lock) { ReleaseSRWLockExclusive((SRWLOCK *)lock); }

/* As in os_portable.c. WaitOnAddress would need an import library that toolchains know by different names. */
typedef struct queue {
  SRWLOCK lock;
  CONDITION_VARIABLE changed;
} queue;

static queue *queue_of(const void *word) {
  static queue queues[61];
  return &queues[(uintptr_t)word / ASH_ALIGNMENT % ARRAYSIZE(queues)];
}

void ash_os_sleep_while(_Atomic uint32_t *word, uint32_t value, int64_t nanoseconds) {
  queue *own = queue_of(word);
  const DWORD milliseconds = nanoseconds == ASH_FOREVER ? INFINITE : (DWORD)(nanoseconds / 1000000);
  AcquireSRWLockExclusive(&own->lock);
  if (*word == value) SleepConditionVariableSRW(&own->changed, &own->lock, milliseconds, 0);
  ReleaseSRWLockExclusive(&own->lock);
}

void ash_os_wake(_Atomic uint32_t *word) {
  queue *own = queue_of(word);
  AcquireSRWLockExclusive(&own->lock);
  ReleaseSRWLockExclusive(&own->lock);
  WakeAllConditionVariable(&own->changed);
}

void ash_os_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {}

int64_t ash_os_now(void) {
  enum { SECOND = 1000000000 };
  LARGE_INTEGER ticks, rate;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&rate);
  return ticks.QuadPart / rate.QuadPart * SECOND + ticks.QuadPart % rate.QuadPart * SECOND / rate.QuadPart;
}

int64_t ash_os_coarse_now(void) { return (int64_t)GetTickCount64() * 1000000; }

int ash_os_random(uint64_t *seed) {
  unsigned low = 0, high = 0;
  const int problem = rand_s(&low) || rand_s(&high) ? EIO : 0;
  *seed = (uint64_t)high << 32 | low;
  return problem;
}

#endif
