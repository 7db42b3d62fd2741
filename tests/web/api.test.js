// The package's API. test_web_node.py runs this, with the files of models.py in the folder MODELS.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { describe, test } from "node:test";
import { pathToFileURL } from "node:url";
import { gzipSync } from "node:zlib";

import { AnyshapeError, load } from "../../runtime/js/src/index.js";

const HERE = { worker: false, threads: 1 };

const pathOf = (name) => `${process.env.MODELS}/${name}.ash`;
const bytesOf = (name) => new Uint8Array(readFileSync(pathOf(name)));
const f32 = (...values) => ({ data: Float32Array.from(values), dims: [values.length] });
const i64 = (...values) => ({ data: BigInt64Array.from(values, BigInt), dims: [values.length] });
const count = (value) => ({ ...i64(value), dims: [] });
const first = async (results) => [...(await results)[0].data];

async function refused(promise, code, message) {
  await assert.rejects(promise, (error) => {
    assert.ok(error instanceof AnyshapeError, error);
    (message instanceof RegExp ? assert.match : assert.equal)(error.message, message);
    assert.equal(error.code, code);
    return true;
  });
}

async function open(t, source, options = HERE) {
  const model = await load(typeof source === "string" && !source.includes("/") ? pathOf(source) : source, options);
  t.after(() => model.close());
  return model;
}

for (const options of [HERE, { worker: true, threads: 2 }]) {
  describe(JSON.stringify(options), () => {
    test("state grows, survives a refusal, and is each session's own", async (t) => {
      const model = await open(t, "history", options);
      const other = await model.session();
      assert.deepEqual(await model.run([i64(1, 2)]), [f32(6, 8)]);
      await refused(model.run([i64(2 ** 32 + 1)]), "bad-input", /index 4294967297 is out of/);
      assert.deepEqual(await first(other.run({ ids: i64(9) })), [18, 19]);
      assert.deepEqual(await first(model.run([i64(0)])), [6, 9]);
      await model.reset();
      assert.deepEqual(await first(model.run([i64(0)])), [0, 1]);
      other.close();
      await refused(other.run([i64(0)]), "closed", "the session is closed");
      const last = await model.session();
      model.close();
      for (const call of [() => model.run([i64(0)]), () => last.reset(), () => model.session()]) {
        await refused(call(), "closed", "the model is closed");
      }
    });

    test("calls are made in order, on the inputs as they were when asked", async (t) => {
      const model = await open(t, "history", options);
      const ids = i64(0);
      const calls = [1n, 2n, 3n].map((id) => (ids.data.fill(id), first(model.run([ids]))));
      assert.deepEqual((await Promise.all(calls)).flat(), [2, 3, 6, 8, 12, 15]);
    });

    test("an input that the model writes to is written back, and shares no memory", async (t) => {
      const model = await open(t, "accumulate", options);
      const all = Float32Array.of(9, 1, 2, 10, 20);
      const part = (start) => ({ data: all.subarray(start, start + 2), dims: [2] });
      assert.deepEqual(await first(model.run([part(1), part(3)])), [33]);
      assert.deepEqual([...all], [9, 11, 22, 10, 20]);
      const message = "input 'total': the model writes to it, but it shares memory with input 'x'";
      await refused(model.run([part(1), part(2)]), "bad-input", message);
    });

    test("lists of lists, and bools from any byte", async (t) => {
      const model = await open(t, "pages", options);
      const flags = { data: Buffer.from([255, 0, 1]), dims: [3] };
      const [pages, total] = await model.run([[[f32(1, 2), f32()], [], [f32(3)]], flags]);
      assert.deepEqual(pages, [[f32(2, 4), f32()], [], [f32(6)]]);
      assert.deepEqual(total, { data: Float32Array.of(2), dims: [] });
      assert.deepEqual([...flags.data], [255, 0, 1]);
      await refused(model.run([[[f32(), i64()]], flags]), "bad-input", "input 'pages[0][1]': got i64, expected f32");
      assert.deepEqual(model.inputs[0], { name: "pages[*][*]", dtype: "f32", dims: ["?"], listDepth: 2, mutated: false });
    });

    test("sizes beyond 32 bits are refused", async (t) => {
      const model = await open(t, "expand", options);
      for (const floats of [2 ** 29, 2 ** 30, 2 ** 30 + 16, 2 ** 32 + 16]) {
        await refused(model.run([i64(floats, 1)]), "out-of-memory", /^cannot allocate \d{10,} bytes of working memory$/);
        const message = `result 'output0': cannot allocate ${4 * floats} bytes`;
        await refused(model.run([i64(1, floats)]), "out-of-memory", message);
      }
      assert.deepEqual(await first(model.run([i64(1, 2)])), [0, 0]);
    });

    test("code that traps closes its model", async (t) => {
      const model = await open(t, "trapping", options);
      for (const _ of [1, 2]) await refused(model.run([f32(1)]), "closed", /^the model has crashed: /);
    });
  });
}

