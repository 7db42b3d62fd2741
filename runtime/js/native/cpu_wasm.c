/* The form of cpu.h for WebAssembly. An engine that has compiled the runtime has SIMD. */
#include "cpu.h"
#include "imports.h"

ash_targets ash_runnable_targets(void) {
  return ash_host_has_fused_madd() ? (ash_targets){{"wasm-relaxed", "wasm-simd"}} : (ash_targets){{"wasm-simd"}};
}

/* There is only one mode. */
uint64_t ash_use_default_float_mode(void) { return 0; }
void ash_restore_float_mode(uint64_t mode) {}
