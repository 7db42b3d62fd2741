/** The workers that serve as the threads of a model's pool. Each runs helper.js. */

import { startWorker } from "./host.js";

/** @import { Started } from "./host.js" */
/** @import { Code, Shared } from "./linking.js" */

export class Helpers {
  /** @type {Started[]} */ #workers = [];
  #ready;

  /** @param {number} count */
  constructor(count) {
    const start = () => new Worker(new URL("./helper.js", import.meta.url), { type: "module" });
    const whenReady = () =>
      new Promise((resolve, reject) => {
        const worker = startWorker("helper.js", start, reject);
        worker.onMessage(resolve);
        this.#workers.push(worker);
      });
    this.#ready = Promise.all(Array.from({ length: count }, whenReady));
    this.#ready.catch(() => {}); // `link` reports it
  }

  /**
   * @param {Shared} shared
   * @param {Code} code
   * @param {() => number} addHelper Gives the address of a new ash_helper.
   */
  async link(shared, code, addHelper) {
    for (const worker of this.#workers) worker.post({ shared, code, helper: addHelper() });
    // A browser may need this thread to be idle to start a worker, and once it makes calls it may never be.
    await this.#ready;
    for (const worker of this.#workers) worker.keepProcessAlive(false);
  }

  end() {
    for (const worker of this.#workers) worker.end();
  }
}
