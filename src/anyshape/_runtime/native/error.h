#ifndef ASH_ERROR_H
#define ASH_ERROR_H

#include <stdio.h>

#include "anyshape.h"

/* To MinGW's gcc, "printf" is Microsoft's old dialect, whichever is in use. */
#ifdef __MINGW_PRINTF_FORMAT
#define ASH_FORMATS(text, first) __attribute__((format(__MINGW_PRINTF_FORMAT, text, first)))
#else
#define ASH_FORMATS(text, first) __attribute__((format(printf, text, first)))
#endif

/* Writes the message, if there is anywhere to put it, and returns `status`. */
ASH_FORMATS(3, 4) ash_status ash_refuse(ash_error *error, ash_status status, const char *format, ...);

/* Fills in a message of generated code, in which "{}" stands for the next of `values` and "{{" for one brace. */
void ash_expand_message(ash_error *error, const char *message, const int64_t *values);

#endif
