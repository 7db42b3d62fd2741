#ifndef ASH_MODEL_H
#define ASH_MODEL_H

#include <stdatomic.h>

#include "code.h"
#include "interface.h"

struct ash_model {
  _Atomic int32_t owners; /* whoever loaded it, and each of its sessions */
  ash_image image;
  ash_interface interface;
  ash_code code;
  const uint8_t *weights;
  const char *target;
  char content_hash[65];
};

/* Loads one entry point. Takes over a checked image, and closes it on failure. */
ash_status ash_model_from_image(ash_image *image, int32_t entry, ash_model **model, ash_error *error);

#endif
