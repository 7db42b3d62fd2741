/* The "interface" section: what the runtime needs to know of a model. Its strings point into the image. */
#ifndef ASH_INTERFACE_H
#define ASH_INTERFACE_H

#include "image.h"

typedef struct ash_state_info {
  ash_tensor_info tensor;
  int64_t growing_axis, initial_offset; /* -1 for none */
  int32_t dim_sizes[ASH_RANK_LIMIT];    /* the size that each dim is, or -1 for one that is fixed or grows */
  bool is_sized;                        /* whether any dim is a size */
} ash_state_info;

enum { ASH_MOST_LIST_DEPTH = 4 };

/* An input or a result as callers see it. For a list, the indices are of the tensors that it is packed into. */
typedef struct ash_column {
  ash_tensor_info info;
  int32_t lengths[ASH_MOST_LIST_DEPTH];
  uint32_t own_axes;         /* a bit for each dim that the items do not share */
  int32_t elements, extents; /* without such a dim, the elements are in its own tensor, and there are no extents */
} ash_column;

typedef struct ash_interface {
  const char *signature;
  int32_t variant_count, step_count, size_count, input_count, result_count, state_count;
  bool memory_is_exact;
  const char *unbounded_size;
  int64_t ceiling, ceiling_per_thread;
  ash_size_info *sizes;
  ash_tensor_info *inputs, *results; /* of generated code. Those that only pack lists come last */
  int32_t passed_count, returned_count;
  ash_column *passed, *returned;
  ash_state_info *states;
  const char *first_engine;
  const char **variants; /* each has a '1' for every result that it gives, and a '0' for the others */
} ash_interface;

/* Free the interface whether or not this fails. */
ash_status ash_interface_read(ash_interface *interface, ash_span section, size_t weight_bytes);
void ash_interface_free(ash_interface *interface);

#endif
