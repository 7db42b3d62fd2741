/** @import * as api from "./api.js" */

export class AnyshapeError extends Error {
  /**
   * @param {api.AnyshapeError["code"]} code
   * @param {string} message
   * @param {ErrorOptions} [options]
   */
  constructor(code, message, options) {
    super(message, options);
    this.name = "AnyshapeError";
    this.code = code;
  }
}

/** @param {string} message */
export function badInput(message) {
  return new AnyshapeError("bad-input", message);
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * What messages call the type of a value, such as "Float32Array". It holds for values of other realms too.
 * @param {unknown} value
 */
export function typeName(value) {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}

/**
 * Any other error is a trap, or as bad: the C runtime was left in the middle of something.
 * @param {unknown} error
 */
export function asRefusal(error) {
  if (error instanceof AnyshapeError) return error;
  return new AnyshapeError("closed", `the model has crashed: ${messageOf(error)}`, { cause: error });
}
