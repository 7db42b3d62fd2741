/* Generated code gets the functions of Windows' Universal C Runtime, whichever C library this one is linked with.
 * MinGW would link its own for many, which lose digits or overflow early, and depend on the x87's rounding mode. */
#include "maths.h"

#ifdef ASH_OS_WINDOWS
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

/* Each also goes between the two calling conventions. */
#define DEFINE_UNARY(name)           \
  static void *_Atomic found_##name; \
  ASH_CALL double ash_##name(double x) { return ((double (*)(double))found_##name)(x); }
#define DEFINE_BINARY(name)          \
  static void *_Atomic found_##name; \
  ASH_CALL double ash_##name(double x, double y) { return ((double (*)(double, double))found_##name)(x, y); }

ASH_EACH_UNARY(DEFINE_UNARY)
DEFINE_UNARY(lgamma)
ASH_EACH_BINARY(DEFINE_BINARY)

#define FIND(name) && (found_##name = (void *)GetProcAddress(library, #name))

bool ash_find_maths(void) {
  const HMODULE library = LoadLibraryExW(L"ucrtbase.dll", NULL, LOAD_LIBRARY_SEARCH_SYSTEM32);
  return library ASH_EACH_UNARY(FIND) FIND(lgamma) ASH_EACH_BINARY(FIND);
}

#endif
