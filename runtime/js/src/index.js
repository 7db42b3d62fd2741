/** The package's entry point. api.d.ts documents it. */

import { LocalChannel, WorkerChannel } from "./channels.js";
import { AnyshapeError, badInput, typeName } from "./errors.js";
import { canShareMemory, countCores, isMainThread } from "./host.js";
import { openSource } from "./sources.js";
import { arraysIn, bytesOf, checkInputs, copyOf } from "./values.js";

/** @import * as api from "./api.js" */
/** @import { Channel } from "./channels.js" */
/** @import { Source } from "./sources.js" */

export { AnyshapeError };

/** Each thread is a worker that has to be started, and browsers count efficiency cores and hyperthreads too. */
const MOST_DEFAULT_THREADS = 8;
const MOST_THREADS = 256;

/** @type {typeof api.load} */
export async function load(given, options = {}) {
  const { threads, worker, memoryLimit, seed, onProgress, signal } = readOptions(options);
  signal?.throwIfAborted();
  const source = openSource(given, signal);
  const channel = connect(canShareMemory ? threads : 1, worker);

  async function open() {
    await send(source, channel, onProgress);
    const description = await channel.call("load", [source.path]);
    const loaded = { channel, inputs: description.inputs, memoryLimit, seed };
    return Object.assign(new Model(loaded, await createSession(loaded)), structuredClone(description));
  }

  try {
    return await unlessAborted(open(), signal);
  } catch (error) {
    channel.close(error);
    throw error;
  }
}

/**
 * @template T
 * @param {Promise<T>} promise
 * @param {AbortSignal | undefined} signal
 * @returns {Promise<T>}
 */
function unlessAborted(promise, signal) {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal?.reason);
    signal?.addEventListener("abort", abort);
    promise.then(resolve, reject).finally(() => signal?.removeEventListener("abort", abort));
  });
}

/** @param {api.LoadOptions} options */
function readOptions({ threads, worker = isMainThread, memoryLimit, seed, onProgress, signal, ...others }) {
  for (const name of Object.keys(others)) throw badInput(`there is no option '${name}'`);
  threads ??= Math.min(countCores(), MOST_DEFAULT_THREADS);
  return {
    threads: Number(integer("threads", threads, 1n, BigInt(MOST_THREADS))),
    memoryLimit: memoryLimit === undefined ? -1n : integer("memoryLimit", memoryLimit, 0n, 2n ** 63n - 1n),
    seed: seed === undefined ? seed : integer("seed", seed, -(2n ** 63n), 2n ** 64n - 1n),
    worker,
    onProgress,
    signal,
  };
}

/**
 * @param {string} name
 * @param {number | bigint} value
 * @param {bigint} low
 * @param {bigint} high
 */
function integer(name, value, low, high) {
  if ((typeof value === "bigint" || Number.isInteger(value)) && value >= low && value <= high) return BigInt(value);
  const shown = typeof value === "number" || typeof value === "bigint" ? value : typeName(value);
  throw badInput(`${name}: got ${shown}, expected an integer from ${low} to ${high}`);
}

/**
 * @param {number} threads
 * @param {boolean} inWorker
 * @returns {Channel}
 */
function connect(threads, inWorker) {
  const flags = new Int32Array(canShareMemory ? new SharedArrayBuffer(8) : new ArrayBuffer(8));
  return inWorker ? new WorkerChannel({ threads, flags }) : new LocalChannel({ threads, flags });
}

/**
 * @param {Source} source
 * @param {Channel} channel
 * @param {api.LoadOptions["onProgress"]} onProgress
 */
async function send({ chunks, ownsChunks }, channel, onProgress) {
  for await (const given of chunks) {
    const chunk = channel.isRemote && !ownsChunks ? new Uint8Array(given) : given;
    const { loaded, total, isTooLong } = await channel.call("append", [chunk], { transfer: buffersOf([chunk]) });
    if (isTooLong) break;
    if (loaded <= total) onProgress?.({ loaded, total });
  }
}

/** @param {ArrayBufferView[]} views */
function buffersOf(views) {
  return /** @type {ArrayBuffer[]} */ (views.map((view) => view.buffer));
}

/**
 * What the sessions of a model have in common.
 * @typedef {{ channel: Channel, inputs: api.TensorInfo[], memoryLimit: bigint, seed: bigint | undefined }} Loaded
 */

/** @param {Loaded} loaded */
function createSession(loaded) {
  return loaded.channel.call("createSession", [loaded.memoryLimit, seedOf(loaded)]);
}

/** @param {Loaded} loaded */
function seedOf({ seed }) {
  return seed ?? crypto.getRandomValues(new BigUint64Array(1))[0];
}

/** @implements {api.Session} */
class Session {
  #loaded;
  #handle;

  /**
   * @param {Loaded} loaded
   * @param {number} handle
   */
  constructor(loaded, handle) {
    this.#loaded = loaded;
    this.#handle = handle;
  }

  /** @type {api.Session["run"]} */
  async run(given, { signal } = {}) {
    const { channel, inputs: infos } = this.#loaded;
    const handle = this.#open();
    signal?.throwIfAborted();
    const inputs = checkInputs(given, infos);
    const sent = channel.isRemote ? inputs.map(copyOf) : inputs;
    const options = { transfer: buffersOf(arraysIn(sent)), signal };
    const outcome = await channel.call("run", [handle, sent, channel.isRemote && Boolean(signal)], options);
    if (!outcome) throw signal?.reason;
    const targets = arraysIn(inputs.filter((_, at) => outcome.written[at]));
    for (const [at, array] of arraysIn(outcome.written).entries()) bytesOf(targets[at]).set(bytesOf(array));
    return /** @type {any} */ (outcome.results);
  }

  async reset() {
    await this.#loaded.channel.call("reset", [this.#open(), seedOf(this.#loaded)]);
  }

  close() {
    // This fails only if the model is closed, which has freed the session.
    if (this.#handle) this.#loaded.channel.call("freeSession", [this.#handle]).catch(() => {});
    this.#handle = 0;
  }

  #open() {
    if (!this.#handle) throw new AnyshapeError("closed", "the session is closed");
    return this.#handle;
  }
}

class Model extends Session {
  #loaded;

  /**
   * @param {Loaded} loaded
   * @param {number} handle
   */
  constructor(loaded, handle) {
    super(loaded, handle);
    this.#loaded = loaded;
  }

  async session() {
    return new Session(this.#loaded, await createSession(this.#loaded));
  }

  close() {
    this.#loaded.channel.close(new AnyshapeError("closed", "the model is closed"));
  }
}
