/* Seeded damage, for the fuzzers. */
#ifndef DAMAGE_H
#define DAMAGE_H

#include <stdint.h>
#include <string.h>

static uint64_t seed;

static uint64_t draw(uint64_t limit) {
  seed = seed * 6364136223846793005 + 1442695040888963407;
  return (seed >> 24) % limit;
}

static void damage(uint8_t *bytes, size_t size) {
  static const int64_t EDGES[] = {0, 1, -1, -2, 11, 12, 13, 63, 64, 4096, INT32_MAX, 1L << 32, INT64_MAX, INT64_MIN};
  size_t at = draw(size), room = size - at;
  if (draw(2)) bytes[at] ^= (uint8_t)(1 << draw(8));
  else if (draw(4)) memcpy(bytes + at, &EDGES[draw(sizeof EDGES / sizeof *EDGES)], room < 8 ? room : 8);
  else memset(bytes + at, (int)draw(256), 1 + draw(room < 40 ? room : 40));
}

#endif
