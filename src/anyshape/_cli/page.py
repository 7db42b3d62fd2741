"""The page that `inspect --html` writes. It is built as a tree, so no name from the model can become markup."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from importlib import resources
from typing import Any
from xml.etree.ElementTree import Element, tostring

from anyshape._cli.calls import practical_range
from anyshape._cli.summary import layer_table, overview, short_source
from anyshape._cli.terminal import Report, printable, spell_bytes, spell_sizes
from anyshape._format.formulas import work_out
from anyshape._format.manifest import Size

_ROW, _LANE, _MOST_LANES = 24, 12, 12  # _ROW is also the height of a row in page.css
_PLOT_WIDTH, _PLOT_HEIGHT, _PLOT_LEFT, _PLOT_BOTTOM, _PLOT_POINTS = 340, 190, 64, 26, 48


def page(title: str, report: Report, graph: Sequence[Report]) -> bytes:
    style = Element("style")
    style.text = resources.files("anyshape._cli").joinpath("page.css").read_text(encoding="utf-8")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content="default-src 'none'; style-src 'unsafe-inline'"),
        tag("meta", name="viewport", content="width=device-width"),
        tag("title", title),
        style,
    )
    facts = [
        part
        for name, value in overview(report).items()
        for part in (
            tag("dt", name),
            tag("dd", *(tag("div", x) for x in (value if isinstance(value, list) else [value]))),
        )
    ]
    body = [tag("h1", title), tag("dl", *facts)]
    if plots := list(_memory_plots(report)):
        body += [tag("h2", "Working memory against size"), tag("div", *plots, class_="plots")]
    columns, layers = layer_table(report)
    if layers:
        titles = tag("tr", *(tag("th", name.lstrip(">")) for name in columns))
        cells = (tag("tr", *(tag("td", cell) for cell in layer)) for layer in layers)
        body += [tag("h2", "Precision of each layer"), tag("table", titles, *cells)]
    body += [tag("h2", "Graph"), *_graph(graph, report.get("kernels", []))]
    if "tensors" in report:
        rows = (tag("tr", tag("td", name), tag("td", type, class_="type")) for name, type in report["tensors"].items())
        body += [tag("h2", "Recovered shapes"), tag("table", *rows)]
    html = tag("html", head, tag("body", *body), lang="en")
    return b"<!doctype html>\n" + tostring(html, encoding="unicode", method="html").encode()


def tag(name: str, /, *children: Element | str, **attributes: object) -> Element:
    element = Element(name, {key.rstrip("_").replace("_", "-"): printable(x) for key, x in attributes.items()})
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        else:
            element.text = (element.text or "") + printable(child)
    return element


def _memory_plots(report: Report) -> Iterable[Element]:
    """One for each size, with the others in the middle of their ranges on a log scale."""
    ranges = {name: practical_range(Size(name, *ends)) for name, ends in report["bounds"].items()}
    middle = {name: round(math.sqrt(max(low, 1) * high)) for name, (low, high) in ranges.items() if high > 0}
    for name, (low, high) in ranges.items() if "memory" in report else ():
        values = sorted({round(low + (high - low) * step / _PLOT_POINTS) for step in range(_PLOT_POINTS + 1)})
        needs = [work_out(report["memory"]["formula"], {"threads": 1, **middle, name: value}) for value in values]
        points = [(value, need) for value, need in zip(values, needs) if need is not None and need >= 0]
        if len(points) > 1:
            others = {other: value for other, value in middle.items() if other != name}
            caption = f"{name}, at {spell_sizes(others)}, on one thread" if others else f"{name}, on one thread"
            yield tag("figure", _plot(points), tag("figcaption", caption))


def _plot(points: Sequence[tuple[int, int]]) -> Element:
    first, last, most = points[0][0], points[-1][0], max(max(need for _, need in points), 1)
    right, floor = _PLOT_WIDTH - 24, _PLOT_HEIGHT - _PLOT_BOTTOM

    def x(value: float) -> float:
        return round(_PLOT_LEFT + (right - _PLOT_LEFT) * (value - first) / (last - first), 1)

    def y(need: float) -> float:
        return round(floor - (floor - 12) * need / most, 1)

    parts = []
    for share in (0, 0.5, 1):
        level, value = y(share * most), round(first + share * (last - first))
        parts.append(tag("line", x1=_PLOT_LEFT, x2=right, y1=level, y2=level))
        parts.append(tag("text", spell_bytes(share * most), x=_PLOT_LEFT - 6, y=level + 4, text_anchor="end"))
        parts.append(tag("text", str(value), x=x(value), y=floor + 17, text_anchor="middle"))
    parts.append(tag("polyline", points=" ".join(f"{x(value)},{y(need)}" for value, need in points)))
    parts += [tag("circle", tag("title", f"{n}: {need:,} bytes"), cx=x(n), cy=y(need), r=4) for n, need in points]
    return tag("svg", *parts, width=_PLOT_WIDTH, height=_PLOT_HEIGHT, role="img")


def _graph(graph: Sequence[Report], kernels: Sequence[Report]) -> list[Element]:
    """A row for each op, with its edges drawn down the side. Constants appear where they are used."""
    constants = _constants(graph)
    nodes = [node for node in graph if not any(key in constants for key, _ in node["outputs"])]
    numbers = {key: number for number, key in enumerate(key for node in nodes for key, _ in node["outputs"])}

    def operand(key: Any) -> Element:
        if key in numbers:
            return tag("a", f"%{numbers[key]}", href=f"#v{numbers[key]}")
        return tag("i", constants.get(key, "?"))

    rows, shown = [], set()
    for node in nodes:
        results = [tag("b", f"%{numbers[key]} ", id=f"v{numbers[key]}") for key, _ in node["outputs"]]
        call = [
            *results,
            "= " if results else "",
            _short(node["op"]),
            *(x for key in node["inputs"] for x in (" ", operand(key))),
        ]
        types, step = ", ".join(type for _, type in node["outputs"]), node.get("step")
        kernel = (
            ""
            if step is None
            else f"{step}"
            if step in shown
            else f"{step} {kernels[step]['name'].partition(' -> ')[0]}"
        )
        shown.add(step)
        cells = [
            tag("span", "\u2003" * int(node["depth"]), *call, title=node["op"]),
            tag("span", types, class_="type", title=types),
            tag("span", kernel, class_="" if step is None else f"kernel k{step % 4}", title=kernel),
            tag("span", short_source(node["source"]), class_="source", title=node["source"]),
        ]
        rows.append(tag("div", *cells, class_="row"))
    header = tag(
        "div", *(tag("span", x) for x in ("op", "shape", "kernel" * bool(kernels), "source")), class_="row head"
    )
    legend = "Ops with one kernel number are fused. Views become index arithmetic. Constants are in italics."
    return [tag("p", legend)] * bool(kernels) + [tag("div", _edges(nodes), tag("div", header, *rows), class_="graph")]


def _constants(graph: Sequence[Report]) -> dict[Any, str]:
    """How to show each constant and each view of one: a number as itself, and a weight by its type."""
    labels: dict[Any, str] = {}
    for node in graph:
        kind, _, detail = node["op"].partition("(")
        for key, type in node["outputs"]:
            if kind == "Constant":
                labels[key] = re.sub(r"(\.\d{5})\d+", r"\1", detail.removesuffix(")")) or type
            elif kind in ("Reshape", "Broadcast", "Transpose") and node["inputs"][0] in labels:
                labels[key] = labels[node["inputs"][0]]
    return labels


def _short(op: str) -> str:
    """Without a check's message, or a shape that the next column shows."""
    return re.sub(r"^(Reshape|Broadcast)\(.*|^(Check\(.*?), \([\"'].*(\))$", r"\1\2\3", op)


