/* The bytes of an .ash file: getting them, checking them, and finding a section in them. */
#ifndef ASH_IMAGE_H
#define ASH_IMAGE_H

#include <stdbool.h>

#include "anyshape.h"

enum { ASH_FORMAT_VERSION = 2 };

typedef struct ash_span {
  const uint8_t *bytes;
  size_t size;
} ash_span;

typedef struct ash_header {
  uint8_t magic[8];
  uint32_t version, section_count;
  uint64_t file_size;
  uint64_t checksum; /* of everything after it */
  uint8_t content_hash[32];
} ash_header;

typedef struct ash_section {
  char name[32];
  uint64_t offset, size;
} ash_section;

typedef enum ash_storage { ASH_BORROWED, ASH_OWN_PAGES, ASH_MAPPED_FILE } ash_storage;

/* Aligned to ASH_BUFFER_ALIGNMENT. `label` is how messages refer to it. */
typedef struct ash_image {
  const uint8_t *bytes;
  size_t size;
  ash_storage storage;
  char label[224];
} ash_image;

/* Both check the image, and leave nothing to close when they fail. */
ash_status ash_image_open(ash_image *image, const char *path, ash_error *error);
ash_status ash_image_wrap(ash_image *image, const void *bytes, size_t size, ash_error *error);
void ash_image_close(ash_image *image);

static inline const ash_header *ash_image_header(const ash_image *image) { return (const ash_header *)image->bytes; }

static inline const ash_section *ash_image_sections(const ash_image *image) {
  return (const ash_section *)(ash_image_header(image) + 1);
}

/* The section of entry point `entry` that is named `prefix` followed by `name`. Its bytes are NULL if there is none.
 * The sections that all entry points share count as those of the first. */
ash_span ash_image_section(const ash_image *image, int32_t entry, const char *prefix, const char *name);

#endif
