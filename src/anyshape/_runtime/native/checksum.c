#include "checksum.h"

#include <string.h>

static const uint64_t P1 = 0x9E3779B185EBCA87, P2 = 0xC2B2AE3D27D4EB4F, P3 = 0x165667B19E3779F9;
static const uint64_t P4 = 0x85EBCA77C2B2AE63, P5 = 0x27D4EB2F165667C5;

static inline uint64_t rotate(uint64_t value, int bits) { return value << bits | value >> (64 - bits); }

static inline uint64_t absorb(uint64_t lane, uint64_t word) { return rotate(lane + word * P2, 31) * P1; }

static inline uint64_t read_word(const uint8_t *bytes, size_t size) {
  uint64_t word = 0;
  memcpy(&word, bytes, size);
  return word;
}

static uint64_t hash_stripes(const uint8_t *bytes, size_t stripes) {
  uint64_t a = P1 + P2, b = P2, c = 0, d = -P1;
  for (; stripes; stripes--, bytes += 32) {
    a = absorb(a, read_word(bytes, 8));
    b = absorb(b, read_word(bytes + 8, 8));
    c = absorb(c, read_word(bytes + 16, 8));
    d = absorb(d, read_word(bytes + 24, 8));
  }
  uint64_t hash = rotate(a, 1) + rotate(b, 7) + rotate(c, 12) + rotate(d, 18);
  const uint64_t lanes[] = {a, b, c, d};
  for (int lane = 0; lane < 4; lane++) hash = (hash ^ absorb(0, lanes[lane])) * P1 + P4;
  return hash;
}

uint64_t ash_checksum(const uint8_t *bytes, size_t size) {
  uint64_t hash = (size >= 32 ? hash_stripes(bytes, size / 32) : P5) + size;
  size_t at = size / 32 * 32;
  for (; at + 8 <= size; at += 8) hash = rotate(hash ^ absorb(0, read_word(bytes + at, 8)), 27) * P1 + P4;
  for (; at + 4 <= size; at += 4) hash = rotate(hash ^ read_word(bytes + at, 4) * P1, 23) * P2 + P3;
  for (; at < size; at++) hash = rotate(hash ^ bytes[at] * P5, 11) * P1;
  hash = (hash ^ hash >> 33) * P2;
  hash = (hash ^ hash >> 29) * P3;
  return hash ^ hash >> 32;
}
