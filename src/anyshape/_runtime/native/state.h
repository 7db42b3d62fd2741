/* The storage of a tensor that lives from call to call. */
#ifndef ASH_STATE_H
#define ASH_STATE_H

#include "ash_abi.h"
#include "interface.h"

/* Both return false if there is no memory. Release `data` with free(). */
bool ash_state_create(ash_state *state, const ash_state_info *info);
bool ash_state_reserve(ash_state *state, const ash_state_info *info, int64_t length);

void ash_state_reset(ash_state *state, const ash_state_info *info, const uint8_t *weights);

/* Copies to and from the dense form of a state, which takes `ash_state_bytes`. That is -1 if it overflows. */
int64_t ash_state_bytes(const ash_state_info *info, int64_t length);
void ash_state_read(const ash_state *state, const ash_state_info *info, uint8_t *dense);
bool ash_state_write(ash_state *state, const ash_state_info *info, int64_t length, const uint8_t *dense);

#endif