test("a model describes itself", async (t) => {
  const { signature, target, threads, contentHash, inputs, outputs } = await open(t, "history");
  assert.deepEqual([signature, target, threads], ["(ids: i64[s]) -> f32[2]", "wasm-simd", 1]);
  assert.equal(contentHash, Buffer.from(bytesOf("history").subarray(32, 64)).toString("hex"));
  assert.deepEqual(inputs, [{ name: "ids", dtype: "i64", dims: ["s"], listDepth: 0, mutated: false }]);
  assert.deepEqual(outputs, [{ name: "output0", dtype: "f32", dims: [2], listDepth: 0, mutated: false }]);
});

test("bad inputs are named", async (t) => {
  const model = await open(t, "accumulate");
  const total = f32(1, 2);
  for (const [inputs, message] of [
    [[total, f32(1)], "input 'x', dim 0: got 1, but 'n' is 2 (from input 'total', dim 0)"],
    [[total, i64(1, 2)], "input 'x': got i64, expected f32"],
    [[total, { ...f32(1), dims: Array(20).fill(1) }], "input 'x': got rank 20, expected rank 1"],
    [[total, [f32(1)]], "input 'x': got a list, expected a tensor"],
    [[total], "input 'x' is missing: got 1 inputs, expected 2"],
    [[total, f32(1, 2), f32()], "got 3 inputs, expected 2"],
    [{ total }, "input 'x' is missing"],
    [{ total, y: total }, "there is no input 'y': the model takes total, x"],
    [undefined, "inputs: got Undefined, expected an array of them, or an object with them by name"],
    [[total, total.data], "input 'x': got Float32Array, expected a tensor, which is { data, dims }"],
    [[total, { data: [1, 2], dims: [2] }], "input 'x': got Array as data, expected Float32Array"],
    [[total, { ...f32(1), dims: [2] }], "input 'x': got 1 elements, but its dims [2] hold 2"],
    [[total, { ...f32(1), dims: [-1, -1] }], "input 'x': got [-1, -1] as dims, expected whole numbers from 0 up"],
  ]) {
    await refused(model.run(inputs), "bad-input", message);
  }
  assert.deepEqual(total, f32(1, 2));
});

test("bad options are named", async () => {
  const loading = (options) => load(pathOf("noise"), options);
  await refused(loading({ threads: 0 }), "bad-input", "threads: got 0, expected an integer from 1 to 256");
  await refused(loading({ seed: "1" }), "bad-input", /^seed: got String, expected an integer/);
  await refused(loading({ memory_limit: 1 }), "bad-input", "there is no option 'memory_limit'");
});

test("a seed repeats the draws, and without one they differ", async (t) => {
  const draw = (session) => first(session.run([f32(0, 0, 0, 0)]));
  const model = await open(t, "noise", { ...HERE, seed: 7 });
  const drawn = await draw(model);
  assert.notDeepEqual(await draw(model), drawn);
  await model.reset();
  assert.deepEqual([await draw(model), await draw(await model.session())], [drawn, drawn]);
  const unseeded = await open(t, "noise");
  assert.notDeepEqual(await draw(unseeded), await draw(await unseeded.session()));
});

test("a call over the memory limit is refused", async (t) => {
  const model = await open(t, "expand", { ...HERE, memoryLimit: 1e5 });
  await refused(model.run([i64(1e6, 1)]), "out-of-memory", /of working memory, but the memory limit is 100000$/);
  assert.deepEqual(await first(model.run([i64(1, 1)])), [0]);
});

test("a call that would overflow the stack is refused", async (t) => {
  const model = await open(t, "deep");
  await refused(model.run([f32(1)]), "out-of-memory", /^the call needs 2\d{3} KiB of stack, but this thread has only/);
});

