/* Embeds sentences with MiniLM, and prints how like the first each one is. docs/deploy.md has the commands.
 *
 *     embed minilm.ash vocab.txt "A man is eating." "Someone has a meal." "The sky is blue."
 */
#include <anyshape.h>
#include <stdio.h>
#include <stdlib.h>

#include "wordpiece.h"

enum { MOST_SENTENCES = 16, MOST_TOKENS = 128 }; /* the bounds in compile_minilm.py */

static ash_error error;

static void check(ash_status status) {
  if (status == ASH_OK) return;
  fprintf(stderr, "%s\n", error.message);
  exit(1);
}

/* Pads every sentence to the longest, whose length it returns. */
static int make_batch(char **sentences, int count, int64_t *ids, int64_t *mask) {
  static int64_t rows[MOST_SENTENCES][MOST_TOKENS];
  int lengths[MOST_SENTENCES], longest = 0;
  for (int row = 0; row < count; row++) {
    lengths[row] = tokenize(sentences[row], rows[row], MOST_TOKENS);
    if (lengths[row] > longest) longest = lengths[row];
  }
  for (int row = 0; row < count; row++) {
    for (int column = 0; column < longest; column++) {
      *ids++ = rows[row][column];
      *mask++ = column < lengths[row];
    }
  }
  return longest;
}

int main(int argc, char **argv) {
  int count = argc - 3;
  if (count < 1 || count > MOST_SENTENCES || !read_vocabulary(argv[2])) {
    fprintf(stderr, "usage: embed minilm.ash vocab.txt SENTENCE... (up to %d)\n", MOST_SENTENCES);
    return 2;
  }
  ash_model *model;
  ash_session *session;
  check(ash_load(argv[1], &model, &error));
  check(ash_session_create(model, 0, &session, &error));
  printf("%s on %s\n", ash_signature(model), ash_target(model));

  /* Optional: every size is bounded, so one arena of our own serves any call. */
  int64_t worst_case;
  check(ash_memory(session, NULL, &worst_case, &error));
  void *arena = aligned_alloc(ASH_BUFFER_ALIGNMENT, (size_t)worst_case);
  check(ash_set_arena(session, arena, (size_t)worst_case, &error));

  static int64_t ids[MOST_SENTENCES * MOST_TOKENS], mask[MOST_SENTENCES * MOST_TOKENS];
  int length = make_batch(argv + 3, count, ids, mask);
  ash_tensor inputs[] = {{ids, ASH_I64, 2, {count, length}}, {mask, ASH_I64, 2, {count, length}}};
  check(ash_run(session, inputs, 2, &error));

  const ash_tensor *result = ash_result(session, 0);
  const float *vectors = result->data;
  int64_t width = result->dims[1];
  for (int row = 0; row < count; row++) {
    float cosine = 0;
    for (int64_t at = 0; at < width; at++) cosine += vectors[at] * vectors[row * width + at];
    printf("%8.5f  %s\n", cosine, argv[3 + row]);
  }

  ash_session_free(session);
  ash_model_free(model);
  free(arena);
  return 0;
}
