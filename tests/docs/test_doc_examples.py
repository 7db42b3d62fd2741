"""Runs the examples of README.md and docs/.

A page's Python blocks run in order, in one namespace and an empty folder, and so do the `$ anyshape` lines of its
console blocks. A comment before a block can skip it (`not run: why`) or save it (`file: name`). A text block that
follows and starts with an anyshape error is what the block must raise, with `...` for any text.
"""

import re
import shlex
import sys
import types
from pathlib import Path

import pytest
from click.testing import CliRunner

import anyshape
from anyshape._cli.app import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"(?:<!-- (?P<verb>not run|file): (?P<note>[^\n]*?) -->\s*)?^```(?P<language>\w*)\n(?P<code>.*?)^```$"
    r"(?:\s*^```text\nanyshape\.(?P<error>\w+Error): (?P<message>.*?)\n```$)?",
    re.DOTALL | re.MULTILINE,
)


def examples(page):
    blocks = BLOCK.finditer(page.read_text())
    return [x for x in blocks if x["verb"] == "file" or (not x["verb"] and x["language"] in ("python", "console"))]


def uses_hub(block):
    return re.search(r"from_pretrained|hf_hub_download|pipeline\(|--task", block["code"]) is not None


RUNS = [
    pytest.param(blocks, id=page.stem, marks=[pytest.mark.slow] * any(map(uses_hub, blocks)))
    for page in PAGES
    if (blocks := examples(page))
]
RUNS.append(pytest.param([block for block in examples(PAGES[0]) if not uses_hub(block)], id="README-without-the-hub"))


@pytest.mark.parametrize("blocks", RUNS)
def test_the_examples_run(blocks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    for number, block in enumerate(blocks):
        if block["verb"] == "file":
            Path(block["note"]).write_text(block["code"])
        elif block["language"] == "console":
            for command in re.findall(r"^\$ anyshape (.*)", block["code"].replace("\\\n", " "), re.MULTILINE):
                result = CliRunner().invoke(app, shlex.split(command, comments=True), catch_exceptions=False)
                assert result.exit_code == 0, f"anyshape {command}\n{result.output}"
        else:
            run_python(block, tmp_path / f"example{number}.py", module)


def run_python(block, path, module):
    path.write_text(block["code"])  # the tracer reads the source of what it traces
    module.__file__ = str(path)
    code = compile(block["code"], path, "exec")
    if block["error"] is None:
        exec(code, vars(module))
        return
    pieces = (r"\s+".join(map(re.escape, piece.split())) for piece in block["message"].split("..."))
    with pytest.raises(getattr(anyshape, block["error"]), match="(?s)" + ".*".join(pieces)):
        exec(code, vars(module))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!\w+://|#)([^)#\s]+)", BLOCK.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []
