"""One picture of the headline rows: a panel for each, with its own linear scale."""

import math
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.job import more_is_better
from benchmarks.results import Measured, Results
from benchmarks.rows import HEADLINES
from benchmarks.tables import METRICS, number

_COLOURS = {"station": "#0b62a4", "aioquic": "#86bbe0", "bare": "#dddddd"}
_PEER_COLOUR = "#9a9a9a"
_COLUMNS = 3


def draw(results: Results, path: Path) -> bool:
    """False if no row of the run belongs in it."""
    panels = [
        (each, metric)
        for name, metric in HEADLINES.items()
        if (each := results.rows.get(name)) and any(each.spread(c, metric) for c in each.cells)
    ]
    if not panels:
        return False
    columns, lines = min(_COLUMNS, len(panels)), math.ceil(len(panels) / _COLUMNS)
    figure = Figure(figsize=(3.7 * columns, 1.75 * lines + 0.4), layout="constrained")
    for place, (measured, metric) in enumerate(panels, 1):
        _panel(figure.add_subplot(lines, columns, place), measured, metric)
    figure.supxlabel("Bars are medians; lines span the samples.", fontsize=9, color="#555555")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
    return True


def _panel(axes: Axes, measured: Measured, metric: str) -> None:
    cases, widest = [case for case in measured.row.cases if not case.commit], 0.0
    for place, case in enumerate(cases):
        spread = measured.spread(case.name, metric)
        if spread is None:
            why = "failed" if measured.cells[case.name].failed else "left out"
            axes.text(0, place, f" {why}", va="center", fontsize=9)
            continue
        axes.barh(place, spread.median, color=_COLOURS.get(case.name, _PEER_COLOUR), height=0.7)
        axes.plot([spread.low, spread.high], [place, place], color="black", linewidth=1)
        axes.text(spread.high, place, f" {number(spread.median)}", va="center", fontsize=9)
        widest = max(widest, spread.high)
    better = "more" if more_is_better(metric) else "less"
    title = f"{measured.row.path}: {measured.row.title}\n"
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold", pad=3)
    note = f"{METRICS[metric]} ({better} is better)"
    axes.text(0, 1.02, note, transform=axes.transAxes, fontsize=9, color="#555555")
    axes.set_yticks(range(len(cases)), [case.title.replace(", ", ",\n") for case in cases])
    axes.set(xticks=[], xlim=(0, widest * 1.35), ylim=(len(cases) - 0.5, -0.6))
    axes.tick_params(length=0, labelsize=8.5)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
