/* Gives generated code the stack that it may need. */
#ifndef ASH_STACK_H
#define ASH_STACK_H

#include "session.h"

/* For a thread with too little left: calls `run` on a spare stack, or else fails the session's call. */
void ash_run_on_spare_stack(ash_session *session, size_t left, void (*run)(void *), void *argument);

/* A fibre's stack lies elsewhere than its thread's, so it seems endless, as does one whose limit is unknown. */
static inline void ash_run_with_stack(ash_session *session, void (*run)(void *), void *argument) {
  const size_t left = (uintptr_t)__builtin_frame_address(0) - ash_os_stack_limit();
  if (left >= session->model->code.stack_bytes) run(argument);
  else ash_run_on_spare_stack(session, left, run, argument);
}

#endif
