"""Writes the tables of docs/performance.md, docs/speed.svg and the README's headline, from benchmarks/results."""

import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from benchmarks import results
from benchmarks.runners import PEERS
from benchmarks.suite import FIRST_NINE, MOSTLY_PRODUCTS, WIDE_TEN

DOCS = Path(__file__).parents[1] / "docs"
NAMES = {
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "eager": "eager PyTorch",
    "torch": "PyTorch",
    "inductor": "Inductor",
    "int4_float16_cache": "int4, with a float16 cache",
    "llama.cpp": "llama.cpp's Q4_0",
}
RUNTIMES = ("anyshape", *PEERS)
COLOURS = {"anyshape": "#0b5cc4", "onnxruntime": "#6e7781", "openvino": "#a5adb6", "eager": "#d5dae0"}


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> str:
    """The first `left` columns are text, and the rest figures."""
    rule = ["---"] * left + ["--:"] * (len(columns) - left)
    cells = ([_cell(cell) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in [[NAMES.get(name, name) for name in columns], rule, *cells])


def fill(page: Path, sections: dict[str, str]) -> None:
    """Replaces what stands between `<!-- NAME -->` and `<!-- end -->`."""
    text = page.read_text()
    for name, content in sections.items():
        before, marker, rest = text.partition(f"<!-- {name} -->")
        if not marker:
            raise ValueError(f"{page} has no place for '{name}'")
        text = f"{before}{marker}\n\n{content}\n\n{rest[rest.index('<!-- end -->') :]}"
    page.write_text(text)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
    return str(value).replace("|", "\\|")


def spell_error(error: float) -> str:
    return re.sub(r"e([-+])0", r"e\1", f"{error:.0e}") if error else "0"


def _percent(error: float) -> str:
    return f"{error:.2%}" if error < 0.1 else f"{error:.0%}"


def _ratio(row: dict) -> str:
    return f"**{row['speed_up']:.2f}x**"


def machine(about: dict) -> str:
    versions = ", ".join(f"{NAMES.get(name, name)} {version}" for name, version in about["versions"].items())
    return (
        f"{about['cpu']}, {about['cores']} cores, target `{about['target']}`, {about['threads']} threads. {versions}."
    )


def speed(rows: dict) -> str:
    contenders = (*RUNTIMES, "eager")
    lines: list[Sequence[object]] = []
    for title, names in {"the first nine": FIRST_NINE, "the wide ten": WIDE_TEN}.items():
        for name in names:
            row = rows[name]
            lines.append(
                (name, *(row["ms"][who] for who in contenders), _ratio(row), spell_error(row["error"]["anyshape"]))
            )
        mean = statistics.geometric_mean(rows[name]["speed_up"] for name in names)
        lines.append((f"**{title}**", *[""] * len(contenders), f"**{mean:.2f}x**", ""))
    rounds = min(row["rounds"] for row in rows.values())
    note = f"Medians of {rounds} rounds. Each set ends with its geometric mean."
    return f"{table(['workload', *contenders, 'speed-up', 'error'], lines)}\n\n{note}"


def headline(rows: dict) -> str:
    """`tiny` is left out, since it measures the cost of a call and would flatter the mean."""
    ratios = {name: row["speed_up"] for name, row in rows.items() if name != "tiny"}
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    return (
        f"On {len(ratios)} workloads with changing shapes, in float32 on two cores, anyshape is **{mean:.1f} times** "
        "as fast as the\nfaster of ONNX Runtime and OpenVINO (the geometric mean). "
        f"The worst is `{worst}`, at {ratios[worst]:.2f} times."
    )


def forms(rows: dict) -> str:
    lines = [(name, *(row["form"][peer] for peer in PEERS)) for name, row in rows.items()]
    return table(["workload", *PEERS], lines, left=3)


def profiles(rows: dict) -> str:
    lines = [
        (
            "" if rank else name,
            f"`{x['kernel']}`",
            f"{x['share']:.0%}",
            f"{x['gflops']:.0f}",
            f"{x['gigabytes_per_second']:.1f}",
        )
        for name, row in rows.items()
        for rank, x in enumerate(row.get("profile", [])[:3])
    ]
    return table(["workload", "kernel", "share", "GFLOP/s", "GB/s"], lines, left=2)


def sorted_batches(rows: dict) -> str:
    lines = [
        (
            name,
            *(f"{share:.0%}" for share in row["padding"].values()),
            *(row["ms"][who] for who in RUNTIMES),
            _ratio(row),
        )
        for name, row in rows.items()
    ]
    return table(["workload", "padding as given", "padding once sorted", *RUNTIMES, "speed-up"], lines)


def state(rows: dict) -> str:
    contenders = ("anyshape", "anyshape without state", *PEERS)
    lines = [(name, *(row["ms"][who] for who in contenders), _ratio(row)) for name, row in rows.items()]
    return table(["workload", "anyshape with state", *contenders[1:], "speed-up"], lines)


def tolerance(rows: dict) -> str:
    lines: list[Sequence[object]] = [
        (
            name,
            *(row["ms"][who] for who in ("anyshape", "float32", *PEERS)),
            f"**{row['over_float32']:.2f}x**",
            _ratio(row),
            " / ".join(_percent(row["error"][who]) for who in RUNTIMES),
        )
        for name, row in rows.items()
    ]
    products = [row["over_float32"] for name, row in rows.items() if name in MOSTLY_PRODUCTS]
    means = map(statistics.geometric_mean, (products, [row["speed_up"] for row in rows.values()]))
    lines.append(("**geometric mean**", *[""] * 4, *(f"**{mean:.2f}x**" for mean in means), ""))
    peers = (f"{NAMES[peer]} int8" for peer in PEERS)
    return table(["workload", "anyshape", "its float32", *peers, "over float32", "over int8", "error of each"], lines)


def tolerance_builds(rows: dict) -> str:
    lines = [
        (
            name,
            *(row["form"][peer] for peer in PEERS),
            *(f"{row['compile_seconds'][who]:.1f}" for who in ("anyshape", "float32")),
        )
        for name, row in rows.items()
    ]
    return table(["workload", *PEERS, "anyshape's compile time, s", "without a tolerance"], lines, left=3)


def int4(rows: dict) -> str:
    def speed(row: dict, task: str) -> str:
        ratio = f" (**{row['speed_up'][task]:.2f}x**)" if task in row["speed_up"] else ""
        return _cell(row["tokens_per_second"][task]) + ratio

    tasks = list(next(iter(rows.values()))["tokens_per_second"])
    lines = [
        (NAMES.get(name, name), *(speed(row, task) for task in tasks), f"{row['megabytes']:.0f}", _divergence(row))
        for name, row in rows.items()
    ]
    return table(["weights", *tasks, "MB", "KL divergence"], lines)


def _divergence(row: dict) -> str:
    return f"{row['divergence']:.3g}" if row["divergence"] >= 1e-4 else spell_error(row["divergence"])


def onnx_models(rows: dict) -> str:
    both = RUNTIMES[:2]
    lines = [
        (
            name,
            *(row["ms"][who] for who in both),
            _ratio(row),
            " / ".join(map(_percent if len(row["error"]) > 1 else spell_error, row["error"].values())),
            f"{row['compile_seconds']:.1f}",
        )
        for name, row in rows.items()
    ]
    return table(["file", *both, "speed-up", "error", "compile time, s"], lines)


def overhead(rows: dict) -> str:
    (row,) = rows.values()
    return table(["runtime", "microseconds"], [(NAMES.get(who, who), 1e3 * ms) for who, ms in row["ms"].items()])


def fourier(rows: dict) -> str:
    def cells(figures: dict) -> list[object]:
        errors = " / ".join(map(spell_error, figures["error"].values()))
        return [*(1e3 * ms for ms in figures["ms"].values()), _ratio(figures), errors]

    listed = ([name, shape, *cells(figures)] for name, row in rows.items() for shape, figures in row.items())
    return table(["function", "shape", "anyshape", "torch", "speed-up", "error"], listed, left=2)


def _side_by_side(rows: dict, figures: dict[str, tuple[str, str]]) -> list[list[str]]:
    return [
        [name, *(" / ".join(format(row[key][who], style) for who in RUNTIMES) for key, style in figures.values())]
        for name, row in rows.items()
    ]


def startup(rows: dict) -> str:
    figures = {"start to first result, s": ("first_result_seconds", ".2f"), "unseen shape": ("unseen_shape", ".2f")}
    return table(["workload", *figures], _side_by_side(rows, figures))


def memory(rows: dict) -> str:
    figures = {"peak, MB": ("peak_megabytes", ".0f"), "added by the calls, MB": ("working_megabytes", ".1f")}
    return table(["workload", *figures], _side_by_side(rows, figures))


def inductor(rows: dict) -> str:
    both = ("anyshape", "inductor")
    lines = [
        (name, *(row["ms"][who] for who in both), _ratio(row), *(row["first_result_seconds"][who] for who in both))
        for name, row in rows.items()
    ]
    return table(["workload", *both, "speed-up", "anyshape's first result, s", "Inductor's, s"], lines)


def web(rows: dict) -> str:
    both = ("anyshape", "onnxruntime")
    lines = [
        (name, threads, *(figures["ms"][who] for who in both), _ratio(figures), spell_error(figures["error"][both[0]]))
        for name, row in rows.items()
        for threads, figures in row["threads"].items()
    ]
    about = next(iter(rows.values()))
    rounds = min(figures["rounds"] for row in rows.values() for figures in row["threads"].values())
    note = f"{about['browser']}, onnxruntime-web {about['peer']}. Medians of {rounds} rounds."
    return f"{table(['workload', 'threads', 'anyshape', 'onnxruntime-web', 'speed-up', 'error'], lines)}\n\n{note}"


def web_start(rows: dict) -> str:
    both = ("anyshape", "onnxruntime")
    lines = [
        (
            name,
            *(row["first_result"]["ms"][who] for who in both),
            _ratio(row["first_result"]),
            " / ".join(f"{row['megabytes'][who]:.0f}" for who in both),
        )
        for name, row in rows.items()
    ]
    return table(["workload", "anyshape", "onnxruntime-web", "speed-up", "model's file, MB"], lines)


def encoding(rows: dict) -> str:
    lines = []
    for name, label in {"queries": "One query", "passages": "1,000 passages"}.items():
        times = rows[name]["ms"]
        (peer,) = times.keys() - {"anyshape"}
        lines.append((label, NAMES[peer], times["anyshape"], times[peer], _ratio(rows[name])))
    start = rows["first_embedding"]["ms"]["anyshape"] / 1000
    note = f"A new process loads the saved file, gives its first embedding and ends in **{start:.2f} s**."
    return (
        table(["call", "its fastest back end", "anyshape", "sentence-transformers", "speed-up"], lines, 2)
        + f"\n\n{note}"
    )


def _search(name: str) -> tuple[str, str]:
    search, _, is_rounded = name.partition("_")
    return search, "1% and int8" if is_rounded else "float32"


def _same_texts(row: dict, count: int) -> str:
    return " / ".join(map(str, row["same_text_as_float32"].values())) + f" of {count}"


def translation(rows: dict) -> str:
    lines = [
        (*_search(name), *row["milliseconds"].values(), _ratio(row), _same_texts(row, row["sentences"]))
        for name, row in rows.items()
        if name != "chats"
    ]
    return table(["search", "precision", "anyshape", "CTranslate2", "speed-up", "same texts"], lines, 2)


def chats(rows: dict) -> str:
    rates, gains, count = rows["chats"]["tokens_a_second"], rows["chats"]["speed_up"], rows["chats"]["chats"]
    labels = {"one": "One", "list": f"{count} in a list", "threads": f"{count} from as many threads"}
    lines = [(label, rates[side], f"**{gains[side]:.2f}x**" if side in gains else "") for side, label in labels.items()]
    return table(["chats", "tokens a second", "over one"], lines)


def speech(rows: dict) -> str:
    lines = []
    for name, row in rows.items():
        cells = [
            f"{x['milliseconds']['anyshape']:.0f} / {x['milliseconds']['ctranslate2']:.0f} ({_ratio(x)})"
            for x in row["lengths"].values()
        ]
        lines.append((*_search(name), *cells, _same_texts(row, row["recordings"])))
    lengths = [f"{x['seconds_of_speech']:.0f} s of speech" for x in rows["greedy"]["lengths"].values()]
    return table(["search", "precision", *lengths, "same texts"], lines, 2)


def accelerate(rows: dict) -> str:
    lines = [
        (name, row["ms"]["anyshape"], row["ms"]["eager"], _ratio(row), row["first_call_seconds"])
        for name, row in rows.items()
    ]
    return table(["job", "accelerated", "eager", "speed-up", "first call, s"], lines)


SECTIONS: dict[str, list[Callable[[dict], str]]] = {
    "speed": [speed, forms, profiles],
    "sorted_batches": [sorted_batches],
    "state": [state],
    "tolerance": [tolerance, tolerance_builds],
    "int4": [int4],
    "encoding": [encoding],
    "generation": [translation, chats],
    "speech": [speech],
    "accelerate": [accelerate],
    "onnx_models": [onnx_models],
    "fourier": [fourier],
    "overhead": [overhead],
    "startup": [startup, memory],
    "inductor": [inductor],
    "web": [web, web_start],
}


def chart(rows: dict, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "anyshape", "font.size": 10})
    rows = dict(sorted(rows.items(), key=lambda item: -item[1]["speed_up"]))
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    axes = figure.subplots()
    for place, (who, colour) in enumerate(COLOURS.items()):
        heights = [
            row["speed_up"] if who == "anyshape" else min(row["ms"][peer] for peer in PEERS) / row["ms"][who]
            for row in rows.values()
        ]
        places = [index + (place - 1.5) * 0.2 for index in range(len(rows))]
        bars = axes.bar(places, heights, 0.19, color=colour, label=NAMES.get(who, who))
        if who == "anyshape":
            axes.bar_label(bars, fmt="%.2fx", fontsize=9, color=colour, fontweight="bold", padding=2)
    axes.axhline(1, color="#57606a", linewidth=0.8, linestyle=":")
    axes.set_xticks(range(len(rows)), rows, fontsize=9, rotation=35, ha="right", rotation_mode="anchor")
    axes.set_title("Speed on changing shapes (the faster of ONNX Runtime and OpenVINO is 1)", loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.02, y=0.1)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def tables() -> dict[str, str]:
    """By the name of each one's place in docs/performance.md."""
    sections = {}
    for part, writers in SECTIONS.items():
        rows = results.load(part)["rows"]
        sections |= {writer.__name__: writer(rows) if rows else "Not measured." for writer in writers}
    return sections


def main() -> None:
    sections = tables()
    if (main_part := results.load("speed"))["rows"]:
        sections["machine"] = machine(main_part["machine"])
        chart(main_part["rows"], DOCS / "speed.svg")
        fill(DOCS.parent / "README.md", {"headline": headline(main_part["rows"])})
    fill(DOCS / "performance.md", sections)


if __name__ == "__main__":
    main()
