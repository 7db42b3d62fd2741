/** The checks of inputs that the C runtime cannot make, because it sees only copies of them, by position. */

import { badInput, typeName } from "./errors.js";

/** @import { Arrays, DType, Tensor, TensorInfo, Value } from "./api.js" */
/** @import { Checked } from "./checked.js" */

/** In the order of ash_dtype. */
export const ARRAY_TYPES = {
  bool: Uint8Array,
  i8: Int8Array,
  i16: Int16Array,
  i32: Int32Array,
  i64: BigInt64Array,
  u8: Uint8Array,
  u16: Uint16Array,
  u32: Uint32Array,
  u64: BigUint64Array,
  f32: Float32Array,
  f64: Float64Array,
};

export const DTYPES = /** @type {DType[]} */ (Object.keys(ARRAY_TYPES));

/** @type {Map<string, DType>} */
const DTYPE_OF = new Map(DTYPES.map((dtype) => [ARRAY_TYPES[dtype].name, dtype])).set("Uint8ClampedArray", "u8");

const MOST_LIST_DEPTH = 4;

/**
 * @param {unknown} given
 * @param {readonly TensorInfo[]} infos
 * @returns {Checked[]}
 */
export function checkInputs(given, infos) {
  const values = Array.isArray(given) ? given : byPosition(given, infos);
  const inputs = Array.from(values, (value, at) => check(value, infos[at]?.name ?? `${at}`, infos[at]?.dtype, 0));
  refuseOverlaps(inputs, infos);
  return inputs;
}

/**
 * @param {unknown} given
 * @param {readonly TensorInfo[]} infos
 */
function byPosition(given, infos) {
  if (typeName(given) !== "Object") {
    throw badInput(`inputs: got ${typeName(given)}, expected an array of them, or an object with them by name`);
  }
  const byName = new Map(Object.entries(/** @type {object} */ (given)));
  const names = infos.map((info) => info.name);
  for (const name of byName.keys()) {
    if (!names.includes(name)) throw badInput(`there is no input '${name}': the model takes ${names.join(", ")}`);
  }
  return names.map((name) => byName.get(name));
}

/**
 * @param {any} value
 * @param {string} name
 * @param {DType | undefined} wanted
 * @param {number} depth
 * @returns {Checked}
 */
function check(value, name, wanted, depth) {
  if (value === undefined) throw badInput(`input '${name}' is missing`);
  if (Array.isArray(value) && depth < MOST_LIST_DEPTH) {
    return Array.from(value, (item, at) => check(item, `${name}[${at}]`, wanted, depth + 1));
  }
  const { data, dims } = value ?? {};
  if (data === undefined || !Array.isArray(dims)) {
    throw badInput(`input '${name}': got ${typeName(value)}, expected a tensor, which is { data, dims }`);
  }
  const dtype = DTYPE_OF.get(typeName(data));
  if (!dtype) {
    throw badInput(`input '${name}': got ${typeName(data)} as data, expected ${ARRAY_TYPES[wanted ?? "f32"].name}`);
  }
  if (!Array.from(dims).every((dim) => Number.isSafeInteger(dim) && dim >= 0)) {
    throw badInput(`input '${name}': got [${dims.join(", ")}] as dims, expected whole numbers from 0 up`);
  }
  const count = dims.includes(0) ? 0 : dims.reduce((product, dim) => product * dim, 1);
  if (data.length !== count) {
    throw badInput(`input '${name}': got ${data.length} elements, but its dims [${dims.join(", ")}] hold ${count}`);
  }
  return { data, dims: [...dims], dtype: dtype === "u8" && wanted === "bool" ? wanted : dtype };
}

/**
 * Eager would show a write through every view of that memory, and a copy does not.
 * @param {Checked[]} inputs
 * @param {readonly TensorInfo[]} infos
 */
function refuseOverlaps(inputs, infos) {
  for (const [at, { name, mutated }] of infos.entries()) {
    const written = inputs[at];
    if (!mutated || !written || Array.isArray(written)) continue;
    const sharing = infos.find((_, other) => other !== at && arraysIn(inputs[other]).some(overlapping(written.data)));
    if (sharing) {
      throw badInput(`input '${name}': the model writes to it, but it shares memory with input '${sharing.name}'`);
    }
  }
}

/** @param {ArrayBufferView} a */
function overlapping(a) {
  return (/** @type {ArrayBufferView} */ b) =>
    a.buffer === b.buffer &&
    Math.max(a.byteOffset, b.byteOffset) < Math.min(a.byteOffset + a.byteLength, b.byteOffset + b.byteLength);
}

/**
 * @param {Value | null | undefined | readonly (Value | null)[]} value
 * @returns {Tensor["data"][]}
 */
export function arraysIn(value) {
  if (!value) return [];
  return "data" in value ? [value.data] : value.flatMap(arraysIn);
}

/**
 * @param {Checked} value
 * @returns {Checked}
 */
export function copyOf(value) {
  if (Array.isArray(value)) return value.map(copyOf);
  return { ...value, data: elementsOf(value.dtype, bytesOf(value.data)) };
}

/** @param {ArrayBufferView} view */
export function bytesOf(view) {
  return new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
}

/**
 * A copy, in a buffer of its own.
 * @param {DType} dtype
 * @param {Uint8Array} bytes
 * @returns {Arrays[DType]}
 */
export function elementsOf(dtype, bytes) {
  return new ARRAY_TYPES[dtype](bytes.slice().buffer);
}
