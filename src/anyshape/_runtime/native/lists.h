/* Lists of run-time length. Generated code sees each as a few tensors, which docs/file-format.md lays out. */
#ifndef ASH_LISTS_H
#define ASH_LISTS_H

#include "session.h"

/* Checks the items of input `index`, and copies them into the tensors of the call that is starting. */
ash_status ash_pack_list(ash_session *session, int32_t index, const ash_tensor *list, ash_error *error);
/* Result `index` of the last good call, as a list over views of its tensors. Release with free(). NULL on failure. */
ash_tensor *ash_unpack_list(const ash_session *session, int32_t index);

#endif
