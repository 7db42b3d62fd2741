import json
import py_compile
import random
import re
import shutil
import subprocess
import sys
import warnings
import zipfile
from html import unescape
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
from click.testing import CliRunner

import anyshape
from anyshape._cli.app import app
from anyshape._cli.options import ShapeFlag
from anyshape._cli.placeholders import name_placeholders
from anyshape._compiler import api, building
from anyshape._compiler.ir.graph import Program, ops, rewrite, rule
from anyshape._format.formulas import work_out

NET = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, shift=0.0):
        super().__init__()
        self.first, self.second = nn.Linear(4, 8), nn.Linear(8, 3)
        self.second.weight.data += shift

    def forward(self, x, keep):
        hidden = self.first(x).tanh()
        scores = self.second(hidden)
        return {"scores": scores, "kept": scores[keep > 0].sum(-1)}

def retrained():
    return Net(shift=0.5)

def broken():
    return {}["missing"]

def waves():
    def forward(x):
        first = x.exp()
        second = first.cumsum(0).cos()
        return second * 2
    return forward, torch.randn(5)

def flagged():
    def forward(x, negate=False, *, extras=None):
        return -x if negate and extras == {} else x
    return {"model": forward, "example": (torch.ones(3), True), "kwargs": {"extras": {}}}

def identity():
    return lambda *inputs: [x + 0 for x in inputs]

def never_a_number():
    return lambda x: (-1 - x * x).sqrt(), torch.ones(3)

def never_a_value():
    return lambda x: x[x > 99], torch.ones(3)
