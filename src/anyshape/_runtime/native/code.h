/* What the runtime calls in a model's generated code. */
#ifndef ASH_CODE_H
#define ASH_CODE_H

#include "ash_abi.h"
#include "library.h"

typedef struct ash_code {
  ash_library library;
  const ash_program *program;
  size_t stack_bytes; /* the most that a call takes of its caller's stack */
  void (ASH_CALL *run_together)(ash_call *lead, ash_member *members, int32_t count); /* NULL if it has none */
} ash_code;

/* Close the code whether or not this fails. */
ash_status ash_code_open(ash_code *code, ash_span section, const char *label, ash_error *error);
void ash_code_close(ash_code *code);

#endif
