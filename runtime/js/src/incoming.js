/** Puts a file into the runtime's memory as it arrives. Only the C runtime judges it, once it has ended. */

const MAGIC = [0x89, 0x41, 0x53, 0x48, 0x0d, 0x0a, 0x1a, 0x0a];
const FILE_SIZE_OFFSET = 16;
const HEADER_BYTES = 64;

export class IncomingFile {
  #header = new Uint8Array(HEADER_BYTES);
  #reserve;
  /** @type {Uint8Array | undefined} */
  #room;
  /** The bytes that have been kept. */
  size = 0;
  /** What the header says that `size` will be, or 0 while there is none. */
  expected = 0;

  /** @param {(bytes: bigint) => Uint8Array} reserve Nothing else may grow the memory until the file has ended. */
  constructor(reserve) {
    this.#reserve = reserve;
  }

  /** Whether it is already certain to be refused, so that the rest need not be read. */
  get isTooLong() {
    return this.size === this.#room?.length;
  }

  /** @param {Uint8Array} chunk */
  append(chunk) {
    if (!this.#room) {
      chunk = chunk.subarray(this.#keep(this.#header, chunk));
      if (this.size === HEADER_BYTES) this.#makeRoom();
    }
    if (this.#room) this.#keep(this.#room, chunk);
  }

  /** Where it starts in memory. */
  end() {
    return (this.#room ?? this.#makeRoom()).byteOffset;
  }

  /**
   * @param {Uint8Array} room
   * @param {Uint8Array} chunk
   */
  #keep(room, chunk) {
    const fitting = chunk.subarray(0, room.length - this.size);
    room.set(fitting, this.size);
    this.size += fitting.length;
    return fitting.length;
  }

  /** One byte more than is expected, so that the runtime notices a file that goes on. */
  #makeRoom() {
    const hasHeader = this.size === HEADER_BYTES && MAGIC.every((byte, at) => this.#header[at] === byte);
    const expected = hasHeader ? new DataView(this.#header.buffer).getBigUint64(FILE_SIZE_OFFSET, true) : 0n;
    this.#room = this.#reserve((expected > HEADER_BYTES ? expected : BigInt(HEADER_BYTES)) + 1n);
    this.#room.set(this.#header);
    this.expected = Number(expected);
    return this.#room;
  }
}
