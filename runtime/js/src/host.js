/** All that differs between browsers and Node. */

/** Node's modules are asked for at run time, so that bundlers see none. In a browser this is undefined. */
export const node = globalThis.process?.getBuiltinModule && {
  fs: process.getBuiltinModule("node:fs"),
  os: process.getBuiltinModule("node:os"),
  threads: process.getBuiltinModule("node:worker_threads"),
};

export const isMainThread = node ? node.threads.isMainThread : "document" in globalThis;

/** A page may share memory with its workers only if it is cross-origin isolated. */
export const canShareMemory = node ? true : globalThis.crossOriginIsolated === true;

/** A page's main thread may not block. */
export const canSleep = Boolean(node) || !isMainThread;

export function countCores() {
  return node ? node.os.availableParallelism() : navigator.hardwareConcurrency || 1;
}

/**
 * One end of the link between a worker and the thread that started it.
 * @typedef {object} Port
 * @property {(message: any, transfer?: ArrayBuffer[]) => void} post
 * @property {(listener: (message: any) => void) => void} onMessage
 */

/**
 * @typedef {object} Control
 * @property {(listener: (reason: string) => void) => void} onFailure
 * @property {(keeps: boolean) => void} keepProcessAlive
 * @property {() => void} end
 */

/**
 * The starter's end. A bundler finds a worker's script only in `new Worker(new URL(...))`, so callers spell that out.
 * @param {string} script
 * @param {() => Worker} startInBrowser
 * @returns {Port & Control}
 */
export function startWorker(script, startInBrowser) {
  if (node) {
    // The process's own arguments, such as --input-type, may be wrong for a worker.
    const worker = new node.threads.Worker(beside(import.meta.url, script), { execArgv: [] });
    return {
      post: (message, transfer) => worker.postMessage(message, transfer),
      onMessage: (listener) => worker.on("message", listener),
      onFailure: (listener) => worker.on("error", (error) => listener(String(error))),
      keepProcessAlive: (keeps) => (keeps ? worker.ref() : worker.unref()),
      end: () => worker.terminate(),
    };
  }
  const worker = startInBrowser();
  return {
    ...browserPort(worker),
    onFailure: (listener) => worker.addEventListener("error", (event) => listener(event.message ?? NOT_STARTED)),
    keepProcessAlive: () => {},
    end: () => worker.terminate(),
  };
}

const NOT_STARTED =
  "its script was not loaded. It must come from the page's own origin, and with the page's " +
  "Cross-Origin-Embedder-Policy header, if there is one";

/**
 * @param {string} base
 * @param {string} name
 */
function beside(base, name) {
  return new URL(name, base);
}

/**
 * The worker's end.
 * @returns {Port}
 */
export function portToStarter() {
  const port = node?.threads.parentPort;
  if (!port) return browserPort(/** @type {any} */ (globalThis));
  return {
    post: (message, transfer) => port.postMessage(message, transfer),
    onMessage: (listener) => port.on("message", listener),
  };
}

/**
 * @param {Worker} end
 * @returns {Port}
 */
function browserPort(end) {
  return {
    post: (message, transfer = []) => end.postMessage(message, transfer),
    onMessage: (listener) => end.addEventListener("message", (event) => listener(event.data)),
  };
}
