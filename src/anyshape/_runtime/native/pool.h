/* The process's worker threads. They are lent to one call at a time, in teams that include the caller. */
#ifndef ASH_POOL_H
#define ASH_POOL_H

#include <stdbool.h>

#include "ash_abi.h"

typedef struct ash_team ash_team;

typedef struct ash_job {
  ash_task task;
  const void *context;
  /* Asked before each task, on the thread that would run it, and now and then while the caller waits. Tasks are
   * skipped once it says so. */
  bool (*abandoned)(void *owner, int32_t thread);
  void *owner;
} ash_job;

/* A team of `threads`, or NULL while other calls occupy the process's `cores`. Starts the workers if need be. */
ash_team *ash_team_borrow(int32_t threads, int32_t cores);
void ash_team_return(ash_team *team);

/* Runs tasks 0 to count - 1 and waits for them. With no team, the caller runs them all. */
void ash_team_run(ash_team *team, const ash_job *job, int64_t count);

#endif
