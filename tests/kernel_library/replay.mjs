// Links the probe. Then it reads a call and an image of memory, makes the call, and writes the image back, over and over.
import { readFileSync, readSync, writeFileSync } from "node:fs";
import { setFlagsFromString } from "node:v8";

const PAGE_BYTES = 1 << 16;
const [path, imageAddress] = [process.argv[2], Number(process.argv[3])];

if (parseInt(process.versions.node) < 21) setFlagsFromString("--experimental-wasm-relaxed-simd");
const memory = new WebAssembly.Memory({ initial: imageAddress / PAGE_BYTES, maximum: 1 << 15, shared: true });
const env = {
  memory,
  __memory_base: PAGE_BYTES,
  __stack_pointer: new WebAssembly.Global({ value: "i32", mutable: true }, imageAddress),
  __indirect_function_table: new WebAssembly.Table({ element: "anyfunc", initial: 1 << 12 }),
  __table_base: 1,
};
const { exports } = new WebAssembly.Instance(new WebAssembly.Module(readFileSync(path)), { env });
exports.__wasm_apply_data_relocs();

function fill(bytes) {
  for (let done = 0, count; done < bytes.length; done += count) {
    count = readSync(0, bytes, done, bytes.length - done);
    if (count === 0) process.exit();
  }
  return bytes;
}

const readLength = () => fill(Buffer.alloc(4)).readUInt32LE();

for (;;) {
  const [name, values] = JSON.parse(fill(Buffer.alloc(readLength())));
  const length = readLength();
  memory.grow(Math.max(0, Math.ceil((imageAddress + length - memory.buffer.byteLength) / PAGE_BYTES)));
  const image = fill(new Uint8Array(memory.buffer, imageAddress, length));
  exports[name](...values.map((value) => (typeof value === "string" ? BigInt(value) : value)));
  writeFileSync(1, image);
}
