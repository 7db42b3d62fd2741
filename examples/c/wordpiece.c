#include "wordpiece.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum { MOST_TOKENS = 32768, LONGEST_TOKEN = 64, LONGEST_WORD = 100 };

static char vocabulary[MOST_TOKENS][LONGEST_TOKEN];
static int token_count;

bool read_vocabulary(const char *path) {
  FILE *file = fopen(path, "r");
  if (!file) return false;
  for (; token_count < MOST_TOKENS && fgets(vocabulary[token_count], LONGEST_TOKEN, file); token_count++)
    vocabulary[token_count][strcspn(vocabulary[token_count], "\n")] = '\0';
  fclose(file);
  return token_count > 0;
}

static int find(const char *token) {
  for (int id = 0; id < token_count; id++)
    if (!strcmp(vocabulary[id], token)) return id;
  return -1;
}

/* Takes the longest known piece again and again. Returns how many that makes, or 0 if it gets stuck. */
static int split_word(const char *word, int length, int64_t *pieces) {
  int count = 0;
  for (int start = 0, end; start < length; start = end, count++) {
    for (end = length; end > start; end--) {
      char piece[LONGEST_WORD + sizeof "##"];
      snprintf(piece, sizeof piece, "%s%.*s", start ? "##" : "", end - start, word + start);
      for (char *letter = piece; *letter; letter++) *letter = (char)tolower((unsigned char)*letter);
      if ((pieces[count] = find(piece)) >= 0) break;
    }
    if (end == start) return 0;
  }
  return count;
}

static bool continues_word(unsigned char letter) { return letter && !isspace(letter) && !ispunct(letter); }

int tokenize(const char *text, int64_t *ids, int room) {
  int count = 0;
  ids[count++] = find("[CLS]");
  for (int length; *text; text += length) {
    length = 1;
    if (isspace((unsigned char)*text)) continue;
    while (continues_word(text[0]) && continues_word(text[length])) length++;
    int64_t pieces[LONGEST_WORD];
    int piece_count = length <= LONGEST_WORD ? split_word(text, length, pieces) : 0;
    if (piece_count == 0) pieces[piece_count++] = find("[UNK]");
    for (int piece = 0; piece < piece_count && count < room - 1; piece++) ids[count++] = pieces[piece];
  }
  ids[count++] = find("[SEP]");
  return count;
}
