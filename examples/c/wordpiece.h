/* Enough of BERT's uncased tokenizer for the example. It agrees with the original on ASCII text. */
#ifndef WORDPIECE_H
#define WORDPIECE_H

#include <stdbool.h>
#include <stdint.h>

/* Reads a file with one token to a line. */
bool read_vocabulary(const char *path);

/* Writes the ids of "[CLS] text [SEP]", cut to fit `room`, and returns how many there are. */
int tokenize(const char *text, int64_t *ids, int room);

#endif
