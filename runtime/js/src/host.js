/** All that differs between browsers and Node. */

import { AnyshapeError, messageOf } from "./errors.js";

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
 * The end of the thread that starts it.
 * @typedef {Port & { keepProcessAlive(keeps: boolean): void, end(): void }} Started
 */

/**
 * A bundler finds a worker's script only in `new Worker(new URL(...))`, so callers spell that out.
 * @param {string} script
 * @param {() => Worker} startInBrowser
 * @param {(error: AnyshapeError) => void} onFailure
 * @returns {Started}
 */
export function startWorker(script, startInBrowser, onFailure) {
  try {
    return node ? nodeWorker(node.threads, script, onFailure) : browserWorker(startInBrowser(), onFailure);
  } catch (error) {
    throw workerFailure(messageOf(error));
  }
}

/** @param {string} reason */
function workerFailure(reason) {
  return new AnyshapeError("bad-file", `cannot run a worker: ${reason}`);
}

/**
 * @param {typeof import("node:worker_threads")} threads
 * @param {string} script
 * @param {(error: AnyshapeError) => void} onFailure
 * @returns {Started}
 */
function nodeWorker(threads, script, onFailure) {
  // The process's own arguments, such as --input-type, may be wrong for a worker.
  const worker = new threads.Worker(new URL(script, import.meta.url), { execArgv: [] });
  worker.on("error", (error) => onFailure(workerFailure(messageOf(error))));
  return {
    ...nodePort(worker),
    keepProcessAlive: (keeps) => (keeps ? worker.ref() : worker.unref()),
    end: () => worker.terminate(),
  };
}

const NOT_LOADED =
  "its script was not loaded. It must come from the page's own origin, and with the page's " +
  "Cross-Origin-Embedder-Policy header, if there is one";

/**
 * @param {Worker} worker
 * @param {(error: AnyshapeError) => void} onFailure
 * @returns {Started}
 */
function browserWorker(worker, onFailure) {
  worker.addEventListener("error", (event) => {
    event.preventDefault(); // or it would be raised again on this thread
    onFailure(workerFailure(event.message ?? NOT_LOADED));
  });
  return { ...browserPort(worker), keepProcessAlive: () => {}, end: () => worker.terminate() };
}

/**
 * The worker's end.
 * @returns {Port}
 */
export function portToStarter() {
  const port = node?.threads.parentPort;
  return port ? nodePort(port) : browserPort(/** @type {any} */ (globalThis));
}

/**
 * @param {import("node:worker_threads").Worker | import("node:worker_threads").MessagePort} end
 * @returns {Port}
 */
function nodePort(end) {
  return {
    post: (message, transfer) => end.postMessage(message, transfer),
    onMessage: (listener) => end.on("message", listener),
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
