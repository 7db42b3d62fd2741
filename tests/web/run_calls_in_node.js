// node run_calls_in_node.js MODEL CALLS OPTIONS

import { readFileSync } from "node:fs";

import * as anyshape from "../../runtime/js/src/index.js";
import { runCalls } from "./run_calls.js";

const [model, calls, options] = process.argv.slice(2);
const report = await runCalls(anyshape, model, new Uint8Array(readFileSync(calls)).buffer, JSON.parse(options));
process.stdout.write(new Uint8Array(await report.arrayBuffer()));
