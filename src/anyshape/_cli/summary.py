"""What there is to say about an `.ash` file, as data and as lines for people."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from anyshape import _native
from anyshape._cli.terminal import Report, spell_bytes, spell_sizes
from anyshape._format.image import Contents, read_image
from anyshape._pipelines.bundle import read_description
from anyshape._runtime.signature import TensorInfo, inputs_of, outputs_of

_LONGEST_FORMULA = 400
_MOST_SIZES = 8


def describe_file(path: Path) -> Report:
    """Runs none of the file's code."""
    image = memoryview(_native.open_image(path))
    contents = read_image(image)
    report = {"path": str(path), **_describe_entry(contents)}
    if (description := read_description(image)) is not None:
        later = {name: _describe_entry(read_image(image, n)) for n, name in enumerate(contents.entry_names) if n}
        report |= {"task": description.task, "source": description.source, "entry": contents.entry_names[0]}
        report["later_entries"] = later
    return report


def _as_callers_see(tensors: Sequence[Any], infos: Sequence[TensorInfo]) -> list[Report]:
    """A list is described by its items, and not by the tensors that pack it."""
    return [
        asdict(tensor) | ({"dims": info.dims, "list_depth": info.list_depth} if info.list_depth else {})
        for tensor, info in zip(tensors, infos)
    ]


def _describe_entry(contents: Contents) -> Report:
    manifest = contents.manifest
    halves = manifest.notes.get("half_states", ())
    return {
        "signature": manifest.signature,
        "bounds": {size.name: [size.low, size.high] for size in manifest.sizes},
        "inputs": _as_callers_see(manifest.inputs, inputs_of(manifest)),
        "results": _as_callers_see(manifest.results, outputs_of(manifest)),
        "states": [
            {"name": state.name, "dtype": "f16" if state.name in halves else state.dtype, "dims": state.dims}
            for state in manifest.states
        ],
        "content_hash": contents.content_hash,
        "format_version": contents.format_version,
        "targets": list(contents.targets),
        "file_bytes": contents.file_bytes,
        "weight_bytes": contents.weight_bytes,
        "code_bytes": contents.code_bytes,
        "memory": asdict(manifest.memory),
        "kernels": [asdict(step) for step in manifest.steps],
        **{name: note for name, note in manifest.notes.items() if name not in ("graph", "half_states", "ties")},
    }


def overview(report: Report) -> dict[str, Any]:
    """Each field is a line or a list of lines. Those that the report lacks are left out."""
    if "task" not in report:
        return _entry_overview(report)
    whole = ("targets", "file", "content hash")
    fields = {"task": f"{report['task']}, with {report['source']}"}
    for entry, part in _entries(report).items():
        own = _entry_overview(part)
        fields |= {f"{entry} {name}": value for name, value in own.items() if name not in whole}
    return fields | {name: value for name, value in _entry_overview(report).items() if name in whole}


def _entries(report: Report) -> dict[str, Report]:
    return {report.get("entry", ""): report, **report.get("later_entries", {})}


def _entry_overview(report: Report) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "signature": report["signature"],
        "bounds": ", ".join(spell_range(name, *ends) for name, ends in report["bounds"].items()),
        "from data": _first_few([_data_dependent(size) for size in report.get("born", ())]),
        "where": _first_few([f"{name} = {_cut(text)}" for name, text in report.get("formulas", {}).items()]),
    }
    if "content_hash" in report:
        states = report["states"]
        code = sum(report["code_bytes"].values())
        fields |= {
            "state": [f"{x['name']}: {x['dtype']}[{', '.join(map(str, x['dims']))}]" for x in states[:4]]
            + [f"and {len(states) - 4} more"] * (len(states) > 4),
            "memory": _memory(report["memory"]),
            "targets": ", ".join(report["targets"]),
            "file": f"{spell_bytes(report['file_bytes'])}: {spell_bytes(report['weight_bytes'])} of weights, "
            f"{spell_bytes(code)} of code in {len(report['kernels'])} kernel calls; format {report['format_version']}",
            "content hash": report["content_hash"],
        }
    for name, lines in [
        ("verification", _verification),
        ("tolerance", _tolerance),
        ("weights", _weights),
        ("buckets", _buckets),
        ("delegation", _delegation),
    ]:
        fields[name] = lines(report[name]) if report.get(name) else None
    if fields["tolerance"] and fields["verification"] and report["verification"]["compared"]:
        fields["verification"][0] = f"in float32, {fields['verification'][0]}"
    return {name: value for name, value in fields.items() if value}


