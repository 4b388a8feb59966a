"""The README's chart: for each workload, our rate over the best peer's."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from . import results
from .plan import CONTENDERS, SECTIONS
from .report import figure

Json = dict[str, Any]
AHEAD, LEVEL, BEHIND, INK = "#d9480f", "#c9ccd3", "#5c677d", "#333333"
AXIS_END = 10  # A longer bar is cut here, and ends in an arrow.
_VARIANTS = {"fast": ", fast=True", "buffer": ", with a buffer", "concat": ', "concat"'}


@dataclass(frozen=True)
class _Bar:
    name: str
    ratio: results.Ratio | None
    rates: str


def _bars(run: Json) -> list[_Bar]:
    bars = []
    for section in (section for section in SECTIONS.values() if section.charted):
        peers = section.peers
        for workload in section.workloads:
            found = {name: results.median(run, workload, name) for name in section.contenders}
            best = max(peers, key=lambda name: found[name].get("value", 0))
            peer = f"{CONTENDERS[best].title.split()[0].rstrip(',')} {figure(workload, found[best])}"
            for ours in section.ours:
                ratio = results.ratio(run, workload, ours, peers)
                rates = f"{figure(workload, found[ours])}; {peer}" if ratio else "not measured"
                bars.append(_Bar(workload + _VARIANTS.get(ours, ""), ratio, rates))
    return bars


def _panel(panel: Axes, bars: list[_Bar], rows: int) -> None:
    for row, bar in enumerate(bars):
        if bar.ratio:
            ratio, least, most = bar.ratio
            colour = LEVEL if bar.ratio.is_level else AHEAD if ratio >= 1 else BEHIND
            panel.barh(row, min(ratio, AXIS_END), 0.68, color=colour)
            if ratio > AXIS_END:
                panel.plot(AXIS_END + 0.15, row, ">", color=AHEAD, markersize=7)
            else:
                panel.plot([least, min(most, AXIS_END)], [row, row], color=INK, linewidth=1)
            label = f"{ratio:.2f}x" if ratio < 1.1 else f"{ratio:.1f}x" if ratio < 100 else f"{ratio:.0f}x"
            end = max(min(most, AXIS_END + 0.4), 1) + 0.2
            panel.text(end, row, label, va="center", fontsize=9, weight="bold", color=INK)
        panel.text(AXIS_END + 3.6, row, bar.rates, va="center", fontsize=8, color="#666666")
    panel.axvline(1, color=INK, linewidth=0.8)
    panel.set_yticks(range(len(bars)), [bar.name for bar in bars])
    panel.set_xticks([1, 5, AXIS_END], ["1x", "5x", f"{AXIS_END}x"])
    panel.set(xlim=(0, 2 * AXIS_END), ylim=(rows - 0.5, -0.5))
    panel.tick_params(length=0, labelsize=9)
    panel.spines[:].set_visible(False)


def draw(run: Json, path: Path) -> None:
    bars = _bars(run)
    rows = (len(bars) + 1) // 2
    canvas = Figure(figsize=(10, 0.8 + 0.26 * rows), layout="constrained")
    for panel, part in zip(canvas.subplots(1, 2), (bars[:rows], bars[rows:])):
        _panel(panel, part, rows)
    canvas.suptitle(
        f"Loader's speed over the fastest peer's, its spread over rounds, and the samples a second of both, "
        f"on {len(run['cores'])} cores of {run['cpu']}",
        x=0.01,
        ha="left",
        fontsize=10,
        color=INK,
    )
    canvas.savefig(path, dpi=130, facecolor="white")
