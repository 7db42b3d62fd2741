/** The two ways to reach an Engine: on this thread, or in a worker. */

import { Engine } from "./engine.js";
import { AnyshapeError, asRefusal } from "./errors.js";
import { startWorker } from "./host.js";
import { CANCELLED } from "./linking.js";

/** @import { Settings } from "./engine.js" */

/**
 * @typedef {object} CallOptions
 * @property {ArrayBuffer[]} [transfer] Buffers in the arguments that may be moved.
 * @property {AbortSignal} [signal]
 */

/**
 * Calls are made in order. Once it is closed, they are rejected with the reason.
 * @typedef {object} Channel
 * @property {boolean} isRemote Whether arguments are read later, and by another thread.
 * @property {<Name extends keyof Engine>(name: Name, values: Parameters<Engine[Name]>, options?: CallOptions) =>
 *   Promise<Awaited<ReturnType<Engine[Name]>>>} call
 * @property {(reason: unknown) => void} close
 */

/** @implements {Channel} */
export class LocalChannel {
  isRemote = false;
  /** @type {Engine | undefined} */ #engine;
  /** @type {unknown} */ #reason;

  /** @param {Settings} settings */
  constructor(settings) {
    this.#engine = new Engine(settings);
  }

  /** @type {Channel["call"]} */
  async call(name, values) {
    if (!this.#engine) throw this.#reason;
    try {
      return await Reflect.apply(this.#engine[name], this.#engine, values);
    } catch (error) {
      const refusal = asRefusal(error);
      if (refusal.code === "closed") this.close(refusal);
      throw refusal;
    }
  }

  /** @param {unknown} reason */
  close(reason) {
    this.#engine?.close();
    this.#engine = undefined;
    this.#reason ??= reason;
  }
}

/**
 * @typedef {object} Request
 * @property {{ name: string, values: unknown[] }} message
 * @property {ArrayBuffer[] | undefined} transfer
 * @property {(value: any) => void} resolve
 * @property {(reason: unknown) => void} reject
 */

/**
 * The worker has only the first of the requests, so the others can be withdrawn even without shared memory.
 * @implements {Channel}
 */
export class WorkerChannel {
  isRemote = true;
  #flags;
  #worker = startWorker(
    "worker.js",
    () => new Worker(new URL("./worker.js", import.meta.url), { type: "module" }),
    (error) => this.close(error),
  );
  /** @type {Request[]} */ #requests = [];
  /** @type {{ reason: unknown } | undefined} */ #closed;

  /** @param {Settings} settings */
  constructor(settings) {
    this.#flags = settings.flags;
    this.#worker.onMessage((reply) => this.#receive(reply));
    this.#worker.post({ settings });
  }

  /** @type {Channel["call"]} */
  call(name, values, { transfer, signal } = {}) {
    if (this.#closed) return Promise.reject(this.#closed.reason);
    /** @type {() => void} */ let cancel;
    return new Promise((resolve, reject) => {
      const request = { message: { name, values }, transfer, resolve, reject };
      cancel = () => this.#cancel(request, signal?.reason);
      signal?.addEventListener("abort", cancel);
      if (this.#requests.push(request) === 1) this.#sendFirst();
    }).finally(() => signal?.removeEventListener("abort", cancel));
  }

  /** @param {unknown} reason */
  close(reason) {
    this.#closed ??= { reason };
    this.#worker.end();
    for (const request of this.#requests.splice(0)) request.reject(reason);
  }

  #sendFirst() {
    const [request] = this.#requests;
    this.#worker.keepProcessAlive(Boolean(request));
    Atomics.store(this.#flags, CANCELLED, 0);
    if (request) this.#worker.post(request.message, request.transfer);
  }

  /** @param {{ value?: unknown, refusal?: { code: AnyshapeError["code"], message: string } }} reply */
  #receive({ value, refusal }) {
    const error = refusal && new AnyshapeError(refusal.code, refusal.message);
    if (error?.code === "closed") this.close(error);
    const request = this.#requests.shift();
    if (!request) return;
    this.#sendFirst();
    if (error) request.reject(error);
    else request.resolve(value);
  }

  /**
   * @param {Request} request
   * @param {unknown} reason
   */
  #cancel(request, reason) {
    const place = this.#requests.indexOf(request);
    if (place === 0) Atomics.store(this.#flags, CANCELLED, 1);
    if (place > 0) this.#requests.splice(place, 1)[0].reject(reason);
  }
}
