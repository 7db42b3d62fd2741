/** The script of a thread of the pool. It gets one message, and then stays in the C runtime until it is ended. */

import { portToStarter } from "./host.js";
import { CRASHED, Thread } from "./linking.js";

/** @import { Code, Shared } from "./linking.js" */

const starter = portToStarter();

starter.onMessage((/** @type {{ shared: Shared, code: Code, helper: number }} */ { shared, code, helper }) => {
  const thread = new Thread(shared, helper);
  thread.link(code);
  thread.c.__stack_pointer.value = helper;
  starter.post("ready");
  try {
    thread.c.ash_os_serve(helper);
  } finally {
    Atomics.store(shared.flags, CRASHED, 1);
  }
});
