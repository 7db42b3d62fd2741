/** Makes the instances of one thread: the C runtime, and a model's code over the same memory, table and stack. */

import { canSleep } from "./host.js";

/** The places in `Shared.flags`. */
export const CANCELLED = 0;
export const CRASHED = 1;

const RUNTIME_TABLE_SIZE = 128;

/**
 * What all the threads of a model have in common.
 * @typedef {object} Shared
 * @property {WebAssembly.Module} runtime
 * @property {WebAssembly.Memory} memory
 * @property {Int32Array} flags
 */

/**
 * A model's code, and where its data lies.
 * @typedef {{ module: WebAssembly.Module, memoryBase: number }} Code
 */

/**
 * What only the thread that loads the model is asked. See native/imports.h.
 * @typedef {object} Loader
 * @property {() => number} cores
 * @property {() => boolean} has_fused_madd
 * @property {(bytes: number, size: number, complaint: number, room: number) => boolean} link
 * @property {(name: number) => number} symbol
 */

export class Thread {
  #memory;
  #table = new WebAssembly.Table({ element: "anyfunc", initial: RUNTIME_TABLE_SIZE });

  /**
   * @param {Shared} shared
   * @param {number} id
   * @param {Loader} [loader]
   */
  constructor({ runtime, memory, flags }, id, loader) {
    this.#memory = memory;
    const host = {
      cores: loader?.cores ?? unreachable,
      has_fused_madd: loader?.has_fused_madd ?? unreachable,
      link: loader?.link ?? unreachable,
      symbol: loader?.symbol ?? unreachable,
      thread_id: () => id,
      milliseconds: () => performance.now(),
      is_cancelled: () => Atomics.load(flags, CANCELLED),
      sleep_while(/** @type {number} */ word, /** @type {number} */ value, /** @type {number} */ milliseconds) {
        // The task of a helper that has crashed would be waited for without end.
        if (Atomics.load(flags, CRASHED)) throw new WebAssembly.RuntimeError("a helper thread has trapped");
        if (canSleep) Atomics.wait(new Int32Array(memory.buffer, word, 1), 0, value, milliseconds);
      },
    };
    const env = { memory, __indirect_function_table: this.#table };
    /** The runtime's exports. An int64_t is a bigint, and every other argument is a number. */
    this.c = /** @type {Record<string, (...values: (number | bigint)[]) => number> & Stack} */ (
      new WebAssembly.Instance(runtime, { env, host }).exports
    );
  }

  /**
   * Gives the same function numbers on every thread. The first instance copies the code's data to memory.
   * @param {Code} code
   */
  link({ module, memoryBase }) {
    const env = {
      memory: this.#memory,
      __indirect_function_table: this.#table,
      __stack_pointer: this.c.__stack_pointer,
      __memory_base: memoryBase,
      __table_base: this.#table.grow(needsOf(module).tableSize),
    };
    return /** @type {CodeExports} */ (new WebAssembly.Instance(module, { env }).exports);
  }
}

/**
 * @typedef {{ __stack_pointer: WebAssembly.Global }} Stack
 * @typedef {WebAssembly.Exports & { __wasm_apply_data_relocs(): void }} CodeExports
 */

/** @returns {never} */
function unreachable() {
  throw new WebAssembly.RuntimeError("only the thread that loads a model may ask this");
}

/**
 * The first subsection of "dylink.0" has these, as LEB128 numbers.
 * @param {WebAssembly.Module} module
 */
export function needsOf(module) {
  const [section] = WebAssembly.Module.customSections(module, "dylink.0");
  if (!section) throw new WebAssembly.LinkError("it is not a side module");
  const numbers = [];
  let number = 0;
  let scale = 1;
  for (const byte of new Uint8Array(section)) {
    number += (byte & 0x7f) * scale;
    scale *= 0x80;
    if (byte & 0x80) continue;
    numbers.push(number);
    [number, scale] = [0, 1];
  }
  const [_kind, _length, memorySize, _alignment, tableSize] = numbers;
  return { memorySize, tableSize };
}

const MEMORY_IMPORT = new TextEncoder().encode("\x03env\x06memory\x02");
const SHARED_FLAG = 0x02;

/**
 * A module's import of memory says whether that is shared. Nothing else depends on it, so one build serves both kinds.
 * @param {Uint8Array<ArrayBuffer>} bytes A module that imports shared memory. It is changed in place.
 * @param {boolean} isShared
 */
export function forMemory(bytes, isShared) {
  const start = bytes.findIndex((_, at) => MEMORY_IMPORT.every((byte, offset) => bytes[at + offset] === byte));
  if (start >= 0 && !isShared) bytes[start + MEMORY_IMPORT.length] &= ~SHARED_FLAG;
  return bytes;
}
