"""The layers' results as tables and a chart."""

import statistics
from collections.abc import Iterable
from pathlib import Path

from harness import Row, table
from layers import Result
from race import Entry
from shapes import BITS, SHAPES
from switchyard_layer import BUFFERS, IN_PLACE, OURS

COLOURS = {
    OURS: "#0072B2",
    "transformers": "#E69F00",
    "Eigen": "#009E73",
    "oneDNN": "#CC79A7",
    "ggml": "#999999",
    "ONNX Runtime": "#D55E00",
}
ABSENT = "–"


def ms(seconds: float) -> str:
    return f"{1000 * seconds:.{2 if seconds < 0.002 else 1 if seconds < 0.1 else 0}f}"


def percent(error: float) -> str:
    return f"{error:.2%}" if error >= 1e-4 else f"{error:.0e}"


def versus(entries: dict[str, Entry], name: str) -> str:
    if name not in entries:
        return ABSENT
    return f"{ms(entries[name].seconds)} ({entries[name].seconds / entries[OURS].seconds:.2f}x)"


def by_type(results: list[Result]) -> dict[str, list[Result]]:
    return {dtype: found for dtype in BITS if (found := [r for r in results if r.dtype == dtype])}


def entrants(results: list[Result]) -> list[str]:
    return [name for name in COLOURS if any(name in r.forward for r in results)]


def progress(result: Result) -> str:
    """Every contender's time, error and setting."""
    lines = [f"{result.shape}, {result.dtype}: the limit is {ms(result.limit)} ms"]
    for suffix, entries in (("", result.forward), (", with backward", result.with_backward)):
        for name, entry in entries.items():
            line = f"  {name + suffix:28}{ms(entry.seconds):>7} ms  error {percent(entry.error):6} {entry.setting}"
            lines.append(line.rstrip())
    return "\n".join(lines)


def shapes_table(results: list[Result]) -> str:
    rows = [
        [
            name,
            str(s.experts),
            f"{s.d_model} × {s.d_ff}",
            "gated GELU" if s.gated else "ReLU",
            str(s.top_k),
            str(s.tokens),
        ]
        for name, s in SHAPES.items()
        if any(r.shape == name for r in results)
    ]
    return table(["shape", "experts", "d_model × d_ff", "activation", "choices", "tokens"], rows)


def forward_table(dtype: str, results: list[Result]) -> str:
    peers = entrants(results)[1:]

    def row(r: Result) -> Row:
        ours, *others = (
            f"{ms(r.forward[name].seconds)} ({r.limit / r.forward[name].seconds:.0%})"
            for name in (OURS, BUFFERS, IN_PLACE)
        )
        return [r.shape, ms(r.limit), f"**{ours}**", *others, *(versus(r.forward, peer) for peer in peers)]

    rate = statistics.median(r.operations for r in results) / 1e9
    bandwidth = statistics.median(r.bandwidth for r in results) / 1e9
    unit = "GOP/s" if dtype == "int8" else "GFLOP/s"
    return f"### {dtype}\n\nThe machine gave {rate:.0f} {unit} and {bandwidth:.1f} GB/s.\n\n" + table(
        ["shape", "limit", OURS, BUFFERS, IN_PLACE, *peers], [row(r) for r in results]
    )


def backward_table(results: list[Result]) -> str:
    header = ["shape"]
    rows = {r.shape: [r.shape] for r in results}
    for dtype, found in by_type(results).items():
        header += [f"{OURS}, {dtype}", f"transformers, {dtype}"]
        for r in found:
            rows[r.shape] += [f"**{ms(r.with_backward[OURS].seconds)}**", versus(r.with_backward, "transformers")]
    return "### Forward and backward\n\n" + table(header, list(rows.values()))


def errors_table(results: list[Result]) -> str:
    def worst(races: Iterable[dict[str, Entry]], name: str) -> str:
        errors = [entries[name].error for entries in races if name in entries]
        return percent(max(errors)) if errors else ABSENT

    names = [OURS, IN_PLACE, *entrants(results)[1:]]
    rows = [
        [dtype, *(worst((r.forward for r in found), name) for name in names)]
        for dtype, found in by_type(results).items()
    ]
    caption = "The norm of the output's difference from a float32 reference, over that reference's, at the worst shape."
    return f"### Errors\n\n{caption}\n\n" + table(["type", *names], rows)


def report(results: list[Result]) -> str:
    parts = [shapes_table(results), *(forward_table(dtype, found) for dtype, found in by_type(results).items())]
    if trained := [r for r in results if r.with_backward]:
        parts.append(backward_table(trained))
    return "\n".join([*parts, errors_table(results)])


def draw(results: list[Result], file: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    panels = by_type(results)
    figure = Figure(figsize=(9, 0.6 + 2 * len(panels)), layout="constrained")
    bars = {}
    for axes, (dtype, found) in zip(figure.subplots(len(panels), squeeze=False)[:, 0], panels.items(), strict=True):
        names = entrants(found)
        for place, name in enumerate(names):
            shares = {i: 100 * r.limit / r.forward[name].seconds for i, r in enumerate(found) if name in r.forward}
            places = [i + 0.14 * (place - (len(names) - 1) / 2) for i in shares]
            bars[name] = axes.bar(places, list(shares.values()), 0.13, color=COLOURS[name])
        axes.set_xticks(range(len(found)), [r.shape for r in found])
        axes.set(ylim=(0, max(100, axes.get_ylim()[1])), ylabel="% of the limit", title=f"Forward pass in {dtype}")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(bars.values(), bars.keys(), loc="outside lower center", ncols=len(bars), frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "peers"}):
        figure.savefig(file, metadata={"Date": None})
