/* Aligned storage for results and states. Freed blocks are kept for a while, which spares page faults. */
#ifndef ASH_BLOCKS_H
#define ASH_BLOCKS_H

#include <stdint.h>

/* AddressSanitizer sees an overrun only of a block that is fresh, exact, and not part of a larger one. */
#ifdef __SANITIZE_ADDRESS__
enum { ASH_EXACT_BLOCKS = 1 };
#else
enum { ASH_EXACT_BLOCKS = 0 };
#endif

/* NULL on failure, never for 0 bytes. Release with ash_os_free. */
void *ash_aligned_allocate(int64_t bytes);

/* NULL on failure, never for 0 bytes. Both are safe from any thread. */
void *ash_block_take(int64_t bytes);
void ash_block_release(void *block);

#endif
