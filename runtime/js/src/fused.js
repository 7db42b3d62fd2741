/** Finds out whether this engine runs the target "wasm-relaxed". */

/** Exports f(a, c) = a * a + c, by f32x4.relaxed_madd. */
const MADD_PROBE = Uint8Array.of(
  ...[0x00, 0x61, 0x73, 0x6d, 1, 0, 0, 0],
  ...[1, 7, 1, 0x60, 2, 0x7d, 0x7d, 1, 0x7d], // its type
  ...[3, 2, 1, 0, 7, 5, 1, 1, 0x66, 0, 0], // the function, and its export
  ...[10, 22, 1, 20, 0, 0x20, 0, 0xfd, 0x13, 0x20, 0, 0xfd, 0x13, 0x20, 1, 0xfd, 0x13], // splat a, a and c
  ...[0xfd, 0x85, 0x02, 0xfd, 0x1f, 0, 0x0b], // multiply and add, and take lane 0
);

/** An engine may round that instruction once or twice. The code that uses it counts on once. */
export function hasFusedMadd() {
  if (!WebAssembly.validate(MADD_PROBE)) return false;
  const { f } = new WebAssembly.Instance(new WebAssembly.Module(MADD_PROBE)).exports;
  return /** @type {Function} */ (f)(1 + 2 ** -12, -1 - 2 ** -11) === 2 ** -24;
}
