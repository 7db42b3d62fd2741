import type { DType, Tensor } from "./api.js";

/** An input that has passed the checks of values.js. JSDoc cannot write a type that contains itself. */
export type Checked = (Tensor & { dtype: DType }) | Checked[];