"""
GRAPH = """
<ir_version: 10, opset_import: ["": 20]>
halves (float[rows, 6] x) => (float[?, ?] y) {
    shape = Constant<value_ints = [-1, 3]>()
    pairs = Reshape(x, shape)
    y = Softmax(pairs)
}
"""


def call(*words, code=0):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in words else result


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    (folder / "net.py").write_text(NET)
    onnx.save(onnx.parser.parse_model(GRAPH), folder / "halves.onnx")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        call("compile", "net.py:Net", "-s", "b s 4", "-s", "b s:i64", "-b", "b=1:8", "-b", "s=1:40", "--dump", "stages")
        call("compile", "halves.onnx")
    np.save(folder / "x.npy", np.ones((2, 5, 4), np.float32))
    np.save(folder / "keep.npy", np.eye(2, 5, dtype=np.int64))
    return folder


@pytest.fixture(autouse=True)
def in_the_folder(built, monkeypatch):
    monkeypatch.chdir(built)


def test_compile_dumps_each_stage():
    names = [path.name.partition("-")[2] for path in sorted(Path("stages").iterdir())]
    assert (names[0], names[1], names[-1]) == ("read.txt", "simplify.txt", "model.c")


def test_run_takes_inputs_by_position_name_or_archive():
    x, keep = np.load("x.npy"), np.load("keep.npy")
    np.savez("named.npz", keep=keep, x=x)
    np.savez("ordered.npz", x, keep)
    np.save("foreign.npy", np.asfortranarray(x).astype(">f4"))
    want = anyshape.load("net.ash")(x, keep)
    for inputs in (["x.npy", "keep.npy"], ["keep=keep.npy", "foreign.npy"], ["named.npz"], ["ordered.npz"]):
        call("run", "net.ash", *inputs, "-o", "out.npz")
        np.testing.assert_equal(dict(np.load("out.npz")), want)
    assert call("run", "net.ash", "named.npz", "--json")["results"]["kept"]["values"] == want["kept"].tolist()


def test_run_writes_a_single_result_as_npy():
    np.save("rows.npy", np.zeros((2, 6), np.float32))
    call("run", "halves.ash", "rows.npy", "-o", "y.npy")
    np.testing.assert_allclose(np.load("y.npy"), np.full((4, 3), 1 / 3), rtol=1e-6)


def test_inspect_describes_a_file():
    report, model = call("inspect", "net.ash", "--json"), anyshape.load("net.ash", threads=1)
    assert (report["signature"], report["content_hash"]) == (model.signature, model.content_hash)
    assert report["bounds"] == {"b": [1, 8], "s": [1, 40]}
    assert re.search(r"from data .* <= b\*s, from net\.py:14", call("inspect", "net.ash").stdout)
    worked_out = work_out(report["memory"]["formula"], {"b": 8, "s": 40, "threads": 1})
    assert worked_out == pytest.approx(model.memory(b=8, s=40), abs=1024)


def test_inspect_recovers_onnx_shapes_without_compiling(monkeypatch):
    monkeypatch.delattr(building, "lower")
    assert call("inspect", "halves.onnx", "--json")["tensors"]["pairs"] == "f32[2*rows, 3]"


def test_names_from_the_model_stay_text():
    name = '</td><script>alert("x")</script><img src=x>[bold]\x1b[2J'
    model = onnx.parser.parse_model(GRAPH)
    model.graph.input[0].name = model.graph.node[1].input[0] = model.graph.node[2].name = name
    onnx.save(model, "odd.onnx")
    call("compile", "odd.onnx")
    for path in ("odd.onnx", "odd.ash"):
        printed = call("inspect", path, "--html", "odd.html").stdout
        assert "[bold]\\x1b[2J" in printed
        tags, texts, parser = set(), [], HTMLParser()
        parser.handle_starttag, parser.handle_data = lambda tag, _, tags=tags: tags.add(tag), texts.append
        parser.feed(Path("odd.html").read_text())
        assert "svg" in tags and not tags & {"script", "img", "link"}
        assert any('<script>alert("x")</script>' in text for text in texts)


def test_the_page_shows_shapes_kernels_lines_and_memory():
    call("inspect", "net.ash", "--html", "net.html")
    page = unescape(Path("net.html").read_text())
    assert page.count("<polyline") == 2
    assert all(part in page for part in ("MatMul", "net.py:13", "matmul 4 deep f32, add, tanh"))


@pytest.mark.parametrize("words", [("net.ash", "net.py:Net"), ("halves.ash", "halves.onnx")])
def test_check_passes_a_true_file_at_its_boundaries(words):
    report = call("check", *words, "--json")
    assert report["matches"] and report["error"] < 1e-5
    for name, (low, high) in call("inspect", words[0], "--json")["bounds"].items():
        assert {low, high or low} <= {sizes[name] for sizes in report["compared"]}


def test_check_names_the_op_whose_weights_changed():
    failure = call("check", "net.ash", "net.py:retrained", "--save", "failing.npz", "--json", code=1)["failure"]
    assert failure["sizes"] == {"b": 1, "s": 1}
    assert "MatMul" in failure["op"]
    assert failure["source"].endswith("net.py:13")
    assert np.load("failing.npz")["x"].shape == (1, 1, 4)


@rule(ops.Map)
def wrong_from_seven(b, op, *inputs):
    if op.function == "cos":
        return b.map("add", b.emit(op, *inputs), inputs[0].shape[0] >= 7)
    return None


def spoilt(program):
    return Program(**vars(program) | {"graph": rewrite(program.graph, [wrong_from_seven], once=True)})


@pytest.mark.parametrize("stage", ["reading", "compiling"])
def test_check_shrinks_a_compiler_fault_to_its_op(monkeypatch, stage):
    read = api.read_model
    if stage == "reading":
        monkeypatch.setattr(api, "read_model", lambda *args, **_: (spoilt(read(*args)[0]), None))
    else:
        prepare = building.prepare
        monkeypatch.setattr(api, "read_model", lambda *args, **_: (read(*args)[0], None))
        monkeypatch.setattr(building, "prepare", lambda program, *rest: prepare(spoilt(program), *rest))
    call("compile", "net.py:waves", "-s", "n", "-b", "n=1:90", "-o", "waves.ash")
    failure = call("check", "waves.ash", "net.py:waves", "--json", code=1)["failure"]
    assert failure["sizes"] == {"n": 7}
    assert "net.py:25" in failure["source"]
    assert ("generated code" in failure["cause"]) == (stage == "compiling")


def test_bench_times_each_size_and_profiles_the_last():
    report = call("bench", "net.ash", "--size", "s=2,41,40", "--size", "b=3", "--seconds", "0", "--json")
    assert [("ms" in point, point["sizes"]["s"]) for point in report["points"]] == [(True, 2), (False, 41), (True, 40)]
    assert report["profile"]["sizes"] == {"b": 3, "s": 40}
    assert sum(kernel["share"] for kernel in report["profile"]["kernels"]) == pytest.approx(1)
    assert "GFLOP/s" in call("bench", "halves.ash", "--seconds", "0").stdout


def test_export_writes_a_model_that_checks_against_ours():
    call("export", "halves.onnx", "-o", "clean.onnx")
    assert call("check", "halves.ash", "clean.onnx", "--json")["matches"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_buckets_are_fitted_to_a_sample(encoding):
    Path("sizes.json").write_text(json.dumps([{"rows": rows} for rows in (3, 4, 4, 30, 31)]), encoding)
    report = call("compile", "halves.onnx", "-o", "fitted.ash", "--buckets", 2, "--sample", "sizes.json", "--json")
    assert report["buckets"]["sizes"] == [{"rows": 4}, {"rows": 31}]


def test_an_exported_program_compiles_and_checks():
    dims = [{0: torch.export.Dim("n", max=50)}]
    torch.export.save(torch.export.export(torch.nn.Linear(3, 2), (torch.ones(4, 3),), dynamic_shapes=dims), "one.pt2")
    assert call("compile", "one.pt2", "-s", "n 3", "--json")["signature"] == "(input: f32[n, 3]) -> f32[n, 2]"
    assert call("check", "one.ash", "one.pt2", "--json")["matches"]


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("compile gone.onnx", 2, "cannot read 'gone.onnx'"),
        ("compile net.py", 2, "name the function"),
        ("compile net.py:Missing", 2, "defines no 'Missing'"),
        ("compile net.py:broken", 2, "net.py:20 raised KeyError"),
        ("compile net.py:Net", 2, "needs example inputs"),
        ("compile net.py:Net -s b,7 -s b", 3, "net.py:12"),
        ("compile halves.onnx -b rows=many", 2, "as in s=1:512"),
        ("compile halves.onnx -b rows=9:2", 3, "low <= high"),
        ("compile halves.onnx -o halves.onnx", 2, "also an input"),
        ("compile halves.onnx -o nowhere/a.ash", 2, "folder does not exist"),
        ("compile halves.onnx --target z80", 3, "z80"),
        ("compile halves.onnx --buckets 2 --sample net.py", 2, "as JSON"),
        ("compile x.npy", 2, "is not a source"),
        ("compile stages", 2, "Hugging Face"),
        ("run net.ash x.npy", 4, "input 'keep' is missing"),
        ("run net.ash keep.npy x.npy", 4, "input 'x'"),
        ("run net.ash x.npy y=keep.npy", 4, "unknown input 'y'"),
        ("run net.ash net.py", 2, "not a whole .npy"),
        ("run net.ash x.npy keep.npy -o two.npy", 2, "2 results"),
        ("run net.ash x.npy keep.npy -o x.npy", 2, "also an input"),
        ("run x.npy", 5, "x.npy"),
        ("inspect gone.ash", 5, "gone.ash"),
        ("bench net.ash --size q=1", 2, "no size 'q'"),
        ("check net.ash net.py:Net -b s=1:99", 2, "not within"),
        ("check net.ash halves.onnx", 2, "rejects every call"),
        ("check net.ash net.py:Net --tolerance nan", 2, "nothing could fail"),
        ("check net.ash net.py:Net --tolerance inf", 2, "nothing could fail"),
        ("export halves.onnx -o a.txt", 2, ".onnx or .mlir"),
    ],
)
def test_a_mistake_gets_a_message_and_an_exit_code(line, code, message):
    assert message in call(*line.split(), code=code).stderr


@pytest.mark.parametrize("word", ["None", "?", "-1", "_", "*"])
def test_each_placeholder_is_a_size_of_its_own(word):
    shapes = ["-s", f"{word},{word}", "-s", f"{word} 3"]
    report = call("inspect", "net.py:identity", *shapes, "-b", f"{word}=1:50", "-b", "input0_1=2:60", "--json")
    assert "(inputs_0: f32[input0_0, input0_1], inputs_1: f32[input1_0, 3])" in report["signature"]
    assert report["bounds"] == {"input0_0": [1, 50], "input0_1": [2, 60], "input1_0": [1, 50]}


def test_placeholders_take_inputs_that_are_not_square():
    call("compile", "net.py:identity", "--shape", "None,None", "-o", "any.ash")
    assert anyshape.load("any.ash")(np.ones((2, 7), np.float32))[0].shape == (2, 7)
    assert "x: f32[x_0, 6]" in call("inspect", "halves.onnx", "-s", "x=-1,6", "--json")["signature"]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("1 3 -1 -1", "1 3 x_2 x_3"),
        ("1, *, 3", "1 x_1 3"),
        ("b * *", "b x_1 x_2"),
        ("2 * n, n - 1 p + s n // 2", "2*n n-1 p+s n//2"),
        ("x_1 ?", "x_1 x_1_"),
    ],
)
def test_placeholders_are_told_from_arithmetic(written, read):
    assert name_placeholders([ShapeFlag("x", written, None)], {})[0][0].dims == read


FACTORY = """
import torch, sibling

