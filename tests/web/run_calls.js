// What ../runtime/drivers/run_calls.c does, through the package. It runs in Node and in a page.

const ARRAYS = {
  ...{ bool: Uint8Array, i8: Int8Array, i16: Int16Array, i32: Int32Array, i64: BigInt64Array, u8: Uint8Array },
  ...{ u16: Uint16Array, u32: Uint32Array, u64: BigUint64Array, f32: Float32Array, f64: Float64Array },
};
const DTYPES = Object.keys(ARRAYS);
const LIST = 64;
const HEADER_BYTES = 112;

function* readCalls(buffer) {
  const view = new DataView(buffer);
  let at = 0;
  const skip = (bytes) => (at += bytes) - bytes;

  function readValue() {
    const header = skip(HEADER_BYTES);
    const [dtype, rank] = [view.getInt32(header + 8, true), view.getInt32(header + 12, true)];
    const dims = Array.from({ length: rank }, (_, axis) => Number(view.getBigInt64(header + 16 + 8 * axis, true)));
    if (dtype === LIST) return Array.from({ length: dims[0] }, readValue);
    const Elements = ARRAYS[DTYPES[dtype]];
    const bytes = dims.reduce((product, dim) => product * dim, Elements.BYTES_PER_ELEMENT);
    return { data: new Elements(buffer.slice(skip(bytes), at)), dims };
  }

  while (at < buffer.byteLength) yield Array.from({ length: view.getInt32(skip(4), true) }, readValue);
}

function written(value, dtype) {
  const isList = Array.isArray(value);
  const dims = isList ? [value.length] : (value?.dims ?? []);
  const header = new ArrayBuffer(HEADER_BYTES);
  new Int32Array(header, 8).set([isList ? LIST : DTYPES.indexOf(dtype), value ? dims.length : -1]);
  new BigInt64Array(header, 16).set(dims.map(BigInt));
  if (isList) return [header, ...value.flatMap((item) => written(item, dtype))];
  if (value && !(value.data instanceof ARRAYS[dtype])) throw new Error(`${value.data.constructor.name} for ${dtype}`);
  return value ? [header, value.data] : [header];
}

export async function runCalls({ load, AnyshapeError }, source, calls, options) {
  const model = await load(source, { seed: 0, ...options });
  if (model.threads !== options.threads) throw new Error(`it has ${model.threads} threads`);
  const parts = [`${model.target}\0`];
  for (const inputs of readCalls(calls)) {
    try {
      const values = [...(await model.run(inputs)), ...inputs];
      const infos = [...model.outputs, ...model.inputs];
      parts.push("\0", ...values.flatMap((value, at) => written(value, infos[at].dtype)));
    } catch (error) {
      if (!(error instanceof AnyshapeError) || error.code === "closed") throw error;
      parts.push(`${error.message}\0`);
    }
  }
  model.close();
  return new Blob(parts);
}
