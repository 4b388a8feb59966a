"""Turn a saved run into Markdown tables, which are printed, and a chart."""

import argparse
import json
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .plan import CONTENDERS, SECTIONS, Section
from .workloads import WORKLOADS

Json = dict[str, Any]


def load(path: Path) -> Json:
    run = json.loads(path.read_text())
    if run.get("version") != 1:
        raise SystemExit(f"{path} was not saved by this version of the benchmark")
    return run


def figure(result: Json) -> str:
    """A result's main figure to three digits, or why there is none."""
    if "value" not in result:
        return result.get("cannot", "FAILED" if "error" in result else "-")
    if "after_imports" in result:
        return f"{result['value']:.2f} s ({result['after_imports']:.3f})"
    value = float(f"{result['value']:.3g}")
    return f"{value / 1e6:g}M" if value >= 1e6 else f"{value / 1e3:g}k" if value >= 1e3 else f"{value:g}"


def summary(result: Json) -> str:
    """One line of progress."""
    text = result.get("error") or figure(result)
    if "trials" in result:
        low, high = (figure({"value": result[end]}) for end in ("min", "max"))
        text += f"/s ({low} to {high} in {result['trials']})"
    if "peak_bytes" in result:
        text += f", {_memory(result)} MiB"
    if "from_disk" in result:
        text += f", {result['from_disk']:.0%} from disk"
    return text


def results_of(run: Json, section: Section, workload: str) -> dict[str, Json]:
    return {name: run["results"].get(f"{section.mode}/{workload}/{name}", {}) for name in section.contenders}


def ratio(section: Section, results: dict[str, Json], ours: str) -> float | None:
    """Our rate over the best peer's. None where a peer failed, since it might have been the best."""
    rates = [results[peer]["value"] for peer in section.peers if "value" in results[peer]]
    if not rates or "value" not in results[ours] or any("error" in results[peer] for peer in section.peers):
        return None
    return results[ours]["value"] / max(rates)


def markdown(run: Json, sections: Iterable[str] = SECTIONS, workloads: Iterable[str] = WORKLOADS) -> str:
    parts = [_machine(run)]
    for name in sections:
        section = SECTIONS[name]
        rows = {
            workload: results
            for workload in workloads
            if workload in section.workloads and any((results := results_of(run, section, workload)).values())
        }
        if rows:
            parts += [f"### {section.title}", *_speed_table(section, rows)]
        if rows and name == "main":
            parts += ["Peak memory in MiB.", _memory_table(section, rows)]
    return "\n\n".join(parts) + "\n"


def _machine(run: Json) -> str:
    versions = {pair for result in run["results"].values() for pair in result.get("versions", {}).items()}
    return (
        f"{len(run['cores'])} cores of {run['cpu']}, {run['memory_bytes'] / 2**30:.0f} GiB, {run['system']}, "
        f"Python {run['python']}, {', '.join(' '.join(pair) for pair in sorted(versions))}; {run['date']}."
        + f" The hypervisor withheld {run.get('stolen', 0):.0%} of the processor time asked for."
        + ("" if run["scale"] == 1 else f" Workloads at {run['scale']:g} of their size.")
    )


def _speed_table(section: Section, rows: dict[str, dict[str, Json]]) -> tuple[str, str]:
    timed = section.mode == "first_batch"
    table = []
    for workload, results in rows.items():
        cells = {"Workload": f"`{workload}`"}
        cells |= {CONTENDERS[name].title: figure(result) for name, result in results.items()}
        ratios = [] if timed else [ratio(section, results, ours) for ours in section.ours]
        if ratios:
            cells["Ratio to best peer"] = ", ".join(f"{value:.2f}x" if value else "-" for value in ratios)
        if target := section.targets.get(workload):
            missed = any(value and value < target for value in ratios)
            cells["Target"] = f"{target:g}x" + (" (missed)" if missed else "")
        table.append(cells)
    unit = "Median seconds, and in brackets those after imports." if timed else "Median records a second."
    return unit, _table(table)


def _memory_table(section: Section, rows: dict[str, dict[str, Json]]) -> str:
    names = section.ours + section.peers
    return _table(
        [
            {"Workload": f"`{workload}`"} | {CONTENDERS[name].title: _memory(results[name]) for name in names}
            for workload, results in rows.items()
        ]
    )


def _memory(result: Json) -> str:
    return f"{result['peak_bytes'] / 2**20:.0f}" if "peak_bytes" in result else "-"


def _table(rows: list[dict[str, str]]) -> str:
    widths = {title: max(len(title), *(len(row[title]) for row in rows)) for title in rows[0]}
    rule = {
        title: "-" * (width - 1) + ("-" if title == "Workload" else ":") for title, width in widths.items()
    }

    def line(row: dict[str, str]) -> str:
        cells = (
            (str.ljust if title == "Workload" else str.rjust)(row[title], width)
            for title, width in widths.items()
        )
        return f"| {' | '.join(cells)} |"

    return "\n".join(map(line, [{title: title for title in widths}, rule, *rows]))


def chart(run: Json, path: Path) -> None:
    """A panel a workload, each on its own linear scale, because rates differ a thousandfold."""
    from matplotlib.figure import Figure

    section = SECTIONS["main"]
    bars = {
        "torch_tfrecord": ["loader"],
        "tf.data": ["tf.data"],
        "DALI": ["dali"],
        "tfrecord": ["tfrecord0", "tfrecord2"],
    }
    canvas = Figure(figsize=(9, 3.2), layout="constrained")
    panels = canvas.subplots(2, 4, sharey=True).ravel()
    for panel, workload in zip(panels, section.workloads):
        results = results_of(run, section, workload)
        best = [
            max((results[name] for name in names), key=lambda result: result.get("value", 0))
            for names in bars.values()
        ]
        rates = [result.get("value", 0) for result in best]
        drawn = panel.barh(list(bars), rates, color=["#d9480f"] + 3 * ["#9aa5b1"])
        panel.bar_label(drawn, list(map(figure, best)), padding=3, fontsize=9, color="#333")
        lead = ratio(section, results, "loader")
        panel.set_title(workload + (f": {lead:.1f}x" if lead else ""), loc="left", fontsize=10, weight="bold")
        panel.set(xlim=(0, 1.35 * max(rates) or 1), ylim=(len(bars) - 0.5, -0.5), xticks=[])
        panel.tick_params(length=0, labelsize=9)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    note = f"Records a second, and the ratio to the best peer, on {len(run['cores'])} cores of {run['cpu']}."
    panels[-1].set_axis_off()
    panels[-1].text(
        0, 0.5, textwrap.fill(note, 28), transform=panels[-1].transAxes, va="center", fontsize=9, color="#555"
    )
    canvas.savefig(path, dpi=130, facecolor="white")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("results", type=Path, nargs="?", default=Path("build/bench/results.json"))
    parser.add_argument("--chart", type=Path, help="a .png or .svg file to write")
    options = parser.parse_args()
    saved = load(options.results)
    print(markdown(saved), end="")
    if options.chart:
        chart(saved, options.chart)
