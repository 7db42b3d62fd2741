/** One model, in a memory and an instance of the C runtime of its own, on the thread that makes its calls. */

import { AnyshapeError, messageOf } from "./errors.js";
import { Heap, footprint } from "./heap.js";
import { countCores, node, startWorker } from "./host.js";
import { IncomingFile } from "./incoming.js";
import { Thread, forMemory, needsOf } from "./linking.js";

/** @import { Tensor, TensorInfo } from "./api.js" */
/** @import { Code, Shared } from "./linking.js" */
/** @import { Checked } from "./checked.js" */

/** In pages of 64 KiB. Within 2 GiB, an address is a positive int32, and so is the distance between two. */
const MEMORY = { initial: 48, maximum: 32768 };

/** Each ash_status that is an error, from 1 on. */
const ERROR_CODES = /** @type {const} */ (["bad-input", "bad-file", "out-of-memory"]);
const STATUS_CANCELLED = 4;

/** @typedef {{ threads: number, flags: Int32Array }} Settings */

export class Engine {
  #threads;
  #memory;
  #ready;
  #helpers;
  #helpersStarted;
  #file = new IncomingFile((bytes) => this.#reserveFile(bytes));
  /** @type {Shared} */ #shared = /** @type {any} */ (undefined);
  /** @type {Thread["c"]} */ #c = /** @type {any} */ (undefined);
  /** @type {Code | undefined} */ #code;
  #model = 0;
  /** @type {TensorInfo[]} */ #inputs = [];
  /** @type {TensorInfo[]} */ #outputs = [];

