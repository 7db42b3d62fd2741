#ifndef ASH_CHECKSUM_H
#define ASH_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>

/* XXH64 with seed 0. It runs at the speed of memory, so every load can afford to check all the weights. */
uint64_t ash_checksum(const uint8_t *bytes, size_t size);

#endif
