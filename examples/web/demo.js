import { Tokenizer } from "@huggingface/tokenizers";
import { load } from "anyshape";

const MOST_TOKENS = 256; // the bound that compile_model.py gives

const page = Object.fromEntries([...document.querySelectorAll("[id]")].map((element) => [element.id, element]));

function showProgress({ loaded, total }) {
  page.progress.value = loaded / total;
  page.status.textContent = `Loading the model: ${Math.round(loaded / 1e6)} of ${Math.round(total / 1e6)} MB`;
}

async function fetchJson(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`cannot read '${url}': the server answered ${response.status}`);
  return response.json();
}

async function loadTokenizer() {
  return new Tokenizer(...(await Promise.all(["model/tokenizer.json", "model/tokenizer_config.json"].map(fetchJson))));
}

/** The model runs in a worker, so the page stays responsive while this is awaited. */
async function embed({ model, tokenizer }, text) {
  const { ids } = tokenizer.encode(text);
  const isCut = ids.length > MOST_TOKENS;
  if (isCut) ids.splice(MOST_TOKENS - 1, ids.length - MOST_TOKENS); // the last token marks the end
  const started = performance.now();
  const [embedding] = await model.run({ ids: { data: BigInt64Array.from(ids, BigInt), dims: [ids.length] } });
  return { vector: embedding.data, tokens: ids.length, isCut, milliseconds: performance.now() - started };
}

/** Embeddings have length 1, so this is the cosine of their angle. */
function similarity(a, b) {
  return a.reduce((sum, value, at) => sum + value * b[at], 0);
}

function drawEmbedding(vector) {
  page.embedding.width = vector.length;
  const context = page.embedding.getContext("2d");
  for (const [at, value] of vector.entries()) {
    context.fillStyle = `rgb(${value > 0 ? "37 99 235" : "234 120 40"} / ${Math.abs(value) * 8})`;
    context.fillRect(at, 0, 1, 1);
  }
}

function rankingItem({ text, score }) {
  const [item, words, number] = ["li", "span", "data"].map((tag) => document.createElement(tag));
  words.textContent = text;
  number.textContent = score.toFixed(2);
  number.value = score;
  item.style.setProperty("--share", `${Math.max(score, 0) * 100}%`);
  item.append(words, number);
  return item;
}

/** Sentences that have not changed keep their embeddings. */
let known = new Map();

async function search(tools) {
  const query = page.query.value;
  const lines = page.sentences.value.split("\n").filter((line) => line.trim());
  const vectors = new Map();
  for (const line of lines) vectors.set(line, known.get(line) ?? (await embed(tools, line)).vector);
  known = vectors;

  const { vector, tokens, isCut, milliseconds } = await embed(tools, query);
  const scored = [...vectors].map(([text, other]) => ({ text, score: similarity(vector, other) }));
  page.ranking.replaceChildren(...scored.sort((a, b) => b.score - a.score).map(rankingItem));
  page.ranking.dataset.query = query;
  drawEmbedding(vector);
  const { threads, target } = tools.model;
  const where = `on ${threads} thread${threads > 1 ? "s" : ""} (${target})`;
  page.status.textContent = `${isCut ? "The first " : ""}${tokens} tokens in ${milliseconds.toFixed(1)} ms, ${where}`;
}

/** Keys that are pressed during a search lead to one more search, of the newest text. */
async function searchAsTheUserTypes(tools) {
  for (;;) {
    const typed = new Promise((resolve) => document.addEventListener("input", resolve, { once: true }));
    await search(tools);
    document.body.className = "ready";
    await typed;
  }
}

const loading = new AbortController();
try {
  const [model, tokenizer] = await Promise.all([
    load("model/minilm.ash", { onProgress: showProgress, signal: loading.signal }),
    loadTokenizer(),
  ]);
  await searchAsTheUserTypes({ model, tokenizer });
} catch (error) {
  loading.abort();
  document.body.className = "failed";
  page.status.textContent = error.message;
}
