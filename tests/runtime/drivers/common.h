#ifndef COMMON_H
#define COMMON_H

#include <stdio.h>
#include <stdlib.h>

#include "anyshape.h"
#include "tensor.h"

#define REQUIRE(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition), exit(1)))

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <fcntl.h>
#include <io.h>
#include <windows.h>

/* A driver gets its arguments in UTF-8, and writes bytes. */
#define main portable_main
int main(int argc, char **argv);

int wmain(int argc, wchar_t **wide) {
  static char texts[8][4096], *argv[8];
  REQUIRE(argc < 8);
  for (int at = 0; at < argc; at++)
    REQUIRE(WideCharToMultiByte(CP_UTF8, 0, wide[at], -1, argv[at] = texts[at], sizeof *texts, NULL, NULL));
  _setmode(_fileno(stdout), _O_BINARY);
  return main(argc, argv);
}

typedef HANDLE thread_handle;
static inline void start_thread(thread_handle *started, void *(*run)(void *), void *argument) {
  REQUIRE((*started = CreateThread(NULL, 0, (LPTHREAD_START_ROUTINE)(void (*)(void))run, argument, 0, NULL)));
}
static inline void join_thread(thread_handle started) { WaitForSingleObject(started, INFINITE); }
#else
#include <pthread.h>

typedef pthread_t thread_handle;
static inline void start_thread(thread_handle *started, void *(*run)(void *), void *argument) {
  REQUIRE(!pthread_create(started, NULL, run, argument));
}
static inline void join_thread(thread_handle started) { pthread_join(started, NULL); }
#endif

enum { MOST_INPUTS = 64 };

typedef struct call {
  int32_t count;
  ash_tensor inputs[MOST_INPUTS];
} call;

static inline size_t bytes_of(const ash_tensor *tensor) {
  return (size_t)ash_tensor_bytes(tensor->dtype, tensor->rank, tensor->dims);
}

/* Each tensor and list gets an exact allocation, for AddressSanitizer's sake. */
static inline void read_input(FILE *from, ash_tensor *to) {
  REQUIRE(fread(to, sizeof *to, 1, from) == 1);
  if (to->dtype == ASH_LIST) {
    REQUIRE((to->data = malloc((size_t)to->dims[0] * sizeof *to)));
    for (int64_t at = 0; at < to->dims[0]; at++) read_input(from, (ash_tensor *)to->data + at);
    return;
  }
  REQUIRE((to->data = malloc(bytes_of(to))));
  REQUIRE(fread(to->data, 1, bytes_of(to), from) == bytes_of(to));
}

static inline void free_input(ash_tensor *done) {
  for (int64_t at = 0; done->dtype == ASH_LIST && at < done->dims[0]; at++) free_input((ash_tensor *)done->data + at);
  free(done->data);
}

/* Reads what native.py's `encode_calls` writes. */
static inline bool read_call(FILE *from, call *to) {
  if (fread(&to->count, sizeof to->count, 1, from) != 1) return false;
  REQUIRE(to->count <= MOST_INPUTS);
  for (int32_t index = 0; index < to->count; index++) read_input(from, &to->inputs[index]);
  return true;
}

static inline void free_call(call *done) {
  for (int32_t index = 0; index < done->count; index++) free_input(&done->inputs[index]);
}

#endif
