/** Reads a file from wherever it is, a chunk at a time. */

import { AnyshapeError, messageOf, typeName } from "./errors.js";
import { node } from "./host.js";

const CHUNK_BYTES = 4 << 20;

/**
 * @typedef {object} Source
 * @property {string} [path] What messages call it.
 * @property {AsyncIterable<Uint8Array> | Iterable<Uint8Array>} chunks
 * @property {boolean} ownsChunks Whether nobody else can see their buffers, which may then be moved to a worker.
 */

/**
 * @param {unknown} source
 * @param {AbortSignal} [signal]
 * @returns {Source}
 */
export function openSource(source, signal) {
  if (typeof source === "string" || source instanceof URL) {
    const path = String(source);
    const isFile = source instanceof URL ? source.protocol === "file:" : !/^https?:\/\//i.test(source);
    const chunks = node && isFile ? readFile(node.fs, source) : download(source, signal);
    return { path, chunks: naming(`'${path}'`, chunks), ownsChunks: true };
  }
  if (source instanceof Response) {
    const chunks = naming(source.url ? `'${source.url}'` : "the model", readBody(source, signal));
    return { path: source.url || undefined, chunks, ownsChunks: false };
  }
  if (ArrayBuffer.isView(source)) {
    return { chunks: cut(new Uint8Array(source.buffer, source.byteOffset, source.byteLength)), ownsChunks: false };
  }
  if (typeName(source) === "ArrayBuffer") return openSource(new Uint8Array(/** @type {ArrayBuffer} */ (source)));
  throw new AnyshapeError("bad-file", `source: got ${typeName(source)}, expected a URL, a path, a Response or bytes`);
}

/**
 * @param {string} label
 * @param {AsyncIterable<Uint8Array>} chunks
 */
async function* naming(label, chunks) {
  try {
    yield* chunks;
  } catch (cause) {
    throw new AnyshapeError("bad-file", `cannot read ${label}: ${messageOf(cause)}`, { cause });
  }
}

/**
 * @param {typeof import("node:fs")} fs
 * @param {string | URL} path
 * @returns {AsyncIterable<Uint8Array>}
 */
async function* readFile(fs, path) {
  yield* fs.createReadStream(path, { highWaterMark: CHUNK_BYTES });
}

/**
 * @param {string | URL} url
 * @param {AbortSignal} [signal]
 */
async function* download(url, signal) {
  yield* readBody(await fetch(url, { signal }), signal);
}

/**
 * @param {Response} response
 * @param {AbortSignal} [signal]
 */
async function* readBody(response, signal) {
  const reader = response.body?.getReader();
  const stop = () => reader?.cancel().catch(() => {});
  signal?.addEventListener("abort", stop);
  try {
    if (!response.ok) throw new Error(`the server answered ${response.status} ${response.statusText}`.trim());
    for (let chunk; (chunk = (await reader?.read())?.value); ) yield chunk;
  } finally {
    signal?.removeEventListener("abort", stop);
    stop();
  }
}

/** @param {Uint8Array} bytes */
function* cut(bytes) {
  for (let start = 0; start < bytes.length; start += CHUNK_BYTES) yield bytes.subarray(start, start + CHUNK_BYTES);
}
