/* fuzz_loader MODEL SEED ROUNDS: loads damaged copies of a file, and prints how many were refused and accepted.
 *
 * Any plain damage must be refused. So that the parsers behind the checksum are reached too, most rounds damage the
 * header, the section table or the interface and then mend the checksum. fuzz_code.c damages the code.
 */
#include <string.h>

#include "checksum.h"
#include "common.h"
#include "damage.h"
#include "image.h"

static void forge(uint8_t *bytes, size_t size, size_t parsed) {
  for (uint64_t left = 1 + draw(3); left--;) damage(bytes, parsed < size ? parsed : size);
  if (size < sizeof(ash_header)) return;
  ash_header *header = (ash_header *)bytes;
  header->file_size = size;
  header->checksum = ash_checksum(header->content_hash, size - offsetof(ash_header, content_hash));
}

static size_t read_tensor(const ash_tensor_info *tensor) {
  REQUIRE(ash_is_dtype(tensor->dtype) && tensor->rank >= 0 && tensor->rank <= ASH_RANK_LIMIT);
  size_t letters = strlen(tensor->name);
  for (int32_t axis = 0; axis < tensor->rank; axis++) letters += strlen(tensor->dim_texts[axis]);
  return letters;
}

/* Touches all that a caller can before running any code. */
static void explore(ash_model *model, size_t size) {
  size_t letters = strlen(ash_signature(model));
  for (int32_t at = 0; ash_describe_input(model, at); at++) letters += read_tensor(ash_describe_input(model, at));
  for (int32_t at = 0; ash_describe_result(model, at); at++) letters += read_tensor(ash_describe_result(model, at));
  for (int32_t at = 0; ash_describe_size(model, at); at++) letters += strlen(ash_describe_size(model, at)->name);
  REQUIRE(letters < size);
  ash_session *session;
  if (!ash_session_create(model, 1, &session, NULL)) ash_memory(session, NULL, &(int64_t){0}, &(ash_error){0});
  ash_session_free(session);
}

int main(int argc, char **argv) {
  REQUIRE(argc == 4);
  seed = strtoull(argv[2], NULL, 10);
  ash_image good;
  REQUIRE(!ash_image_open(&good, argv[1], NULL));
  ash_span interface = ash_image_section(&good, 0, "", "interface");
  size_t parsed = (size_t)(interface.bytes - good.bytes) + interface.size;
  long refused = 0, accepted = 0;
  for (long round = atol(argv[3]); round--;) {
    size_t size = draw(8) ? good.size : 1 + draw(draw(2) ? good.size : parsed);
    uint8_t *bytes;
    REQUIRE(!posix_memalign((void **)&bytes, ASH_BUFFER_ALIGNMENT, size));
    memcpy(bytes, good.bytes, size);
    bool forged = draw(4);
    if (forged) forge(bytes, size, parsed);
    else damage(bytes, size > parsed && draw(2) ? parsed : size);

    ash_model *model;
    ash_error error = {""};
    if (ash_load_memory(bytes, size, &model, &error)) {
      REQUIRE(!model && error.message[0]);
      refused++;
    } else {
      REQUIRE(forged || (size == good.size && !memcmp(bytes, good.bytes, size)));
      explore(model, size);
      ash_model_free(model);
      accepted++;
    }
    free(bytes);
  }
  ash_image_close(&good);
  printf("%ld %ld\n", refused, accepted);
  return 0;
}
