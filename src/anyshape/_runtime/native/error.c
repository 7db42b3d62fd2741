#include "error.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

ash_status ash_refuse(ash_error *error, ash_status status, const char *format, ...) {
  if (error) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
  }
  return status;
}

void ash_expand_message(ash_error *error, const char *message, const int64_t *values) {
  enum { LONGEST_NUMBER = sizeof "-9223372036854775808" };
  char *out = error->message;
  const char *last = out + sizeof error->message - LONGEST_NUMBER;
  while (*message && out < last) {
    if (message[0] == '{' && message[1] == '}') {
      out += snprintf(out, LONGEST_NUMBER, "%" PRId64, *values++);
      message += 2;
    } else {
      *out++ = *message;
      message += message[0] == '{' && message[1] == '{' ? 2 : 1;
    }
  }
  *out = '\0';
}