test("a signal stops a call that runs or waits, and closing stops all", async (t) => {
  const model = await open(t, "count_up", { threads: 1 });
  const [running, waiting] = [new AbortController(), new AbortController()];
  const endless = (controller) => model.run([count(-1000)], { signal: controller?.signal });
  const calls = [endless(running), endless(waiting), first(model.run([count(3)]))];
  waiting.abort("second");
  await assert.rejects(calls[1], (reason) => reason === "second");
  running.abort("first");
  await assert.rejects(calls[0], (reason) => reason === "first");
  assert.deepEqual(await calls[2], [3n]);
  await assert.rejects(endless(running), (reason) => reason === "first");
  const unstoppable = endless();
  model.close();
  await refused(unstoppable, "closed", "the model is closed");
});

async function serve(t, answer) {
  const server = createServer(answer).listen(0, "127.0.0.1");
  t.after(() => server.close().closeAllConnections());
  await once(server, "listening");
  return `http://127.0.0.1:${server.address().port}/model.ash`;
}

function inPieces(bytes, ...cuts) {
  return new Response(ReadableStream.from([0, ...cuts].map((start, at) => bytes.subarray(start, cuts[at]))));
}

test("every kind of source loads, with progress, and stays the caller's", async (t) => {
  const bytes = bytesOf("history");
  const shifted = Uint8Array.from([0, ...bytes]).subarray(1);
  const url = await serve(t, (_, to) => to.setHeader("Content-Encoding", "gzip").end(gzipSync(bytes)));
  for (const [source, worker] of [
    ...[pathToFileURL(pathOf("history")), await fetch(url), bytes.buffer].map((source) => [source, false]),
    ...[url, shifted, inPieces(bytes, 0, 3, 63, 65, 1000)].map((source) => [source, true]),
  ]) {
    const seen = [];
    const model = await open(t, source, { threads: 1, worker, onProgress: (progress) => seen.push(progress) });
    assert.deepEqual(await first(model.run([i64(1)])), [2, 3]);
    assert.deepEqual(seen.at(-1), { loaded: bytes.length, total: bytes.length });
  }
  assert.deepEqual([bytes, shifted], [bytesOf("history"), bytesOf("history")]);
});

test("a signal stops a download that has stalled", async (t) => {
  const url = await serve(t, (_, to) => to.write(bytesOf("history").subarray(0, 1000)));
  for (const source of [url, await fetch(url)]) {
    const controller = new AbortController();
    const loading = load(source, { ...HERE, signal: controller.signal, onProgress: () => controller.abort("enough") });
    await assert.rejects(loading, (reason) => reason === "enough");
  }
});

test("a file that cannot be read, is damaged or cannot run here is refused by name", async (t) => {
  const bytes = bytesOf("history");
  const changed = (at, value = bytes[at] ^ 1) => bytes.with(at, value);
  const missing = await serve(t, (_, to) => to.writeHead(404).end());
  const endless = new Response(new ReadableStream({ pull: (stream) => stream.enqueue(new Uint8Array(99)) }));
  const altered = "the model was altered or damaged: its checksum does not match";
  for (const [source, message] of [
    [pathOf("absent"), /^cannot read '.*absent.ash': .*no such file/],
    [missing, `cannot read '${missing}': the server answered 404 Not Found`],
    [7, "source: got Number, expected a URL, a path, a Response or bytes"],
    [new Response("<!doctype html>"), "the model is not an .ash file"],
    [endless, "the model is not an .ash file"],
    [new Uint8Array(), "the model is cut short: it has only 0 bytes"],
    [bytes.subarray(0, 40), "the model is cut short: it has only 40 bytes"],
    [bytes.subarray(0, 999), `the model is cut short: it has 999 of its ${bytes.length} bytes`],
    [changed(bytes.length - 1), altered],
    [Uint8Array.from([...bytes, 0]), altered],
    [changed(8, 99), /^the model is from a newer format: it has version 99/],
    [pathOf("native"), /^'.*native.ash' is for another system: .* compiled with target="wasm" to run here$/],
    [pathOf("delegated"), /^'.*delegated.ash' hands work to 'onnxruntime', which only the Python package can run$/],
    [pathOf("malformed"), /^cannot load the code of '.*malformed.ash': /],
    [pathOf("newer"), /is from a newer format: its code needs version 99 of the runtime table/],
  ]) {
    await refused(load(source, HERE), "bad-file", message);
  }
  await refused(load(changed(20, 1)), "out-of-memory", /^cannot allocate the 429\d{7} bytes that the file says it has/);
});