def make():
    net = torch.nn.Linear(2, 2)
    net.load_state_dict(torch.load("weights.pt"))
    return net, torch.ones(3, 2)
"""


@pytest.fixture
def many_inputs(built, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("halves.onnx", "halves.ash", "net.py"):
        shutil.copy(built / name, name)
    shutil.copy("halves.onnx", "cut.rows4.onnx")
    np.save("lr=0.1.npy", np.ones((2, 6), np.float32))
    np.savez("call.npz", x=np.ones((2, 6), np.float32))
    Path("sizes.json").write_text('[{"rows": 4}]')
    Path("made.py").write_text(FACTORY)
    Path("sibling.py").touch()
    py_compile.compile("sibling.py")
    monkeypatch.delitem(sys.modules, "sibling", raising=False)
    torch.save(torch.nn.Linear(2, 2).state_dict(), "weights.pt")
    split = onnx.parser.parse_model(GRAPH)
    split.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4, np.float32), "spare"))
    onnx.save(split, "split.onnx", save_as_external_data=True, location="split.bin", size_threshold=0)
    links = {"soft.npy": "lr=0.1.npy", "model.npz": "halves.ash", "made.ash": "made.py", "00-read.txt": "halves.onnx"}
    for link, target in links.items():
        Path(link).symlink_to(target)
    Path("hard.npy").hardlink_to("lr=0.1.npy")


@pytest.mark.parametrize(
    "line",
    [
        "run halves.ash lr=0.1.npy -o lr=0.1.npy",
        "run halves.ash x=lr=0.1.npy -o ./lr=0.1.npy",
        "run halves.ash lr=0.1.npy -o soft.npy",
        "run halves.ash soft.npy -o hard.npy",
        "run halves.ash call.npz -o model.npz",
        "compile halves.onnx -e x=call.npz -o call.npz",
        "compile halves.onnx --buckets 1 --sample sizes.json -o sizes.json",
        "compile halves.onnx --dump .",
        "compile split.onnx -o split.bin",
        "compile made.py:make",
        "compile made.py:make -o weights.pt",
        "compile made.py:make -o sibling.py",
        "export halves.onnx -o halves.onnx",
        "export cut.rows4.onnx -o cut.onnx --bucket rows=4",
        "inspect net.py:waves --html net.py",
        "inspect halves.ash --html model.npz",
        "check halves.ash halves.onnx -e x=call.npz --save call.npz",
        "check halves.ash halves.onnx --save model.npz",
    ],
)
def test_no_command_overwrites_an_input(many_inputs, line):
    def contents():
        return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}

    before = contents()
    assert "also an input" in call(*line.split(), code=2).stderr
    assert contents() == before


def test_outputs_beside_the_inputs_are_written_and_rewritten(many_inputs):
    for _ in range(2):
        call("run", "halves.ash", "x=lr=0.1.npy", "-o", "0.1.npy")
        files = call("export", "cut.rows4.onnx", "-o", "cut.onnx", "--bucket", "rows=8", "--json")["files"]
    assert np.load("0.1.npy").shape == (4, 3)
    assert files == ["cut.onnx", "cut.rows8.onnx"] and all(onnx.load(name).graph.node for name in files)


def test_no_control_character_reaches_the_terminal():
    odd = "a\nforged\r\t\x1b[2J\x9b\u2028\u202e"
    model = onnx.parser.parse_model(GRAPH)
    model.graph.input[0].name = model.graph.node[1].input[0] = f"{odd}x"
    model.graph.output[0].name = model.graph.node[2].output[0] = f"{odd}y"
    onnx.save(model, f"{odd}.onnx")
    np.save("rows.npy", np.zeros((2, 6), np.float32))
    for code, *words in [
        (0, "compile", f"{odd}.onnx"),
        (0, "inspect", f"{odd}.onnx"),
        (0, "inspect", f"{odd}.ash"),
        (0, "run", f"{odd}.ash", "rows.npy"),
        (0, "export", "halves.onnx", "-o", f"{odd}2.onnx"),
        (4, "run", f"{odd}.ash", "x.npy"),
        (3, "compile", "halves.onnx", "--dump", f"x.npy/{odd}"),
        (2, "run", "halves.ash", odd),
        (2, "compile", "halves.onnx", "-b", odd),
        (2, "compile", "halves.onnx", odd),
    ]:
        printed = call(*words, code=code).output
        assert r"a\nforged\r\t\x1b[2J\x9b\u2028\u202e" in printed, words
        assert "\nforged" not in printed and printed.replace("\n", "").isprintable(), words


def test_a_compile_error_keeps_its_own_lines():
    first, place = call("compile", "net.py:Net", "-s", "b 7", "-s", "b", code=3).stderr.splitlines()[-2:]
    assert first.startswith("error: ") and re.match(r"  \S*net\.py:12", place)


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
def test_a_damaged_header_is_a_mistake(suffix):
    whole = Path("x.npy").read_bytes()
    changes = [(b"(2, 5, 4)", b"(2, 5, 4 "), (b"(2, 5, 4)", b"(1, 5, 4)"), (b"(2, 5, 4)", b"(2,'5',4)")]
    changes += [(b"'descr'", b"[1,2,3]"), (b"'<f4'", b"'<U1'"), (b"'<f4'", b"'f4,,'"), (b"'<f4'", b"()   ")]
    changes += [(b"4), }" + b" " * len(digits), b"4" + digits + b"), }") for digits in (b"0" * 15, b"0" * 30)]
    for old, new in changes:
        path = Path("damaged" + suffix)
        if suffix == ".npy":
            path.write_bytes(whole.replace(old, new))
        else:
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr("x.npy", whole.replace(old, new))
        assert f"cannot read '{path}'" in call("run", "net.ash", path, "keep.npy", code=2).stderr


def test_a_damaged_archive_gives_a_message_or_the_right_result():
    np.savez_compressed("packed.npz", x=np.load("x.npy"), keep=np.load("keep.npy"))
    whole, draw = Path("packed.npz").read_bytes(), random.Random(0)
    wanted = call("run", "net.ash", "packed.npz").stdout
    for at in range(0, len(whole), 5):
        Path("damaged.npz").write_bytes(whole[:at] + draw.randbytes(1) + whole[at + 1 :])
        result = CliRunner().invoke(app, ["run", "net.ash", "damaged.npz"], catch_exceptions=False)
        assert result.stdout == wanted or result.stderr.startswith("error: ")


def test_having_compared_nothing_is_never_called_a_match(monkeypatch):
    def verify(model, departures):
        warnings.warn("nothing was compared:\n  every call\x1b failed", stacklevel=1)
        return {"compared": [], "unverified": ["every call"]}

    assert "matches eager at" in call("inspect", "net.ash").stdout
    read = api.read_model
    monkeypatch.setattr(api, "read_model", lambda *args, **_: (read(*args)[0], verify))
    result = call("compile", "net.py:waves", "-o", "unchecked.ash")
    assert "warning: nothing was compared: every call\\x1b failed" in result.stderr.splitlines()
    for printed in (result.stdout, call("inspect", "unchecked.ash").stdout):
        assert "matches" not in printed and "WARNING: no call could be compared" in printed
    assert len(call("compile", "net.py:waves", "-o", "unchecked.ash", "--json")["warnings"]) == 1


@pytest.mark.parametrize("factory", ["never_a_number", "never_a_value"])
def test_check_needs_a_value_to_compare(factory):
    call("compile", f"net.py:{factory}", "-o", "idle.ash")
    assert "no value was compared" in call("check", "idle.ash", f"net.py:{factory}", code=2).stderr


def test_commands_pass_the_flags_that_a_model_was_compiled_for():
    call("compile", "net.py:flagged", "-o", "flagged.ash")
    np.save("pair.npy", np.float32([1, 2]))
    assert call("run", "flagged.ash", "pair.npy", "--json")["results"]["output"]["values"] == [-1, -2]
    assert call("check", "flagged.ash", "net.py:flagged", "--json")["matches"]
    assert all("ms" in point for point in call("bench", "flagged.ash", "--seconds", 0, "--json")["points"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_sample_is_read_as_other_programs_save_it(encoding):
    Path("seen.json").write_text('[{"rows": 3.0},\r\n{"rows": 4e1}]', encoding)
    report = call("compile", "halves.onnx", "--buckets", 2, "--sample", "seen.json", "-o", "seen.ash", "--json")
    assert report["buckets"]["sizes"] == [{"rows": 3}, {"rows": 40}]


def test_a_factory_is_read_as_other_programs_save_it():
    text = "import torch\r\ndef make():\r\n    return lambda x: x + len('é'), torch.ones(2)"
    Path("WINDOWS.PY").write_text(text, "utf-8-sig")
    call("compile", "WINDOWS.PY:make")
    assert anyshape.load("WINDOWS.ash")(np.float32([1, 2])).tolist() == [2, 3]


def test_an_error_is_json_too():
    assert call("inspect", "gone.ash", "--json", code=5)["exit_code"] == 5


def test_running_and_inspecting_import_no_compiler():
    script = (
        "import sys; from anyshape._cli.app import app\n"
        "for words in ['run net.ash x.npy keep.npy', 'inspect net.ash --html a.html', 'bench net.ash --seconds 0']:\n"
        "    app(words.split(), standalone_mode=False)\n"
        "sys.exit(any(name in sys.modules for name in ('torch', 'onnx', 'anyshape._compiler')))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