  /**
   * The runtime and the helpers start side by side, while the file arrives.
   * @param {Settings} settings
   */
  constructor({ threads, flags }) {
    this.#threads = threads;
    this.#memory = new WebAssembly.Memory({ ...MEMORY, shared: threads > 1 });
    this.#ready = this.#startRuntime(flags);
    this.#helpers = Array.from({ length: threads - 1 }, startHelper);
    this.#helpersStarted = Promise.all(this.#helpers.map(whenStarted));
    // Both are awaited later.
    Promise.allSettled([this.#ready, this.#helpersStarted]);
  }

  /** @param {Uint8Array} chunk */
  async append(chunk) {
    await this.#ready;
    this.#file.append(chunk);
    return { loaded: this.#file.size, total: this.#file.expected, isTooLong: this.#file.isTooLong };
  }

  /**
   * Loads the file that has been appended.
   * @param {string | undefined} path
   */
  async load(path) {
    await this.#ready;
    const c = this.#c;
    const bytes = this.#file.end();
    this.#model = this.#made(c.ash_web_load(bytes, this.#file.size, path ? this.#text(path) : 0));
    this.#inputs = this.#infos(c.ash_describe_input);
    this.#outputs = this.#infos(c.ash_describe_result);
    // A browser may start a worker only while this thread is idle, which it need never be once it makes calls.
    await this.#helpersStarted;
    for (const worker of this.#helpers) {
      worker.post({ shared: this.#shared, code: this.#code, helper: this.#made(c.ash_web_add_helper()) });
      worker.keepProcessAlive(false);
    }
    const heap = this.#heap();
    return {
      signature: heap.readText(c.ash_signature(this.#model)),
      contentHash: heap.readText(c.ash_content_hash(this.#model)),
      target: heap.readText(c.ash_target(this.#model)),
      threads: this.#threads,
      inputs: this.#inputs,
      outputs: this.#outputs,
    };
  }

  /**
   * @param {bigint} memoryLimit
   * @param {bigint} seed
   */
  createSession(memoryLimit, seed) {
    const session = this.#made(this.#c.ash_web_create_session(this.#model, this.#threads));
    this.#c.ash_set_memory_limit(session, memoryLimit);
    this.reset(session, seed);
    return session;
  }

  /**
   * @param {number} session
   * @param {bigint} seed
   */
  reset(session, seed) {
    this.#c.ash_reset(session, seed);
  }

  /** @param {number} session */
  freeSession(session) {
    this.#c.ash_session_free(session);
  }

  /**
   * The results, and for each input that the model writes to, its new value. Null if the call was cancelled.
   * @param {number} session
   * @param {Checked[]} inputs
   * @param {boolean} isCancellable
   */
  run(session, inputs, isCancellable) {
    const c = this.#c;
    const bytes = footprint(inputs);
    const block = c.ash_block_take(BigInt(bytes));
    if (!block) throw new AnyshapeError("out-of-memory", `cannot allocate ${bytes} bytes for the inputs`);
    try {
      this.#heap().writeList(block, inputs);
      const status = c.ash_web_run(session, block, inputs.length, Number(isCancellable));
      if (status === STATUS_CANCELLED) return null;
      if (status) throw this.#refusal(status);
      const heap = this.#heap();
      const results = this.#outputs.map((_, index) => c.ash_result(session, index));
      return {
        results: results.map((result) => (result ? heap.readValue(result) : null)),
        written: this.#inputs.map((info, at) => (info.mutated ? /** @type {Tensor} */ (heap.readValue(block, at)) : null)),
      };
    } finally {
      c.ash_block_release(block);
    }
  }

  close() {
    for (const worker of this.#helpers) worker.end();
  }

  /** @param {Int32Array} flags */
  async #startRuntime(flags) {
    this.#shared = { runtime: await compileRuntime(this.#threads > 1), memory: this.#memory, flags };
    /** @type {Thread} */
    const thread = new Thread(this.#shared, 0, {
      cores: countCores,
      has_fused_madd: hasFusedMadd,
      link: (...values) => this.#link(thread, ...values),
    });
    this.#c = thread.c;
    this.#c._initialize();
  }

  /** @param {bigint} bytes */
  #reserveFile(bytes) {
    const at = bytes < 2 ** 31 ? this.#c.ash_os_allocate_pages(Number(bytes)) : 0;
    if (at) return this.#heap().bytes(at, Number(bytes));
    throw new AnyshapeError(
      "out-of-memory",
      `cannot allocate the ${bytes - 1n} bytes that the file says it has; a model in WebAssembly has at most 2 GiB`,
    );
  }

  /**
   * See ash_host_link in native/imports.h.
   * @param {Thread} thread
   * @param {number} bytes
   * @param {number} size
   * @param {number} complaint
   * @param {number} room
   */
  #link(thread, bytes, size, complaint, room) {
    try {
      const module = new WebAssembly.Module(forMemory(this.#heap().bytes(bytes, size).slice(), this.#threads > 1));
      this.#code = { module, memoryBase: this.#pages(needsOf(module).memorySize) };
      const exports = thread.link(this.#code);
      exports.__wasm_apply_data_relocs();
      return this.#code.memoryBase + exports.ash_entry.value;
    } catch (error) {
      this.#heap().bytes(complaint).set(new TextEncoder().encode(messageOf(error)).subarray(0, room));
      return 0;
    }
  }

  #heap() {
    return new Heap(this.#memory);
  }

  /**
   * Zeros that last as long as the model.
   * @param {number} bytes
   */
  #pages(bytes) {
    const at = this.#c.ash_os_allocate_pages(bytes);
    if (!at) throw new AnyshapeError("out-of-memory", "cannot allocate a model");
    return at;
  }

  /** @param {string} text */
  #text(text) {
    const encoded = new TextEncoder().encode(text);
    const at = this.#pages(encoded.length + 1);
    this.#heap().bytes(at).set(encoded);
    return at;
  }

  /** @param {(model: number, index: number) => number} describe */
  #infos(describe) {
    const infos = [];
    for (let at; (at = describe(this.#model, infos.length)); ) infos.push(this.#heap().readInfo(at));
    return infos;
  }

  /** @param {number} addressOrNegatedStatus */
  #made(addressOrNegatedStatus) {
    if (addressOrNegatedStatus < 0) throw this.#refusal(-addressOrNegatedStatus);
    return addressOrNegatedStatus;
  }

  /** @param {number} status */
  #refusal(status) {
    return new AnyshapeError(ERROR_CODES[status - 1], this.#heap().readText(this.#c.ash_web_message()));
  }
}

/** @param {boolean} isShared */
async function compileRuntime(isShared) {
  const url = new URL("./anyshape.wasm", import.meta.url);
  try {
    const bytes = node ? node.fs.readFileSync(url) : await (await fetchOk(url)).arrayBuffer();
    return await WebAssembly.compile(forMemory(new Uint8Array(bytes), isShared));
  } catch (cause) {
    throw new AnyshapeError("bad-file", `cannot start the runtime '${url}': ${messageOf(cause)}`, { cause });
  }
}

/** @param {URL} url */
async function fetchOk(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  return response;
}

function startHelper() {
  return startWorker("helper.js", () => new Worker(new URL("./helper.js", import.meta.url), { type: "module" }));
}

/** @param {ReturnType<typeof startHelper>} worker */
function whenStarted(worker) {
  return new Promise((resolve, reject) => {
    worker.onMessage(resolve);
    worker.onFailure((reason) => reject(new AnyshapeError("bad-file", `cannot start a thread: ${reason}`)));
  });
}

/** Exports f(a, c) = a * a + c, by f32x4.relaxed_madd. */
const MADD_PROBE = Uint8Array.of(
  ...[0x00, 0x61, 0x73, 0x6d, 1, 0, 0, 0],
  ...[1, 7, 1, 0x60, 2, 0x7d, 0x7d, 1, 0x7d], // its type
  ...[3, 2, 1, 0, 7, 5, 1, 1, 0x66, 0, 0], // the function, and its export
  ...[10, 22, 1, 20, 0, 0x20, 0, 0xfd, 0x13, 0x20, 0, 0xfd, 0x13, 0x20, 1, 0xfd, 0x13], // splat a, a and c
  ...[0xfd, 0x85, 0x02, 0xfd, 0x1f, 0, 0x0b], // multiply and add, and take lane 0
);

/** An engine may round that instruction once or twice. The code that uses it counts on once. */
function hasFusedMadd() {
  if (!WebAssembly.validate(MADD_PROBE)) return false;
  const { f } = new WebAssembly.Instance(new WebAssembly.Module(MADD_PROBE)).exports;
  return /** @type {Function} */ (f)(1 + 2 ** -12, -1 - 2 ** -11) === 2 ** -24;
}
