// Runs one runtime in a worker, on the commands of browser.py. Tensors travel as {dtype, dims, text}, with their bytes in base64.

const ARRAYS = { float32: Float32Array, int64: BigInt64Array };

// Each gives a function from a list of {dtype, data, dims} to a list of {data, dims}.
const OPENERS = {
  async anyshape(url, threads) {
    const { load } = await import("/anyshape/src/index.js");
    const model = await load(url, { threads, worker: false });
    return (inputs) => model.run(inputs);
  },

  async onnxruntime(url, threads) {
    const ort = await import("/onnxruntime/ort.wasm.min.mjs");
    ort.env.wasm.numThreads = threads;
    ort.env.logLevel = "error";
    const options = { executionProviders: ["wasm"], graphOptimizationLevel: "all", logSeverityLevel: 3 };
    const session = await ort.InferenceSession.create(url, options);
    return async (inputs) => {
      const feeds = inputs.map(({ dtype, data, dims }, i) => [session.inputNames[i], new ort.Tensor(dtype, data, dims)]);
      const results = await session.run(Object.fromEntries(feeds));
      return session.outputNames.map((name) => results[name]);
    };
  },
};

let calls, run;

async function seconds(action) {
  const start = performance.now();
  await action();
  return (performance.now() - start) / 1000;
}

function decoded({ dtype, dims, text }) {
  return { dtype, dims, data: new ARRAYS[dtype](Uint8Array.fromBase64(text).buffer) };
}

function encoded({ data, dims }) {
  const text = new Uint8Array(data.buffer, data.byteOffset, data.byteLength).toBase64();
  return { dtype: Object.keys(ARRAYS).find((name) => data instanceof ARRAYS[name]), dims, text };
}

const COMMANDS = {
  keep(stream) {
    if (!crossOriginIsolated) throw new Error("the page is not isolated, so it would get no threads");
    calls = stream.map((inputs) => inputs.map(decoded));
  },
  start: (runtime, url, threads) =>
    seconds(async () => {
      run = await OPENERS[runtime](url, threads);
      await run(calls[0]);
    }),
  results: async (index) => (await run(calls[index])).map(encoded),
  pass: () =>
    seconds(async () => {
      for (const inputs of calls) await run(inputs);
    }),
};

for (let answer = {}; ; ) {
  const response = await fetch("/next", { method: "POST", body: JSON.stringify(answer) });
  const [command, ...operands] = await response.json();
  try {
    answer = { value: await COMMANDS[command](...operands) };
  } catch (error) {
    answer = { error: String(error?.stack ?? error) };
  }
}
