/* A program for arm64 Linux that reads an image of memory, makes the kernel call that it describes, and writes it back.
 */
#include "probe.c"

enum { READ = 63, WRITE = 64, EXIT = 93 };

typedef struct request {
  int64_t kernel, threads;
  void *args;
} request;

/* The linker puts this where the image's pointers expect it. */
_Alignas(64) char image[8 << 20] __attribute__((section(".image")));

static int64_t system_call(int64_t number, int64_t first, void *second, int64_t third) {
  register int64_t x8 __asm__("x8") = number, x0 __asm__("x0") = first, x2 __asm__("x2") = third;
  register void *x1 __asm__("x1") = second;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
  return x0;
}

static int64_t transfer(int64_t direction, int64_t file, int64_t most) {
  int64_t done = 0;
  for (int64_t count; (count = system_call(direction, file, image + done, most - done)) > 0;) done += count;
  return done;
}

void _start(void) {
  const int64_t size = transfer(READ, 0, sizeof image);
  const request *r = (const request *)image;
  if (r->kernel == 0) probe_matmul(r->args, r->threads);
  if (r->kernel == 1) probe_convolution(r->args, r->threads);
  if (r->kernel == 2) probe_attention(r->args, r->threads);
  system_call(EXIT, transfer(WRITE, 1, size) != size, 0, 0);
}
