/** Reads and writes the structs of anyshape.h in the runtime's memory. native/binding.c asserts their layouts. */

import { ARRAY_TYPES, DTYPES, bytesOf, elementsOf } from "./values.js";

/** @import { TensorInfo, Value } from "./api.js" */
/** @import { Checked } from "./checked.js" */

const TENSOR = { data: 0, dtype: 4, rank: 8, dims: 16, bytes: 112 };
const INFO = { name: 0, dtype: 4, rank: 8, mutated: 12, dims: 24, dimTexts: 120, listDepth: 168 };
const LIST = 64;
const RANK_LIMIT = 12;
const ALIGNMENT = 64;

/** @param {number} bytes */
const aligned = (bytes) => Math.ceil(bytes / ALIGNMENT) * ALIGNMENT;

/**
 * The bytes that `Heap.writeList` takes.
 * @param {Checked} value
 * @returns {number}
 */
export function footprint(value) {
  if (!Array.isArray(value)) return aligned(value.data.byteLength);
  return value.reduce((bytes, item) => bytes + footprint(item), aligned(value.length * TENSOR.bytes));
}

/** A view of the memory as it is now. A call of the runtime may grow the memory, which then needs a new view. */
export class Heap {
  #view;

  /** @param {WebAssembly.Memory} memory */
  constructor(memory) {
    this.#view = new DataView(memory.buffer);
  }

  /**
   * @param {number} at
   * @param {number} [length]
   */
  bytes(at, length) {
    return new Uint8Array(this.#view.buffer, at, length);
  }

  /** @param {number} at */
  readText(at) {
    const rest = this.bytes(at);
    return new TextDecoder().decode(rest.slice(0, rest.indexOf(0)));
  }

  /**
   * @param {number} at
   * @returns {TensorInfo}
   */
  readInfo(at) {
    const dims = this.#dims(at + INFO.dims, this.#int(at + INFO.rank));
    return {
      name: this.readText(this.#int(at + INFO.name)),
      dtype: DTYPES[this.#int(at + INFO.dtype)],
      dims: dims.map((dim, axis) => (dim < 0 ? this.readText(this.#int(at + INFO.dimTexts + 4 * axis)) : dim)),
      listDepth: this.#int(at + INFO.listDepth),
      mutated: this.#int(at + INFO.mutated) !== 0,
    };
  }

  /**
   * A copy of a tensor or a list. With `index`, of that one in an array of them.
   * @param {number} first
   * @returns {Value}
   */
  readValue(first, index = 0) {
    const at = first + index * TENSOR.bytes;
    const data = this.#int(at + TENSOR.data);
    const code = this.#int(at + TENSOR.dtype);
    const dims = this.#dims(at + TENSOR.dims, this.#int(at + TENSOR.rank));
    if (code === LIST) return Array.from({ length: dims[0] }, (_, item) => this.readValue(data, item));
    const dtype = DTYPES[code];
    const length = dims.reduce((product, dim) => product * dim, ARRAY_TYPES[dtype].BYTES_PER_ELEMENT);
    return { data: elementsOf(dtype, this.bytes(data, length)), dims };
  }

  /**
   * Writes an array of ash_tensor, and after it what each points to.
   * @param {number} first
   * @param {Checked[]} values
   */
  writeList(first, values) {
    let data = first + aligned(values.length * TENSOR.bytes);
    for (const [index, value] of values.entries()) {
      const at = first + index * TENSOR.bytes;
      if (Array.isArray(value)) {
        this.#writeTensor(at, data, LIST, [value.length]);
        this.writeList(data, value);
      } else {
        this.#writeTensor(at, data, DTYPES.indexOf(value.dtype), value.dims);
        if (value.data.length) this.bytes(data).set(bytesOf(value.data));
      }
      data += footprint(value);
    }
  }

  /**
   * The runtime refuses a rank above the limit before it reads any dim.
   * @param {number} at
   * @param {number} data
   * @param {number} dtype
   * @param {readonly number[]} dims
   */
  #writeTensor(at, data, dtype, dims) {
    this.#view.setInt32(at + TENSOR.data, data, true);
    this.#view.setInt32(at + TENSOR.dtype, dtype, true);
    this.#view.setInt32(at + TENSOR.rank, dims.length, true);
    for (const [axis, dim] of dims.slice(0, RANK_LIMIT).entries()) {
      this.#view.setBigInt64(at + TENSOR.dims + 8 * axis, BigInt(dim), true);
    }
  }

  /** @param {number} at */
  #int(at) {
    return this.#view.getInt32(at, true);
  }

  /**
   * @param {number} at
   * @param {number} rank
   */
  #dims(at, rank) {
    return Array.from({ length: rank }, (_, axis) => Number(this.#view.getBigInt64(at + 8 * axis, true)));
  }
}