def layer_table(report: Report) -> tuple[list[str], list[list[str]]]:
    """The columns and the rows of what `tolerance=` chose. A name that starts with `>` is that of numbers."""
    rows = [
        [x["name"], x["precision"], spell_share(x["error"]) * bool(x["error"]), short_source(x["source"]), x["reason"]]
        for entry in _entries(report).values()
        for x in entry.get("tolerance", {}).get("layers", ())
    ]
    return ["layer", "precision", ">its error", "source", "why float32"], rows


def spell_share(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"


def spell_range(name: str, low: int | None, high: int | str | None) -> str:
    if high is None:
        return name if low is None else f"{name} >= {low}"
    return f"{name} <= {high}" if low is None else f"{low} <= {name} <= {high}"


def short_source(source: str) -> str:
    """`model.py:12: x = f(x)`, without the file's folder."""
    place, colon, rest = source.partition(".py:")
    return place.rpartition("/")[2] + colon + rest if colon else source


def _data_dependent(size: Report) -> str:
    ends = spell_range(size["name"], size["low"], size["limit"] or size["high"])
    return f"{ends}, from {short_source(size['source']) or 'an unknown place'}"


def _cut(formula: str) -> str:
    return formula if len(formula) <= _LONGEST_FORMULA else f"{formula[:_LONGEST_FORMULA]} ... (--json has all of it)"


def _first_few(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_SIZES
    return lines[:_MOST_SIZES] + [f"and {more} more (--json has them all)"] * (more > 0)


def _memory(memory: Report) -> list[str]:
    if memory["unbounded_size"]:
        return [f"no bound, since data decides '{memory['unbounded_size']}'"]
    formula = _cut(memory["formula"])
    lines = [f"{'' if memory['exact'] else 'at most '}{formula} bytes"]
    if memory["ceiling"] is not None:
        extra = memory["ceiling_per_thread"]
        lines.append(
            f"never more than {spell_bytes(memory['ceiling'])}" + f" and {spell_bytes(extra)} a thread" * bool(extra)
        )
    return lines


def _verification(note: Report) -> list[str]:
    shapes = "; ".join(dict.fromkeys(map(spell_sizes, note["compared"])))
    verdict = f"matches eager at {shapes}" if note["compared"] else "WARNING: no call could be compared with eager"
    return [verdict, *(f"unverified: {what}" for what in note["unverified"])]


def _tolerance(note: Report) -> list[str]:
    counts = Counter(layer["precision"] for layer in note["layers"])
    basis = note["basis"] if note["basis"] == "made-up inputs" else f"the {note['basis']} and variations"
    measured = f"{spell_share(note['error'])} measured, and {spell_share(note['with_margin'])} with the margin"
    return [
        f"{100 * note['tolerance']:g}% allowed; at most {measured}",
        f"measured in {note['calls']} calls, on {basis}",
        "layers: " + (", ".join(f"{count} in {name}" for name, count in counts.most_common()) or "none to round"),
    ]


def _weights(note: Report) -> list[str]:
    return [f"{note['count']} rounded to {note['type']}, relative error at most {note['worst_relative_error']:.2%}"]


def _buckets(note: Report) -> list[str]:
    waste = f"{note['waste']:.0%} of the work is padding, over {note['basis']}"
    return [*map(spell_sizes, note["sizes"]), waste] + ["larger calls run unpadded"] * (not note["covers_bounds"])


def _delegation(note: Report) -> list[str]:
    lines = [f"{note['engine']} does {note['share']:.0%} of the work"]
    for part in note["subgraphs"]:
        ops = ", ".join(f"{count} {op}" for op, count in part["ops"].items())
        buckets = f", in {len(part['buckets'])} buckets" if part["buckets"] else ""
        lines.append(f"delegated: {ops}, from {short_source(part['from'])} to {short_source(part['to'])}{buckets}")
    return lines + [f"kept: {x['count']} {x['op']} at {short_source(x['source'])}: {x['reason']}" for x in note["kept"]]
