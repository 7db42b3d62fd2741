/* What the processor offers this process. */
#ifndef ASH_CPU_H
#define ASH_CPU_H

#include <stdint.h>

/* The targets that run here, best first, ending in NULL. */
typedef struct ash_targets {
  const char *names[8];
} ash_targets;

ash_targets ash_runnable_targets(void);

/* Rounding and denormals are settings of a thread, and a host may have changed them. Results must not depend on which
 * thread computed them, so all run with the defaults. The first returns what the second puts back. */
uint64_t ash_use_default_float_mode(void);
void ash_restore_float_mode(uint64_t mode);

/* Tells the core that this thread is spinning. */
static inline void ash_relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

#endif
