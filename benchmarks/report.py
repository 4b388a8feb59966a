"""Turn a saved run into the tables of docs/benchmarks.md and the README's chart."""

import argparse
import math
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from . import results
from .plan import CONTENDERS, SECTIONS, Section
from .workloads import WORKLOADS

Json = dict[str, Any]
Table = list[dict[str, str]]

DETAILS: dict[str, tuple[str, Callable[[float], str]]] = {
    "peak_bytes": ("Peak memory", lambda value: f"{value / 1e6:,.0f} MB"),
    "private_bytes": ("Private memory gained", lambda value: f"{value / 1e6:,.0f} MB"),
    "first_batch": ("First batch", "{:.2f} s".format),
    "read_per_sample": ("Read for a sample", lambda value: f"{value / 1e3:,.1f} kB"),
    "from_disk": ("From disk", "{:.0%}".format),
    "padding": ("Padding", "{:.2%}".format),
    "fullness": ("Budget used", "{:.0%}".format),
    "area": ("Crop area", "{:.0%}".format),
    "checked": ("Checked", "{:.1%}".format),
}


def figure(workload: str, result: Json) -> str:
    """A result's main figure to three digits, or why there is none."""
    if "value" not in result:
        return result.get("cannot", "FAILED" if "error" in result else "-")
    mode, value = WORKLOADS[workload].mode, float(f"{result['value']:.3g}")
    if mode == "startup":
        return f"{value:.2f} s ({result['after_imports']:.3f})"
    if mode in ("first_batch", "reopen"):
        return f"{value:.2f} s"
    if mode in ("scan", "cold_scan"):
        return f"{value / 1e9:g} GB/s"
    return f"{value / 1e6:g}M" if value >= 1e6 else f"{value / 1e3:g}k" if value >= 1e3 else f"{value:g}"


def summary(workload: str, result: Json) -> str:
    """One line of progress."""
    details = [
        f"{title.lower()} {show(result[key])}" for key, (title, show) in DETAILS.items() if key in result
    ]
    return f"{result.get('error') or figure(workload, result):<8} {', '.join(details)}"


def _machine(run: Json) -> str:
    versions = ", ".join(" ".join(pair) for pair in sorted(run["versions"].items()))
    text = (
        f"{len(run['cores'])} cores of {run['cpu']}, {run['memory_bytes'] / 2**30:.0f} GiB, {run['system']}, "
        f"Python {run['python']}, {versions}; {run['date']}."
        f" The hypervisor withheld {run.get('stolen', 0):.0%} of the processor time asked for."
    )
    return text + ("" if run["scale"] == 1 else f" Workloads at {run['scale']:g} of their size.")


def _ratios(run: Json, workload: str, ours: tuple[str, ...], peers: tuple[str, ...]) -> str:
    return "; ".join(str(results.ratio(run, workload, each, peers) or "-") for each in ours)


def _section(run: Json, section: Section, workloads: Collection[str]) -> str:
    """Its table, and one of details where it has any. Empty if nothing of it was measured."""
    speeds: Table = []
    details: Table = []
    baseline = "loader" in section.ours and any(key.endswith("/baseline") for key in run["results"])
    for workload in section.workloads:
        names = section.contenders + (("baseline",) if baseline else ())
        found = {CONTENDERS[name].title: results.median(run, workload, name) for name in names}
        if workload not in workloads or not any(found[CONTENDERS[name].title] for name in names):
            continue
        row = {"Workload": f"`{workload}`"} | {title: figure(workload, each) for title, each in found.items()}
        if baseline:
            row["To baseline"] = _ratios(run, workload, ("loader",), ("baseline",))
        if section.peers:
            row["Ratio"] = _ratios(run, workload, section.ours, section.peers)
        speeds.append(row)
        for key in section.details:
            what, show = DETAILS[key]
            cells = {title: show(each[key]) if key in each else "-" for title, each in found.items()}
            details.append({"": f"{what}, `{workload}`" if len(section.workloads) > 1 else what} | cells)
    return "\n\n".join(_table(rows) for rows in (speeds, details) if rows)


def _table(rows: Table, left: int = 1) -> str:
    rule = ["---" if column < left else "--:" for column in range(len(rows[0]))]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [rows[0], rule, *(row.values() for row in rows)])


def _workloads() -> str:
    rows = [
        {
            "Workload": f"`{name}`",
            "Job": each.about,
            "Batch": f"{each.batch_size:,}" if _batched(name) else "-",
        }
        for name, each in WORKLOADS.items()
    ]
    return _table(rows, left=2)


def _gil(run: Json, workloads: Collection[str]) -> str:
    """The share of each workload's processor time under the GIL, from the ticks of all rounds."""
    rows: Table = []
    for workload in workloads:
        row = {}
        for who in ("loader", "baseline"):
            rounds = run["results"].get(f"{workload}/{who}", [])
            held, ticks = (sum(each.get(key, 0) for each in rounds) for key in ("ticks_under_gil", "ticks"))
            if ticks and not WORKLOADS[workload].busy:
                error = math.sqrt(max(held, 1) * (1 - held / ticks)) / ticks
                row[f"{CONTENDERS[who].title}: under the GIL"] = f"{held / ticks:.1%} ± {error:.1%}"
                row[f"{CONTENDERS[who].title}: most cores"] = f"{ticks / max(held, 1):.0f}"
        rows += [{"Workload": f"`{workload}`"} | row] if row else []
    titles = dict.fromkeys((title for row in rows for title in row), "-")
    return _table([titles | row for row in rows]) if rows else ""


def _batched(name: str) -> bool:
    return (
        WORKLOADS[name].mode not in ("write", "scan", "cold_scan", "compute", "reopen") and name != "buckets"
    )


def markdown(run: Json, sections: Collection[str] = SECTIONS, workloads: Collection[str] = WORKLOADS) -> str:
    """The tables as a run prints them. A section appears only if one of ours was measured in it."""
    parts = [_machine(run)]
    for name in sections:
        section = SECTIONS[name]
        measured = [each for each in workloads if any(results.median(run, each, who) for who in section.ours)]
        if tables := _section(run, section, measured):
            parts += [f"### {name}", tables]
    if table := _gil(run, workloads):
        parts += ["### gil", table]
    return "\n\n".join(parts) + "\n"


def fill(page: str, run: Json) -> str:
    """The page with whatever lies between `<!-- NAME -->` and `<!-- end -->` written anew."""
    parts = {name: _section(run, section, WORKLOADS) or "Not measured." for name, section in SECTIONS.items()}
    parts |= {
        "machine": _machine(run),
        "workloads": _workloads(),
        "gil": _gil(run, WORKLOADS) or "Not measured.",
    }
    for name, text in parts.items():
        marked = re.search(rf"<!-- {name} -->(.*?)<!-- end -->", page, re.DOTALL)
        if not marked:
            raise SystemExit(f"The page has no place marked <!-- {name} -->")
        page = f"{page[: marked.start(1)]}\n\n{text}\n\n{page[marked.end(1) :]}"
    return page


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("results", type=Path, nargs="?", default=Path("build/bench/results.json"))
    parser.add_argument(
        "--docs", type=Path, metavar="FOLDER", help="update benchmarks.md and benchmark.png there"
    )
    options = parser.parse_args()
    run = results.load(options.results)
    print(markdown(run), end="")
    if options.docs:
        from .chart import draw

        page = options.docs / "benchmarks.md"
        page.write_text(fill(page.read_text(), run))
        draw(run, options.docs / "benchmark.png")


if __name__ == "__main__":
    main()
