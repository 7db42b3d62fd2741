"""What only a browser has: a main thread that may not block, pages without shared memory, and the demo."""

import runpy
import shutil

import numpy as np
import pytest
import torch
import transformers

from runtime import samples
from runtime.native import ROOT, execute, new_folder
from web import models
from web.node import PACKAGE, TARGET

pytestmark = pytest.mark.slow
DEMO = ROOT / "examples/web"


def in_a_page(site, body, model):
    """Runs the body of an async function that has `load`, and the model's `url`."""
    with site.page() as page:
        script = f"async ([library, url]) => {{ const {{ load }} = await import(library); {body} }}"
        return page.evaluate(script, [site.library, site.url(model)])


def test_threads_are_used_where_the_page_may_have_them(site):
    body = "return (await load(url, { threads: 3 })).threads"
    assert in_a_page(site, body, samples.history(TARGET)) == (3 if site.is_isolated else 1)


def test_the_main_thread_can_make_calls_with_helpers(sites):
    call = samples.tokens(8, 300)
    _, [outcome] = sites[True].run_calls(samples.encoder(target=TARGET), [call], threads=3, worker=False)
    samples.assert_close(outcome.results[0], samples.eager(samples.seeded(samples.Encoder), *call))


def test_an_endless_call_does_not_block_the_page_and_can_be_stopped(site):
    body = """
        const model = await load(url);
        const countTo = (end, { signal } = {}) =>
          model.run([{ data: BigInt64Array.of(end), dims: [] }], { signal }).then(([y]) => `${y.data}`, String);
        const [running, waiting] = [new AbortController(), new AbortController()];
        const calls = [countTo(-1000n, running), countTo(-1000n, waiting), countTo(3n)];
        await new Promise(requestAnimationFrame);
        waiting.abort("withdrawn");
        running.abort("cancelled");
        if (!crossOriginIsolated) model.close();
        return Promise.all(calls);"""
    closed = "AnyshapeError: the model is closed"
    wanted = ["cancelled", "withdrawn", "3"] if site.is_isolated else [closed, "withdrawn", closed]
    assert in_a_page(site, body, samples.count_up(TARGET)) == wanted


@pytest.mark.parametrize("worker", ["true", "false"])
def test_code_that_traps_closes_its_model(site, worker):
    body = f"""
        const model = await load(url, {{ threads: 2, worker: {worker} }});
        return model.run([{{ data: Float32Array.of(1), dims: [1] }}]).catch(String);"""
    assert in_a_page(site, body, models.folder() / "trapping.ash").startswith("AnyshapeError: the model has crashed")


@pytest.mark.parametrize(
    ("name", "message"),
    [("anyshape.wasm", "cannot start the runtime"), ("worker.js", "was not loaded"), ("helper.js", "was not loaded")],
)
def test_a_part_of_the_package_that_is_not_served_is_reported(sites, name, message):
    site, partial = sites[True], new_folder() / "src"
    shutil.copytree(PACKAGE / "src", partial, ignore=shutil.ignore_patterns(name))
    body = f"return (await import('{site.url(partial)}index.js')).load(url, {{ threads: 2 }}).catch(String)"
    assert message in in_a_page(site, body, samples.history(TARGET))


@pytest.fixture(scope="module")
def demo():
    """The page's folder, and the embedding that eager gives a text."""
    execute("npm", "ci", "--no-audit", "--no-fund", cwd=DEMO)
    folder, script = new_folder(), runpy.run_path(DEMO / "compile_model.py")
    for path in DEMO.iterdir():
        if path.name != "model":
            (folder / path.name).symlink_to(path)
    script["main"](folder / "model")
    encoder = transformers.AutoModel.from_pretrained(script["NAME"], trust_remote_code=False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(script["NAME"], trust_remote_code=False)

    def embed(text):
        with torch.no_grad():
            mean = encoder(**tokenizer(text, return_tensors="pt", truncation=True, max_length=256))[0][0].mean(0)
        return (mean / mean.norm()).numpy()

    return folder, embed


_WATCHING = """
    globalThis.progressShown = [];
    new MutationObserver((changes) => progressShown.push(...changes.map(({ target }) => target.value).filter(Number)))
      .observe(document, { subtree: true, attributeFilter: ["value"] });
    WebAssembly.Instance = WebAssembly.instantiate = () => { throw new Error("code on the page's own thread") };"""


def test_the_demo_embeds_sentences_as_the_user_types(site, demo):
    folder, embed = demo

    def ranking(query):
        page.wait_for_function("query => document.getElementById('ranking')?.dataset.query === query", arg=query)
        texts = page.locator("#ranking span").all_text_contents()
        scores = page.locator("#ranking data").evaluate_all("all => all.map((each) => Number(each.value))")
        np.testing.assert_allclose(scores, [embed(text) @ embed(query) for text in texts], atol=1e-4)
        assert scores == sorted(scores, reverse=True)
        return texts

    with site.page(folder, before=_WATCHING) as page:
        assert ranking("Something tasty for dinner")[0].startswith("Roast the vegetables")
        shown = page.evaluate("progressShown")
        assert shown == sorted(shown) and shown[0] < shown[-1] == 1
        assert page.locator("#progress").is_hidden()
        assert ("on 1 thread " in page.text_content("#status")) == (
            not site.is_isolated or page.evaluate("navigator.hardwareConcurrency") == 1
        )

        page.fill("#query", "")
        page.locator("#query").press_sequentially("Will I need an umbrella?")
        assert ranking("Will I need an umbrella?")[0].startswith("Heavy rain")

        markup = '<img src="none" onerror="throw 1"> <b>Café</b> 雨 🙂'
        page.click("summary")
        page.fill("#sentences", f"{markup}\n\nPlain words.")
        page.fill("#query", markup)
        assert ranking(markup) == [markup, "Plain words."]
        assert page.locator("img, b").count() == 0

        page.fill("#query", "word " * 400)
        ranking("word " * 400)
        assert page.text_content("#status").startswith("The first 256 tokens")


def test_the_demo_says_when_its_model_is_missing(sites, demo):
    folder = new_folder() / "demo"
    shutil.copytree(demo[0], folder, symlinks=True, ignore=shutil.ignore_patterns("*.ash"))
    with sites[True].page(folder) as page:
        assert "cannot read 'model/minilm.ash': the server answered 404" in page.text_content(".failed #status")