def _edges(nodes: Sequence[Report]) -> Element:
    """Each value keeps a lane from its op down to its last reader. When lanes run out, its links still lead to it."""
    readers: dict[Any, list[int]] = {}
    for row, node in enumerate(nodes):
        for key in node["inputs"]:
            readers.setdefault(key, []).append(row)
    busy_until = [0] * _MOST_LANES
    width = _LANE * (_MOST_LANES + 1)
    spine = width - _LANE // 2
    spans = [
        (row, readers[key], node) for row, node in enumerate(nodes) for key, _ in node["outputs"] if key in readers
    ]

    def y(row: int) -> int:
        return _ROW * (row + 1) + _ROW // 2

    paths = []
    for row, ends, node in spans:
        steps = [f"M{spine} {y(row)}V{y(row + 1)}"] if row + 1 in ends else []
        far = [end for end in ends if end > row + 1]
        # Inputs come first and may live long, so they leave the inner lanes to the rest.
        lanes = range(_MOST_LANES - 1, _MOST_LANES - 4, -1) if node["op"].startswith("input") else range(_MOST_LANES)
        lane = next((lane for lane in lanes if busy_until[lane] <= row), None)
        if far and lane is not None:
            busy_until[lane], x, bend = far[-1], spine - _LANE * (lane + 1), _ROW // 2
            steps.append(f"M{spine} {y(row)}Q{x} {y(row)} {x} {y(row) + bend}V{y(far[-1]) - bend}")
            steps += [f"M{x} {y(end) - bend}Q{x} {y(end)} {spine} {y(end)}" for end in far]
        paths += [tag("path", d="".join(steps), class_=f"k{(lane or 0) % 4}" if far else "")] if steps else []
    dots = (tag("circle", cx=spine, cy=y(row), r=3) for row in range(len(nodes)))
    return tag("svg", *paths, *dots, width=width, height=y(len(nodes)), aria_hidden="true")
