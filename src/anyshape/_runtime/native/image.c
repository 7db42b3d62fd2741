#include "image.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checksum.h"
#include "error.h"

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

/* Gives the image pages of its own: those of `file`, or else writable zeros. */
static uint8_t *map(ash_image *image, int file) {
  int protection = file < 0 ? PROT_READ | PROT_WRITE : PROT_READ;
  void *pages = mmap(NULL, image->size, protection, file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_PRIVATE, file, 0);
  if (pages == MAP_FAILED) return NULL;
  madvise(pages, image->size, MADV_HUGEPAGE);
  image->bytes = pages;
  image->owned = true;
  return pages;
}

/* Returns 0 or an errno. A file that shrinks meanwhile leaves zeros, and fails its checksum. */
static int fill(ash_image *image, int file) {
  struct stat facts;
  if (fstat(file, &facts)) return errno;
  if (!S_ISREG(facts.st_mode)) return S_ISDIR(facts.st_mode) ? EISDIR : EINVAL;
  image->size = (size_t)facts.st_size;
  if (image->size == 0 || (image->size >= SMALLEST_MAPPED_FILE && map(image, file))) return 0;
  uint8_t *bytes = map(image, -1);
  if (!bytes) return errno;
  for (size_t done = 0; done < image->size;) {
    ssize_t count = read(file, bytes + done, image->size - done);
    if (count == 0) break;
    if (count > 0) done += (size_t)count;
    else if (errno != EINTR) return errno;
  }
  return 0;
}

ash_status ash_image_open(ash_image *image, const char *path, ash_error *error) {
  *image = (ash_image){0};
  size_t length = strlen(path), room = sizeof image->label - sizeof "'...'";
  snprintf(image->label, sizeof image->label, length > room ? "'...%s'" : "'%s'",
           length > room ? path + length - room : path);
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  int problem = file < 0 ? errno : fill(image, file);
  if (file >= 0) close(file);
  if (!problem) return check_or_close(image, error);
  ash_image_close(image);
  return ash_refuse(error, problem == ENOMEM ? ASH_OUT_OF_MEMORY : ASH_BAD_FILE, "cannot read %s: %s", image->label,
                    problem == EINVAL ? "it is not a regular file" : strerror(problem));
}

ash_status ash_image_wrap(ash_image *image, const void *bytes, size_t size, ash_error *error) {
  *image = (ash_image){.bytes = bytes, .size = size, .label = "the model"};
  if (size && (uintptr_t)bytes % ASH_BUFFER_ALIGNMENT) {
    uint8_t *copy = map(image, -1);
    if (!copy) return ash_refuse(error, ASH_OUT_OF_MEMORY, "cannot allocate %zu bytes for the model", size);
    memcpy(copy, bytes, size);
  }
  return check_or_close(image, error);
}

void ash_image_close(ash_image *image) {
  if (image->owned) munmap((void *)image->bytes, image->size);
  image->owned = false;
}

ash_span ash_image_section(const ash_image *image, int32_t entry, const char *prefix, const char *name) {
  const ash_section *section = ash_image_sections(image);
  char wanted[2 * sizeof section->name];
  if (entry) snprintf(wanted, sizeof wanted, "%" PRId32 "/%s%s", entry, prefix, name);
  else snprintf(wanted, sizeof wanted, "%s%s", prefix, name);
  for (uint32_t left = ash_image_header(image)->section_count; left--; section++)
    if (!strcmp(section->name, wanted)) return (ash_span){image->bytes + section->offset, section->size};
  return (ash_span){0};
}
