/** One model, in a memory and an instance of the C runtime of its own, on the thread that makes its calls. */

import { AnyshapeError, messageOf } from "./errors.js";
import { hasFusedMadd } from "./fused.js";
import { Heap, footprint } from "./heap.js";
import { Helpers } from "./pool.js";
import { countCores, node } from "./host.js";
import { IncomingFile } from "./incoming.js";
import { Thread, forMemory, needsOf } from "./linking.js";

/** @import { TensorInfo } from "./api.js" */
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
  #ready;
  #helpers;
  #file = new IncomingFile((bytes) => this.#reserveFile(bytes));
  // The first two are set once `#ready` is, and the code once the model is loaded.
  #shared = /** @type {Shared} */ ({});
  #c = /** @type {Thread["c"]} */ ({});
  #code = /** @type {Code} */ ({});
  /** @type {WebAssembly.Exports} */ #exports = {};
  #model = 0;
  /** @type {TensorInfo[]} */ #inputs = [];
  /** @type {TensorInfo[]} */ #outputs = [];

  /**
   * The runtime and the helpers start side by side, while the file arrives.
   * @param {Settings} settings
   */
  constructor({ threads, flags }) {
    this.#threads = threads;
    this.#ready = this.#startRuntime(flags);
    this.#ready.catch(() => {}); // `append` and `load` report it
    this.#helpers = new Helpers(threads - 1);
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
    await this.#helpers.link(this.#shared, this.#code, () => this.#made(c.ash_web_add_helper()));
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
        written: this.#inputs.map((info, at) => (info.mutated ? heap.readValue(block, at) : null)),
      };
    } finally {
      c.ash_block_release(block);
    }
  }

  close() {
    this.#helpers.end();
  }

  /** @param {Int32Array} flags */
  async #startRuntime(flags) {
    const isShared = this.#threads > 1;
    this.#shared = { memory: createMemory(isShared), runtime: await compileRuntime(isShared), flags };
    /** @type {Thread} */
    const thread = new Thread(this.#shared, 0, {
      cores: countCores,
      has_fused_madd: hasFusedMadd,
      link: (...values) => this.#link(thread, ...values),
      symbol: (name) => this.#symbol(this.#heap().readText(name)),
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
      this.#exports = exports;
      return true;
    } catch (error) {
      this.#heap().bytes(complaint).set(new TextEncoder().encode(messageOf(error)).subarray(0, room));
      return false;
    }
  }

  /** @param {string} name */
  #symbol(name) {
    const offset = this.#exports[name];
    return offset instanceof WebAssembly.Global ? this.#code.memoryBase + offset.value : 0;
  }

  #heap() {
    return new Heap(this.#shared.memory);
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

/** @param {boolean} shared */
function createMemory(shared) {
  try {
    return new WebAssembly.Memory({ ...MEMORY, shared });
  } catch (cause) {
    throw new AnyshapeError("out-of-memory", `cannot allocate a model: ${messageOf(cause)}`, { cause });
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
