/* The storage of the tensors that live from call to call.
 *
 * Besides the axis that grows, a state may have dims that are sizes of the model, such as a batch. The first good call
 * after a reset settles those, and until then they count as 0.
 */
#ifndef ASH_STATE_H
#define ASH_STATE_H

#include "session.h"

/* Those that return a bool give false if there is no memory, and then change nothing. */

bool ash_states_create(ash_session *session);
void ash_states_free(ash_session *session);
void ash_states_reset(ash_session *session);

/* Once `bind` has given the running call's sizes: lays the states out for them, or checks that they still hold. */
int32_t ash_states_fit_call(ash_session *session);

/* Makes room for `length` entries on the growing axis. */
bool ash_state_reserve(ash_session *session, int32_t index, int64_t length);

/* The sizes that the states are laid out for, or NULL while none is settled. */
const int64_t *ash_settled_sizes(const ash_session *session);

/* The bytes of a state's dense form, given settled `sizes` or NULL. -1 if there is no such form. */
int64_t ash_state_bytes(const ash_state_info *info, const int64_t *sizes, int64_t length);
void ash_state_read(const ash_session *session, int32_t index, uint8_t *dense);

/* Replaces every state by a copy of its source: another session's, or a dense form, whose capacity is its length. */
bool ash_states_assign(ash_session *session, const int64_t *sizes, const ash_state *sources);

#endif
