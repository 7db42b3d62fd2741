/* windows_host CHECK FILE: what a Windows program may do around a model. FILE is fixtures/systems.ash, or like it. */
#include <fenv.h>
#include <string.h>

#include "common.h"
#include "model.h"
#include "os.h"

static ash_session *session;

/* The file's second entry point counts up to its input, or for ever if that is negative. */
static void open_counter(const char *path) {
  ash_image image;
  ash_model *model;
  REQUIRE(!ash_image_open(&image, path, NULL) && !ash_model_from_image(&image, 1, &model, NULL));
  REQUIRE(!ash_session_create(model, 2, &session, NULL));
}

static void count_to(int64_t end) {
  ash_error error;
  if (ash_run(session, &(ash_tensor){&end, ASH_I64}, 1, &error)) puts(error.message);
  else printf("%d\n", (int)*(int64_t *)ash_result(session, 0)->data);
  fflush(stdout);
}

static _Atomic bool has_stopped, handler_is_done;

/* Windows runs this on a thread of its own, perhaps before the call has begun. */
static BOOL WINAPI on_ctrl_c(DWORD event) {
  for (; !has_stopped; Sleep(1)) ash_cancel(session);
  return handler_is_done = true;
}

static void interrupt(const char *path) {
  open_counter(path);
  REQUIRE(SetConsoleCtrlHandler(NULL, FALSE) && SetConsoleCtrlHandler(on_ctrl_c, TRUE));
  count_to(3);
  count_to(-1);
  for (has_stopped = true; !handler_is_done;) Sleep(1);
  count_to(4);
}

static void replace(const char *path) {
  wchar_t wide[1024];
  open_counter(path);
  REQUIRE(MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, ARRAYSIZE(wide)));
  REQUIRE(MoveFileW(wide, L"aside.ash") && MoveFileW(L"new.ash", wide));
  count_to(5);
}

static void count_deep_in_the_stack(const char *path) {
  open_counter(path);
  volatile char taken[(uintptr_t)__builtin_frame_address(0) - ash_os_stack_limit() - (64 << 10)];
  taken[0] = 3;
  count_to(taken[0]);
}

static void compute(ash_session *on, double *values, int64_t count) {
  double inputs[count];
  for (int64_t at = 0; at < count; at++) inputs[at] = at % 2 ? 0x1p-1050 : (double)at / 64;
  REQUIRE(!ash_run(on, &(ash_tensor){inputs, ASH_F64, 1, {count}}, 1, NULL));
  memcpy(values, ash_result(on, 0)->data, bytes_of(ash_result(on, 0)));
}

static void change_float_mode(const char *path) {
  enum { COUNT = 63, MOST_ROWS = 32, FLUSH_DENORMALS = 0x8040, FLAGS = 0x3f };
  static double plain[MOST_ROWS * COUNT], changed[MOST_ROWS * COUNT];
  ash_model *model;
  REQUIRE(!ash_load(path, &model, NULL) && !ash_session_create(model, 2, &session, NULL));
  compute(session, plain, COUNT);
  REQUIRE(!fesetround(FE_UPWARD));
  const unsigned mode = __builtin_ia32_stmxcsr() | FLUSH_DENORMALS | FLAGS;
  __builtin_ia32_ldmxcsr(mode);
  compute(session, changed, COUNT);
  REQUIRE((__builtin_ia32_stmxcsr() | FLAGS) == mode && fegetround() == FE_UPWARD);
  puts(memcmp(plain, changed, sizeof plain) ? "different" : "same");
}

int main(int argc, char **argv) {
  REQUIRE(argc == 3);
  ash_model *model;
  ash_error error;
  if (!strcmp(argv[1], "interrupt")) interrupt(argv[2]);
  else if (!strcmp(argv[1], "replace")) replace(argv[2]);
  else if (!strcmp(argv[1], "deep")) count_deep_in_the_stack(argv[2]);
  else if (!strcmp(argv[1], "float-mode")) change_float_mode(argv[2]);
  else puts(ash_load(argv[2], &model, &error) ? error.message : ash_target(model));
  return 0;
}
