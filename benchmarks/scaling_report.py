"""The tables and the plot of ``benchmarks.scaling``."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from benchmarks.scaling_workloads import Case

Series = dict[int, dict[str, dict[str, float]]]
"""By size and stage, ``seconds`` and ``mb``."""
Results = dict[Case, dict[str, Series]]
"""By case, and ``"stock"`` or ``"fast"``."""

_QUANTITIES = {"seconds": "CPU seconds", "mb": "added memory at the peak, MB"}
_COLOURS = {"prepare": "#009e73", "convert": "#cc79a7", "lower": "#0072b2", "emit": "#d55e00"}


def _figure(value: float) -> str:
    return f"{value:.2f}" if value < 10 else f"{value:,.1f}" if value < 100 else f"{value:,.0f}"


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _table(case: Case, modes: dict[str, Series]) -> str:
    columns = [(mode, size) for mode, series in modes.items() for size in series]
    low, high = min(modes["fast"]), max(modes["fast"])
    head = [case.title, *(f"{mode}, {size:,}" for mode, size in columns), f"{high:,} / {low:,}"]
    lines = [_row(head), _row(["---", *["--:"] * (len(head) - 1)])]
    for key, unit in (("seconds", "s"), ("mb", "MB")):
        for stage in modes["fast"][low]:
            values = [_figure(modes[mode][size][stage][key]) for mode, size in columns]
            ratio = modes["fast"][high][stage][key] / modes["fast"][low][stage][key]
            lines.append(_row([f"{stage}, {unit}", *values, f"{ratio:.1f}"]))
    return "\n".join(lines)


def tables(results: Results) -> str:
    """One Markdown table for each case. The last column is the growth with fastpasses."""
    return "\n\n".join(_table(case, modes) for case, modes in results.items())


def _draw(axes: Any, modes: dict[str, Series], key: str) -> None:
    for mode, series in modes.items():
        style = {"linestyle": "--", "markerfacecolor": "white"} if mode == "stock" else {}
        for stage in series[min(series)]:
            values = [costs[stage][key] for costs in series.values()]
            label = f"{stage}, {mode}"
            axes.loglog([*series], values, marker="o", color=_COLOURS[stage], label=label, **style)
    sizes = sorted(modes["fast"])
    start = min(cost[key] for cost in modes["fast"][sizes[0]].values()) / 2
    guide = [start * size / sizes[0] for size in sizes]
    axes.loglog(sizes, guide, color="0.6", linestyle=":", label="linear growth")
    ticks = sorted({size for series in modes.values() for size in series})
    axes.set_xticks(ticks, [f"{size:,}" for size in ticks])
    axes.set_xticks([], minor=True)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.tick_params(axis="y", which="minor", labelleft=False)
    axes.grid(alpha=0.3)


def plot(results: Results, path: Path) -> None:
    """Draw time above memory, with a column for each case."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3.4 * len(results) + 1.8, 6), layout="constrained")
    grid = figure.subplots(2, len(results), squeeze=False, sharex="col", sharey="row")
    for row, (key, label) in zip(grid, _QUANTITIES.items(), strict=True):
        row[0].set_ylabel(label)
        for axes, modes in zip(row, results.values(), strict=True):
            _draw(axes, modes, key)
    for case, top, bottom in zip(results, *grid, strict=True):
        top.set_title(case.title)
        bottom.set_xlabel(case.unit)
    lines = {line.get_label(): line for axes in grid[0] for line in axes.lines}
    figure.legend(lines.values(), lines, loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)
