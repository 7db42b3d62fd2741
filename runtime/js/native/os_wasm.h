/* What the binding needs of this form of os.h. */
#ifndef ASH_OS_WASM_H
#define ASH_OS_WASM_H

#include "os.h"

/* The only file that there is, whatever its path. `pages` are from ash_os_allocate_pages. */
void ash_os_provide_file(void *pages, size_t size);

/* JavaScript starts threads ahead of need, since that takes long. Each is a helper, which ash_os_start_thread may then
 * give a function to run. A helper's address is the top of its stack. */
typedef struct ash_helper ash_helper;

/* NULL on failure. */
ash_helper *ash_os_add_helper(void);
/* For the helper's own thread. It never returns. */
void ash_os_serve(ash_helper *helper);

#endif
