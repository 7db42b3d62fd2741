/* What the runtime asks of JavaScript. src/linking.js gives each thread its own. */
#ifndef ASH_IMPORTS_H
#define ASH_IMPORTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ASH_IMPORT(name) __attribute__((import_module("host"), import_name(#name)))

ASH_IMPORT(thread_id) uintptr_t ash_host_thread_id(void);
ASH_IMPORT(milliseconds) double ash_host_milliseconds(void);
ASH_IMPORT(is_cancelled) bool ash_host_is_cancelled(void);
/* Returns at once on a page's main thread, which may not block. */
ASH_IMPORT(sleep_while) void ash_host_sleep_while(_Atomic uint32_t *word, uint32_t value, double milliseconds);

/* These are only for the thread that loads the model. */

ASH_IMPORT(cores) int32_t ash_host_cores(void);
ASH_IMPORT(has_fused_madd) bool ash_host_has_fused_madd(void);
/* Instantiates a side module. Or gives false, with up to `room` bytes of a complaint. */
ASH_IMPORT(link) bool ash_host_link(const uint8_t *bytes, size_t size, char *complaint, size_t room);
/* The address of data that it exports, or NULL. Its functions are not found. */
ASH_IMPORT(symbol) void *ash_host_symbol(const char *name);

#endif
