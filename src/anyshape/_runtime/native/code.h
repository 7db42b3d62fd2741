/* Loads a shared object from bytes, so that what runs is always what the image holds. */
#ifndef ASH_CODE_H
#define ASH_CODE_H

#include "ash_abi.h"
#include "image.h"

typedef struct ash_code {
  void *handle;
  const ash_program *program;
  void (ASH_CALL *run_together)(ash_call *lead, ash_member *members, int32_t count); /* NULL if it has none */
} ash_code;

/* Close the code whether or not this fails. */
ash_status ash_code_open(ash_code *code, ash_span library, const char *label, ash_error *error);
void ash_code_close(ash_code *code);

#endif
