/* What the kernels share among themselves. */
#ifndef ASH_INTERNAL_H
#define ASH_INTERNAL_H

#include "ash_kernels.h"
#include "vector_integers.h"

enum {
  PANEL_VECTORS = ASH_PANEL / LANES,
  PANEL_ROW_BYTES = ASH_PANEL * sizeof(float),
  HALVES_PANELS = TILE_ROWS * PANEL_VECTORS > ACCUMULATORS, /* whether a tall tile is only half a panel wide */
  WIDEST_TILE = 4,   /* panels */
  PARTIAL_SUM = 128, /* terms that a sum of floats takes in a row. This decides how it is rounded. */
  BLOCK_ROWS = 144,
  COPIED_DEPTH = 256, /* of a block, when either side is copied first */
  MOST_NARROW_COLUMNS = LANES == 16 ? 2 : 5,
  CACHE_LINE = 64,
  ROWS_AHEAD = 8,               /* how far a copy of scattered rows prefetches */
  SKIPPING_COLUMNS = 4 * LANES, /* zeros are skipped for this many columns at a time */
};

/* How many of a tile's rows one pointer serves, through scaled indexing. */
#if defined(FORM_WASM)
enum { POINTER_ROWS = 1 };
#else
enum { POINTER_ROWS = 3 };
#endif
enum { ROW_POINTERS = 6 / POINTER_ROWS };

#define NO_UNROLL _Pragma("GCC unroll 1")
/* Hides a pointer's origin, so that the compiler keeps it in a register instead of deriving it again at each use. */
#define KEEP_IN_REGISTER(pointer) __asm__("" : "+r"(pointer))

/* WebAssembly has no prefetch, so a load stands in. That waits for its byte, but a steady stream of them draws the
 * processor's own prefetcher ahead. Only a load past the end of memory traps, and `readable` moves a range off that. */
#if defined(FORM_WASM)
ASH_INLINE void read_ahead(const char *address) { (void)*(const volatile char *)address; }
ASH_INLINE const char *readable(const char *start, uintptr_t bytes) {
  const uintptr_t latest = __builtin_wasm_memory_size(0) * 65536 - 1 - bytes;
  return (uintptr_t)start < latest ? start : (const char *)latest;
}
#else
ASH_INLINE void read_ahead(const char *address) { (void)address; }
ASH_INLINE const char *readable(const char *start, uintptr_t bytes) { return (void)bytes, start; }
#endif

ASH_INLINE int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
ASH_INLINE int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }
ASH_INLINE int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
ASH_INLINE int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

/* Part `index` of `total` things dealt into `parts` nearly equal runs. */
typedef struct span {
  int64_t start, length;
} span;

ASH_INLINE span even_share(int64_t total, int64_t parts, int64_t index) {
  int64_t start = total * index / parts;
  return (span){start, total * (index + 1) / parts - start};
}

/* Rows are dealt out evenly to register tiles, since one with few of them waits on its own sums. */
typedef struct row_tiles {
  int64_t tiles, short_rows, tall_tiles;
} row_tiles;

ASH_INLINE row_tiles deal_rows(uint32_t rows, uint32_t tallest) {
  const uint32_t tiles = (rows + tallest - 1) / tallest;
  return (row_tiles){tiles, rows / tiles, rows % tiles};
}

ASH_INLINE int64_t rows_in(row_tiles rows) { return rows.tiles * rows.short_rows + rows.tall_tiles; }

/* Where a kernel keeps its plan, which has the given type. */
#define PLAN_IN(tiling, type)                                                      \
  ({                                                                               \
    _Static_assert(sizeof(type) <= sizeof (tiling)->plan, "the plan is too large"); \
    (type *)(tiling)->plan;                                                        \
  })

ASH_INLINE void copy_floats(float *target, const float *source, int64_t count) {
  if (count < LANES) {
    /* Two pieces of the largest size that fits, which may overlap. */
    ASH_UNROLL for (int piece = LANES / 2; piece > 0; piece /= 2) {
      if (count < piece) continue;
      __builtin_memcpy(target, source, piece * sizeof(float));
      __builtin_memcpy(target + count - piece, source + count - piece, piece * sizeof(float));
      return;
    }
    return;
  }
  NO_UNROLL for (int64_t i = 0; i + LANES < count; i += LANES) vec_store(target + i, vec_load(source + i));
  vec_store(target + count - LANES, vec_load(source + count - LANES));
}

