#include "image.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "checksum.h"
#include "error.h"
#include "os.h"

/* Smaller files are read, so that nothing done to the file later can touch the model. */
enum { SMALLEST_MAPPED_FILE = 8 << 20 };

static const uint8_t MAGIC[8] = {0x89, 'A', 'S', 'H', '\r', '\n', 0x1a, '\n'};

static bool sections_fit(const ash_image *image) {
  size_t count = ash_image_header(image)->section_count;
  if (count > (image->size - sizeof(ash_header)) / sizeof(ash_section)) return false;
  for (const ash_section *section = ash_image_sections(image); count--; section++) {
    if (!section->name[0] || section->name[sizeof section->name - 1]) return false;
    if (section->offset % ASH_BUFFER_ALIGNMENT) return false;
    if (section->offset > image->size || section->size > image->size - section->offset) return false;
  }
  return true;
}

static ash_status check(const ash_image *image, ash_error *error) {
  const char *label = image->label;
  size_t size = image->size;
  if (size && memcmp(image->bytes, MAGIC, size < sizeof MAGIC ? size : sizeof MAGIC))
    return ash_refuse(error, ASH_BAD_FILE, "%s is not an .ash file", label);
  if (size < sizeof(ash_header))
    return ash_refuse(error, ASH_BAD_FILE, "%s is cut short: it has only %zu bytes", label, size);

  const ash_header *header = ash_image_header(image);
  if (header->version > ASH_FORMAT_VERSION)
    return ash_refuse(error, ASH_BAD_FILE,
                      "%s is from a newer format: it has version %" PRIu32 ", and this runtime reads up to %d", label,
                      header->version, ASH_FORMAT_VERSION);
  if (size < header->file_size)
    return ash_refuse(error, ASH_BAD_FILE, "%s is cut short: it has %zu of its %" PRIu64 " bytes", label, size,
                      header->file_size);
  size_t start = offsetof(ash_header, content_hash);
  if (size > header->file_size || ash_checksum(image->bytes + start, size - start) != header->checksum)
    return ash_refuse(error, ASH_BAD_FILE, "%s was altered or damaged: its checksum does not match", label);
  if (header->version == 0 || !sections_fit(image))
    return ash_refuse(error, ASH_BAD_FILE, "%s was altered or damaged: its header is malformed", label);
  return ASH_OK;
}

static ash_status check_or_close(ash_image *image, ash_error *error) {
  ash_status status = check(image, error);
  if (status) ash_image_close(image);
  return status;
}

static bool adopt(ash_image *image, const void *pages, ash_storage storage) {
  if (!pages) return false;
  ash_os_prefer_huge_pages(pages, image->size);
  image->bytes = pages;
  image->storage = storage;
  return true;
}

static uint8_t *allocate(ash_image *image) {
  uint8_t *pages = ash_os_allocate_pages(image->size);
  return adopt(image, pages, ASH_OWN_PAGES) ? pages : NULL;
}

/* Returns 0 or an errno. A file that shrinks meanwhile leaves zeros, and fails its checksum. */
static int fill(ash_image *image, const ash_file *file) {
  image->size = file->size;
  if (image->size == 0) return 0;
  if (image->size >= SMALLEST_MAPPED_FILE && adopt(image, ash_os_map(file), ASH_MAPPED_FILE)) return 0;
  uint8_t *bytes = allocate(image);
  return bytes ? ash_os_read(file, bytes) : ENOMEM;
}

static const char *explain(int problem) {
  if (problem == EINVAL) return "it is not a regular file";
  if (problem == EBUSY) return "another program has locked it";
  return problem == EILSEQ ? "the path is not UTF-8" : strerror(problem);
}

ash_status ash_image_open(ash_image *image, const char *path, ash_error *error) {
  *image = (ash_image){0};
  const size_t length = strlen(path), room = sizeof image->label - sizeof "'...'";
  const char *shown = length > room ? path + length - room : path;
  while (shown > path && (*shown & 0xc0) == 0x80) shown++; /* to the start of a UTF-8 character */
  snprintf(image->label, sizeof image->label, "'%s%.*s'", shown > path ? "..." : "", (int)room, shown);
  ash_file file;
  int problem = ash_os_open(&file, path);
  if (!problem) {
    problem = fill(image, &file);
    ash_os_close(&file);
  }
  if (!problem) return check_or_close(image, error);
  ash_image_close(image);
  return ash_refuse(error, problem == ENOMEM ? ASH_OUT_OF_MEMORY : ASH_BAD_FILE, "cannot read %s: %s", image->label,
                    explain(problem));
}

ash_status ash_image_wrap(ash_image *image, const void *bytes, size_t size, ash_error *error) {
  *image = (ash_image){.bytes = bytes, .size = size, .label = "the model"};
  if (size && (uintptr_t)bytes % ASH_BUFFER_ALIGNMENT) {
    uint8_t *copy = allocate(image);
    if (!copy) return ash_refuse(error, ASH_OUT_OF_MEMORY, "cannot allocate %zu bytes for the model", size);
    memcpy(copy, bytes, size);
  }
  return check_or_close(image, error);
}

void ash_image_close(ash_image *image) {
  if (image->storage == ASH_OWN_PAGES) ash_os_free_pages((void *)image->bytes, image->size);
  if (image->storage == ASH_MAPPED_FILE) ash_os_unmap(image->bytes, image->size);
  image->storage = ASH_BORROWED;
}

ash_span ash_image_section(const ash_image *image, int32_t entry, const char *prefix, const char *name) {
  const ash_section *section = ash_image_sections(image);
  char wanted[2 * sizeof section->name];
  if (entry) snprintf(wanted, sizeof wanted, "%" PRId32 "/%s%s", entry, prefix, name);
  else snprintf(wanted, sizeof wanted, "%s%s", prefix, name);
  for (uint32_t left = ash_image_header(image)->section_count; left--; section++)
    if (!strcmp(section->name, wanted)) return (ash_span){image->bytes + section->offset, (size_t)section->size};
  return (ash_span){0};
}
