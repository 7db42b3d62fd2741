/** The script of the worker that makes a model's calls. Its first message has the settings. */

import { Engine } from "./engine.js";
import { asRefusal } from "./errors.js";
import { portToStarter } from "./host.js";
import { arraysIn } from "./values.js";

const starter = portToStarter();
/** @type {Engine} */ let engine;

starter.onMessage(async ({ settings, name, values }) => {
  if (settings) {
    engine = new Engine(settings);
    return;
  }
  try {
    const value = await Reflect.apply(engine[/** @type {keyof Engine} */ (name)], engine, values);
    const arrays = name === "run" && value ? arraysIn([...value.results, ...value.written]) : [];
    starter.post({ value }, /** @type {ArrayBuffer[]} */ (arrays.map((array) => array.buffer)));
  } catch (error) {
    const { code, message } = asRefusal(error);
    starter.post({ refusal: { code, message } });
  }
});
