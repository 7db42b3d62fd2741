/* The C library's functions of doubles, as generated code calls them. */
#ifndef ASH_MATHS_H
#define ASH_MATHS_H

#include <math.h>

#include "ash_abi.h"
#include "os.h"

/* All those of ash_table but lgamma. */
#define ASH_EACH_UNARY(X)                                                                       \
  X(exp) X(expm1) X(log) X(log1p) X(log2) X(log10) X(sin) X(cos) X(tan) X(asin) X(acos) X(atan) \
  X(sinh) X(cosh) X(tanh) X(asinh) X(acosh) X(atanh) X(erf) X(erfc)
#define ASH_EACH_BINARY(X) X(pow) X(atan2) X(fmod) X(hypot)

#ifdef ASH_OS_WINDOWS

#define ASH_MATHS(name) ash_##name
#define ASH_DECLARE_UNARY(name) ASH_CALL double ash_##name(double x);
#define ASH_DECLARE_BINARY(name) ASH_CALL double ash_##name(double x, double y);
ASH_EACH_UNARY(ASH_DECLARE_UNARY)
ASH_DECLARE_UNARY(lgamma)
ASH_EACH_BINARY(ASH_DECLARE_BINARY)

/* Must have succeeded before any of them is called. */
bool ash_find_maths(void);

#else

#define ASH_MATHS(name) name

/* lgamma itself writes to a global. Apple's header hides the function that does not. */
double lgamma_r(double x, int *sign);
static inline double ash_lgamma(double x) { return lgamma_r(x, &(int){0}); }

static inline bool ash_find_maths(void) { return true; }

#endif

#endif
