/* Exact products of unsigned bytes by ASH_EXACT weights, which exact.py packs.
 *
 * A block of weights stays in registers while all of a task's rows pass by. So each block can be multiplied in the
 * fastest way that its own weights make safe, at the cost of one branch.
 */
#include "quantized.h"

enum { STEPS = ASH_BLOCK / 4, BLOCK_BYTES = ASH_BLOCK * ASH_PANEL, FETCHED_AHEAD = 2048 };

/* Sums are those of `row - CENTRE`, which halves their range. A panel's first sums make up for that. Arm multiplies
 * signed bytes, so there a row is stored centred. x86 subtracts the products of a row of CENTRE. */
#if defined(FORM_VNNI)
enum { CENTRE = 0, STORED_CENTRE = 0, SUMS_IN_32_BITS = 1 };
#elif defined(FORM_DOTPROD)
enum { CENTRE = 128, STORED_CENTRE = 128, SUMS_IN_32_BITS = 1 };
#elif defined(FORM_NEON)
enum { CENTRE = 128, STORED_CENTRE = 128, SUMS_IN_32_BITS = 0 };
#else
enum { CENTRE = 128, STORED_CENTRE = 0, SUMS_IN_32_BITS = 0 };
#endif

typedef STORED(uint8_t, ASH_BLOCK) row_piece;

void ash_copy_rows(char *levels, int64_t all_rows, const char *a, int64_t a_stride, int64_t rows, int64_t depth) {
  row_piece *pieces = (row_piece *)levels;
  int64_t k = 0;
  NO_UNROLL for (; k + ASH_BLOCK <= depth; k += ASH_BLOCK, pieces += all_rows) {
    for (int64_t i = 0; i < rows; i++) pieces[i] = *(const row_piece *)(a + i * a_stride + k) ^ (uint8_t)STORED_CENTRE;
  }
  for (int64_t i = 0; i < rows && k < depth; i++) {
    pieces[i] = (row_piece){0};
    copy_bytes((char *)(pieces + i), a + i * a_stride + k, depth - k);
    pieces[i] ^= (uint8_t)STORED_CENTRE;
  }
}

/* For each row, `to` becomes `from` plus the products of a piece. A panel's first pass reads one `from` for all. */
typedef struct pass {
  const char *pieces;
  const float *from;
  float *to;
  int64_t rows, from_stride, to_stride;
} pass;

#define EACH_STEP(step) ASH_UNROLL for (int step = 0; step < STEPS; step++)
#define EACH_ROW(p) \
  NO_UNROLL for (; p.rows > 0; p.rows--, p.pieces += ASH_BLOCK, p.from += p.from_stride, p.to += p.to_stride)

/* Adds a step's products with a row's bytes, or with its 16-bit levels. `in_bytes` is a constant. */
ASH_INLINE void add_step(panel_step sums, vec x, const panel_step weights, int in_bytes) {
#if defined(FORM_AVX2) && !defined(FORM_VNNI)
  panel_step products; /* Zen keeps more of its units busy if the multiplications come first */
  EACH_VECTOR(j) {
    if (in_bytes) products[j] = vec_settle((vec)vec_byte_pair_products(x, weights[j]));
    if (!in_bytes) products[j] = vec_settle((vec)vec_pair_products(x, weights[j]));
  }
  EACH_VECTOR(j) {
    if (in_bytes) sums[j] = vec_settle((vec)((vec_i16)sums[j] + (vec_i16)products[j]));
    if (!in_bytes) sums[j] = vec_settle((vec)((vec_u32)sums[j] + (vec_u32)products[j]));
  }
#else
  EACH_VECTOR(j) {
    sums[j] = in_bytes ? vec_add_byte_products(x, weights[j], sums[j]) : vec_add_pair_products(x, weights[j], sums[j]);
  }
#endif
}

/* For steps whose products go straight to the 32-bit sums. */
ASH_INLINE void add_steps(pass p, const panel_step *weights, int in_bytes) {
  EACH_ROW(p) {
    panel_step sums;
    EACH_VECTOR(j) sums[j] = vec_load(p.from + j * LANES);
    EACH_STEP(step) add_step(sums, vec_splat_word(p.pieces + 4 * step), weights[step], in_bytes);
    EACH_VECTOR(j) vec_store(p.to + j * LANES, sums[j]);
  }
}

