/** Runs the .ash files that anyshape compiles with `target="wasm"`, in browsers and in Node. */

/** The array that holds each element type. In a `bool` input, any byte but 0 is true. */
export interface Arrays {
  bool: Uint8Array;
  i8: Int8Array;
  i16: Int16Array;
  i32: Int32Array;
  i64: BigInt64Array;
  u8: Uint8Array;
  u16: Uint16Array;
  u32: Uint32Array;
  u64: BigUint64Array;
  f32: Float32Array;
  f64: Float64Array;
}

export type DType = keyof Arrays;

/** Dense and row-major. A Python number has no dims, and a complex tensor has a last one of 2. */
export interface Tensor {
  readonly data: Arrays[DType] | Uint8ClampedArray;
  readonly dims: readonly number[];
}

/** A tensor, or a list of run-time length. */
export type Value = Tensor | readonly Value[];

/** An input or a result. In a list, `dtype` and `dims` describe an item. */
export interface TensorInfo {
  readonly name: string;
  readonly dtype: DType;
  /** Each is a fixed extent, or the signature's text: `"s"`, `"s // 2"`, or `"?"` for a dim of each item's own. */
  readonly dims: readonly (number | string)[];
  /** 0 for a tensor, 1 for a list, 2 for a list of lists. */
  readonly listDepth: number;
  /** Whether calls write to this input. */
  readonly mutated: boolean;
}

/** Has a state, a random stream and working memory of its own. Calls are made in the order that they are asked for. */
export interface Session {
  /**
   * Takes the inputs in the order of `Model.inputs`, or by name, and gives the results in the order of `Model.outputs`.
   * A result that this call does not have is null. A call that fails or is cancelled leaves the state as it was.
   *
   * `Results` only tells the type checker what to expect, as in `run<[Tensor[], Tensor]>(...)`.
   */
  run<Results extends readonly (Value | null)[] = Tensor[]>(
    inputs: readonly Value[] | Readonly<Record<string, Value>>,
    options?: { signal?: AbortSignal },
  ): Promise<Results>;
  /** Puts the state back to how it started. With a `seed`, the random stream starts over too. */
  reset(): Promise<void>;
  /** Frees its memory. Later calls are refused. */
  close(): void;
}

/** A loaded file, which is also its first session. */
export interface Model extends Session {
  /** As in `(ids: i64[b, s], mask: i64[b, s]) -> f32[b, 384]`. */
  readonly signature: string;
  readonly inputs: readonly TensorInfo[];
  readonly outputs: readonly TensorInfo[];
  /** Identifies the code and the weights. */
  readonly contentHash: string;
  /** The code that was chosen for this engine. */
  readonly target: string;
  /** What calls really use. It is 1 on a page that is not cross-origin isolated. */
  readonly threads: number;
  /** Another session, with the same options. */
  session(): Promise<Session>;
  /** Ends its workers and all its sessions, and rejects the calls that have not ended. */
  close(): void;
}

export interface LoadOptions {
  /** Threads for a call. By default one for each core, up to 8. */
  threads?: number;
  /** Whether calls run in a worker, so that they do not block the caller. By default they do, unless it is in one. */
  worker?: boolean;
  /** Refuses a call that needs more bytes of working memory. */
  memoryLimit?: number;
  /** Makes the model's random draws repeatable. */
  seed?: number | bigint;
  /** Called as the file arrives. Both count the file's own bytes, also if the server compresses it. */
  onProgress?: (progress: { loaded: number; total: number }) => void;
  /** Stops the loading. */
  signal?: AbortSignal;
}

/** In Node, a string is a path unless it starts with `http://` or `https://`. */
export function load(
  source: string | URL | Response | ArrayBuffer | ArrayBufferView,
  options?: LoadOptions,
): Promise<Model>;

export class AnyshapeError extends Error {
  /**
   * - `bad-input`: the arguments or options are refused, and the model stays usable.
   * - `bad-file`: unreadable, damaged, from a newer format, or unable to run here.
   * - `out-of-memory`: over the limit, or refused by the engine. The model stays usable.
   * - `closed`: the model or the session is closed, or its code has crashed.
   */
  readonly code: "bad-input" | "bad-file" | "out-of-memory" | "closed";
  constructor(code: AnyshapeError["code"], message: string, options?: { cause?: unknown });
}