/* The same for bytes. */
ASH_INLINE void copy_bytes(char *target, const char *source, int64_t count) {
  ASH_UNROLL for (int piece = sizeof(vec); piece > 0; piece /= 2) {
    if (count < piece) continue;
    NO_UNROLL for (int64_t i = 0; i + piece < count; i += piece) {
      KEEP_IN_REGISTER(source); /* or the loop becomes a call */
      __builtin_memcpy(target + i, source + i, piece);
    }
    __builtin_memcpy(target + count - piece, source + count - piece, piece);
    return;
  }
}

ASH_INLINE void fill_floats(float *target, float value, int64_t count) {
  for (int64_t i = 0; i < count; i++) target[i] = value;
}

/* A sum that has underflowed to -0 is the only one that adding a zero can change. */
ASH_INLINE vec without_negative_zero(vec sums) { return sums + 0.0f; }

ASH_INLINE int64_t row_bytes(int64_t format) {
  switch (format) {
    case ASH_CODED_BF16:
      return ASH_CODED_BLOCK / 2;
    case ASH_BF16:
    case ASH_F16:
      return PANEL_ROW_BYTES / 2;
    default:
      return PANEL_ROW_BYTES;
  }
}

/* Bytes in `depth` rows of a packed panel. */
ASH_INLINE int64_t panel_bytes(int64_t format, int64_t depth) { return depth * row_bytes(format); }

/* c[rows, panels * ASH_PANEL] = a[rows, depth] . b, or += with `accumulate`. Each PARTIAL_SUM steps of k are summed on
 * their own and then added to c, so a product may be cut at any multiple of that with no change of bits. */
typedef struct block_product {
  const float *a;
  int64_t a_stride;
  const char *b;
  int64_t format;
  int64_t b_row_bytes; /* ASH_STRIDED only, which here means that columns are adjacent */
  int64_t b_panel_bytes;
  const uint8_t *codes; /* ASH_CODED_BF16 only */
  const char *next_b;   /* the panel that the caller will need next, or NULL if b is in cache already */
  float *c;
  int64_t c_stride;
  int64_t rows, panels, depth;
  int64_t accumulate;
  int64_t spare_vectors; /* at the end of the last panel. They need not be computed. */
  const float *next_a;   /* NULL, or the rows that the caller will need next. Only ASH_F32 fetches them. */
} block_product;

void ash_multiply_block(const block_product *product);

/* The same, for at most BLOCK_ROWS rows and finite ASH_F32 weights. */
void ash_multiply_skipping_zeros(const block_product *product);

/* Whether, by a sample, that is worth trying. */
int ash_has_many_zeros(const float *a, int64_t stride, int64_t rows, int64_t depth);

/* ash_multiply_block, for at most BLOCK_ROWS rows and the first few columns of an ASH_F32 panel. */
void ash_multiply_narrow(const block_product *product, int64_t columns);

/* Copies source[depth, columns] into ASH_F32 panels. Columns after the last hold zeros or copies of it. */
void ash_pack_panels(float *panels, const float *source, int64_t depth, int64_t columns, int64_t depth_stride,
                     int64_t column_stride);

/* Writes some rows of a SCALED panel as ASH_F32. They start at a multiple of ASH_BLOCK, and may be filled up to one. */
void ash_widen_scaled(float *target, const ash_matrix *b, int64_t panel, span depth);

/* Writes the part of a left-hand side that starts at (batch, rows.start, depth.start) to a dense block. */
typedef void (*row_gatherer)(const void *source, int64_t batch, span rows, span depth, void *block, int64_t stride);

/* Cuts a product into tiles, and keeps a copy of `args`. If there is a `gather`, args->a is only handed to that. */
void ash_cut_product(const ash_matmul_args *args, row_gatherer gather, int64_t threads, ash_tiling *tiling);

/* The same for quantised weights, where no size is 0. */
void ash_cut_quantized(const ash_matmul_args *args, row_gatherer gather, int64_t threads, ash_tiling *tiling);

ASH_INLINE int64_t batch_offset(const ash_matmul_args *args, const int64_t strides[2], int64_t batch) {
  return batch / args->batch[1] * strides[0] + batch % args->batch[1] * strides[1];
}

/* The row_gatherer of a convolution: `source` is its ash_convolution_args, and a row is an output pixel's patch. */
void ash_gather_patches(const void *source, int64_t group, span rows, span depth, void *block, int64_t stride);

/* The forms of ash_convolution that are no plain product. */
extern const ash_kernel ash_depthwise, ash_winograd;

#endif
