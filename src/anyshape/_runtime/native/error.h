#ifndef ASH_ERROR_H
#define ASH_ERROR_H

#include "anyshape.h"

/* Writes the message, if there is anywhere to put it, and returns `status`. */
__attribute__((format(printf, 3, 4))) ash_status ash_refuse(ash_error *error, ash_status status, const char *format,
                                                            ...);

/* Fills in a message of generated code, in which "{}" stands for the next of `values` and "{{" for one brace. */
void ash_expand_message(ash_error *error, const char *message, const int64_t *values);

#endif