/* `run`, a constant, is how many steps may be summed in 16 bits. Such sums may wrap, since they end within range. */
ASH_INLINE void add_runs(pass p, const panel_step *weights, int run) {
  panel_step starts[STEPS] = {0};
  if (CENTRE != STORED_CENTRE) {
    EACH_STEP(step) add_step(starts[step / run], (vec)((vec_u32){0} + CENTRE * 0x01010101u), weights[step], 1);
    EACH_STEP(i) EACH_VECTOR(j) starts[i][j] = (vec)-(vec_i16)starts[i][j];
  }
  EACH_ROW(p) {
    panel_step sums, totals;
    EACH_STEP(step) {
      EACH_VECTOR(j) sums[j] = step % run ? sums[j] : starts[step / run][j];
      add_step(sums, vec_splat_word(p.pieces + 4 * step), weights[step], 1);
      if (step % run < run - 1) continue;
      EACH_VECTOR(j) {
        const vec before = step < run ? vec_load(p.from + j * LANES) : totals[j];
        totals[j] = (vec)((vec_u32)before + (vec_u32)vec_widen_byte_sums(sums[j]));
      }
    }
    EACH_VECTOR(j) vec_store(p.to + j * LANES, totals[j]);
  }
}

ASH_INLINE void add_bytes(const pass *p, const char *block, int run) {
  panel_step weights[STEPS];
  EACH_STEP(step) EACH_VECTOR(j) weights[step][j] = vec_load(block + step * PANEL_ROW_BYTES + j * sizeof(vec));
  if (SUMS_IN_32_BITS) add_steps(*p, weights, 1);
  if (!SUMS_IN_32_BITS) add_runs(*p, weights, run);
}

/* Widens both sides to 16 bits, and multiplies the bytes at even places or those at odd ones. `odd` is a constant. */
ASH_INLINE void add_words(pass p, const char *block, const char *offsets, int odd) {
  _Alignas(ASH_ALIGNMENT) char wide[BLOCK_ROWS * ASH_BLOCK];
  NO_UNROLL for (int64_t i = 0; i < p.rows * ASH_BLOCK; i += sizeof(vec)) {
    const vec_i16 bytes = (vec_i16)vec_load(p.pieces + i) >> 8 * odd & 0xff;
    vec_store(wide + i, (vec)((bytes ^ (int16_t)STORED_CENTRE) - (int16_t)CENTRE));
  }
  p.pieces = wide;
  panel_step weights[STEPS];
  EACH_STEP(step) EACH_VECTOR(j) {
    const vec_u32 bytes = (vec_u32)vec_load(block + step * PANEL_ROW_BYTES + j * sizeof(vec)) << 8 * !odd;
    weights[step][j] = vec_settle((vec)(((vec_i16)bytes >> 8) + (vec_i16)vec_load(offsets + j * sizeof(vec))));
  }
  add_steps(p, weights, 0);
}

void ash_multiply_exact_panel(const panel_product *product) {
  const int64_t blocks = divide_up(product->depth, ASH_BLOCK), rows = rows_in(product->rows);
  const char *offsets = product->panel + PANEL_ROW_BYTES, *kinds = offsets + PANEL_ROW_BYTES;
  const char *block = product->panel + EXACT_HEADER_BYTES(product->depth);
  panel_step first;
  EACH_VECTOR(j) first[j] = (vec)((vec_u32)vec_load(product->panel + j * sizeof(vec)) * (uint32_t)CENTRE);
  pass p = {product->levels, (const float *)first, product->c, rows, 0, product->c_stride};
  for (int64_t index = 0; index < blocks; index++, block += BLOCK_BYTES, p.pieces += rows * ASH_BLOCK) {
    ASH_UNROLL for (int i = 0; i < BLOCK_BYTES; i += CACHE_LINE) __builtin_prefetch(block + FETCHED_AHEAD + i);
    const int kind = kinds[index], in_words = kind > (SUMS_IN_32_BITS ? NO_RUN : RUN_OF_TWO);
    if (in_words) {
      add_words(p, block, offsets, 0);
    } else if (kind == RUN_OF_FOUR || SUMS_IN_32_BITS) {
      add_bytes(&p, block, 4);
    } else {
      add_bytes(&p, block, 2);
    }
    p.from = p.to;
    p.from_stride = p.to_stride;
    if (in_words) add_words(p, block, offsets, 1);
  }
}
