/** Builds src/anyshape.wasm from the C runtime. PYTHON names an interpreter that has the `ziglang` package. */

import { spawnSync } from "node:child_process";
import { existsSync, readdirSync, renameSync } from "node:fs";
import { join } from "node:path";

const HERE = import.meta.dirname;
const RUNTIME = join(HERE, "../../src/anyshape/_runtime/native");
const OUTPUT = join(HERE, "src/anyshape.wasm");
const PROJECT_PYTHON = join(HERE, "../../.venv/bin/python");

const STACK_BYTES = 2 << 20;
const MEMORY_BYTES = 2 ** 31;

/** native/ has a form of its own of these. */
const REPLACED = /^(os_.*|cpu|elf_reader|library)\.c$/;
/** What JavaScript calls, besides the functions of native/binding.c. */
const EXPORTS = [
  ...["ash_signature", "ash_content_hash", "ash_target", "ash_describe_input", "ash_describe_result"],
  ...["ash_session_free", "ash_reset", "ash_set_memory_limit", "ash_result"],
  ...["ash_block_take", "ash_block_release", "ash_os_allocate_pages", "ash_os_serve", "__stack_pointer"],
];

/** @param {string} folder */
function sourcesIn(folder) {
  return readdirSync(folder).filter((name) => name.endsWith(".c"));
}

const sources = [
  ...sourcesIn(RUNTIME).flatMap((name) => (REPLACED.test(name) ? [] : [join(RUNTIME, name)])),
  ...sourcesIn(join(HERE, "native")).map((name) => join(HERE, "native", name)),
];
const linking = [
  ...["--import-memory", "--shared-memory", `--max-memory=${MEMORY_BYTES}`, "--import-table"],
  ...[`-z,stack-size=${STACK_BYTES}`, ...EXPORTS.map((name) => `--export=${name}`)],
];
const partial = `${OUTPUT}.${process.pid}.wasm`;
const { status, error } = spawnSync(
  process.env.PYTHON ?? (existsSync(PROJECT_PYTHON) ? PROJECT_PYTHON : "python3"),
  [
    ...["-m", "ziglang", "cc", "-target", "wasm32-wasi", "-mcpu=generic+atomics+bulk_memory+simd128"],
    ...["-mexec-model=reactor", "-std=gnu11", "-Os", "-s", "-Wall", "-Werror=shorten-64-to-32", "-D_GNU_SOURCE"],
    ...[`-DASH_STACK_BYTES=${STACK_BYTES}`, `-DASH_MEMORY_BYTES=${MEMORY_BYTES}`, `-I${RUNTIME}`],
    ...[...sources, `-Wl,${linking.join(",")}`, "-o", partial],
  ],
  { stdio: "inherit" },
);
if (error) throw error;
if (status !== 0) process.exit(1);
renameSync(partial, OUTPUT);
