"""One command for each function of `tools`, which is imported late so that `--help` is quick."""

from dataclasses import asdict
from typing import Any

import click

from .._version import __version__
from . import options
from .output import BAD_DATA, counted, jsonable, reported, say, say_inspection, say_json, shortened


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="torch-tfrecord")
def main() -> None:
    """Look inside, check, repair and convert TFRecord files.

    FILES are paths, folders, globs, shard specs such as train@8, or URLs. The exit status is 1 for bad data
    and 2 for bad usage.
    """


@main.command()
@options.files
@click.option("--sample", default=8192, type=click.IntRange(1), help="About the most records to read.")
@options.split
@options.as_json
@options.common
def inspect(as_json: bool, **arguments: Any) -> int:
    """Say what the data holds, and print Python that loads it."""
    from .. import tools

    report = tools.inspect(**arguments)
    if as_json:
        say_json(jsonable(asdict(report), arguments["limits"]), indent=2)
    else:
        say_inspection(report, arguments["limits"])
    return BAD_DATA * bool(report.damage)


@main.command()
@options.files
@click.option("-n", default=5, type=click.IntRange(0), help="How many records.")
@options.at
@options.features("Print only these.")
@click.option("--full", is_flag=True, help="Print long lists and bytes values too, rather than their size.")
@options.split
@options.common
def head(full: bool, **arguments: Any) -> None:
    """Print records as JSON lines."""
    from .. import tools

    for record in tools.head(**arguments):
        shown = record if full else {key: shortened(values) for key, values in record.items()}
        say_json(jsonable(shown, arguments["limits"], full=full))


@main.command()
@options.files
@click.option("-o", "--output", default="preview.png", help="The PNG to write.")
@click.option("-n", default=24, type=click.IntRange(1), help="How many records.")
@options.at
@click.option("--size", default=192, type=click.IntRange(16), help="The side of each picture, in pixels.")
@options.pictures
@options.split
@options.force
@options.common
def preview(**arguments: Any) -> None:
    """Draw a contact sheet, with labels, boxes, masks and keypoints."""
    from .. import tools
    from .._storage.places import shown

    tools.preview(**arguments)
    say(f"Wrote {shown(arguments['output'])}")


@main.command()
@options.files
@click.option("--images", is_flag=True, help="Also decode every encoded image.")
@options.as_json
@options.common
@options.parallel
def verify(as_json: bool, **arguments: Any) -> int:
    """Check every record's CRCs, and list each fault."""
    from .. import tools

    report = tools.verify(**arguments)
    if as_json:
        say_json(asdict(report), indent=2)
    else:
        for fault in report.faults:
            say(str(fault))
        images = f", {counted(report.images, 'image')} decoded" * arguments["images"]
        records, faults = counted(report.records, "intact record"), counted(len(report.faults), "fault")
        say(f"{counted(report.files, 'file')}, {records}{images}, {faults}")
    return BAD_DATA * (not report.ok)


@main.command()
@click.argument("source")
@click.argument("dest")
@options.force
@options.common
def repair(**arguments: Any) -> None:
    """Copy the intact records of SOURCE to DEST, and list what was lost."""
    from .. import tools

    report = tools.repair(progress=True, **arguments)
    for fault in report.lost:
        say(f"Lost {'the rest' if fault.size is None else counted(fault.size, 'byte')}: {fault}")
    ending = "" if report.lost else "; nothing was lost"
    say(f"Wrote {counted(report.records, 'record')} to {report.path}{ending}")


@main.command()
@options.files
@click.option("--sidecar", is_flag=True, help="Also write NAME.idx beside each file, for DALI and tfrecord.")
@click.option("--folder", help="Write the sidecars here instead.")
@click.option("--seek-points/--no-seek-points", default=True, help="With --sidecar, note those of JPEGs too.")
@click.option(
    "--field", "fields", multiple=True, help="Also scan this feature or group, for views. Repeatable."
)
@options.common
@options.parallel
def index(**arguments: Any) -> None:
    """Index files now, so that the first read does not have to."""
    from .. import tools

    done = tools.index(**arguments)
    for entry in done:
        for path in filter(None, [entry.sidecar, entry.scan_sidecar, entry.seek_sidecar]):
            say(f"Wrote {path}")
    say(f"Indexed {counted(sum(entry.records for entry in done), 'record')} in {counted(len(done), 'file')}")


@main.command()
@click.option(
    "--prune", is_flag=True, help="Remove the entries of files that are gone, and those past the cap."
)
@click.option(
    "--max-bytes", type=options.Size(), help="Prune down to this size; 0 for all that is not in use."
)
@options.as_json
def cache(as_json: bool, prune: bool, max_bytes: int | None) -> None:
    """List the cache of indexes, scans and plans, or prune it."""
    from .. import tools

    with reported([]):
        report = tools.cache(prune=prune, max_bytes=max_bytes)
    if as_json:
        say_json(asdict(report), indent=2)
        return
    say(f"{'kind':<10}{'entries':>10}{'bytes':>18}")
    for kind, entries in report.entries.items():
        say(f"{kind:<10}{entries:>10,}{report.bytes[kind]:>18,}")
    total = sum(report.bytes.values())
    say(
        f"{report.folder} holds {total:,} of at most {report.max_bytes:,} bytes; {report.in_use:,} are in use"
    )
    if prune or max_bytes is not None:
        say(f"Freed {counted(report.freed, 'byte')}")


@main.command()
@click.argument("source", nargs=-1, required=True)
@click.argument("dest")
@click.option("--to", default="tfrecord", type=click.Choice(["tfrecord", "parquet", "images", "cifar"]))
@click.option(
    "--from",
    "kind",
    type=click.Choice(["tfrecord", "tfds", "cifar", "images", "npz", "parquet"]),
    help="The source's kind. Default: detected.",
)
@click.option("--shards", type=click.IntRange(1), help="How many files to write.")
@click.option(
    "--shard-bytes", default="128M", type=options.Size(), help="Or about the size of each, uncompressed."
)
@click.option("--compression", type=click.Choice(["none", "gzip", "zlib"], case_sensitive=False))
@click.option("--shuffle", is_flag=True, help="Permute all the records.")
@click.option("--seed", default=0, help="For --shuffle.")
@options.split
@options.features("The .npz arrays or Parquet columns to take.")
@click.option(
    "--keep-float64/--round-float64",
    default=None,
    help="Store float64 as raw bytes, or as float32 whatever it holds. Default: float32, unless that would "
    "change a value past 2**24.",
)
@options.pictures
@options.force
@options.common
@options.parallel
def convert(**arguments: Any) -> None:
    """Convert between TFRecord and other formats.

    SOURCE is TFRecord files, a TFDS or CIFAR folder, class folders of images, .npz or Parquet. DEST is the
    prefix of the shards' names, or the folder for --to images. After an interruption, run it again.
    """
    from .. import tools

    report = tools.convert(**arguments)
    for line in report.skipped:
        say(f"Skipped {line}", err=True)
    if report.resumed:
        say(f"Kept {counted(report.resumed, 'shard')} from an interrupted run")
    where = report.paths[0] + f" and {len(report.paths) - 1:,} more" * (len(report.paths) > 1)
    say(f"Wrote {counted(report.records, 'record')} from {report.kind} to {where}")
    if report.classes:
        more = ", ..." * (len(report.classes) > 10)
        say(f"Classes ({len(report.classes):,}): {', '.join(report.classes[:10])}{more}")
    if report.features:
        say(f"Read them with features={report.features!r}")


@main.command()
@options.files
@click.option("--batch-size", type=click.IntRange(1), help="Default: 256, or fewer if records are large.")
@click.option("--seconds", default=2.0, type=click.FloatRange(0), help="For each setting that is tried.")
@options.split
@options.common
def bench(batch_size: int | None, seconds: float, **arguments: Any) -> None:
    """Time shuffled reading, name the bottleneck, and print the fastest Loader call."""
    from .trials import Trial, opened, trials

    dataset, code = opened(
        arguments["files"], arguments["split"], arguments["storage_options"], arguments["limits"]
    )
    say(f"{'records/s':>12}  {'MB/s':>9}  {'bottleneck':<10}  call")
    done: list[Trial] = []
    for trial in trials(dataset, batch_size, seconds):
        rates = f"{trial.records_per_second:>12,.0f}  {trial.bytes_per_second / 1e6:>9,.1f}"
        say(f"{rates}  {trial.stats.bottleneck:<10}  {trial.call}{'  # first reading' * (not done)}")
        done.append(trial)
    best = max(done, key=lambda trial: trial.records_per_second)
    for line in ["", best.stats.advice, "", *code.splitlines(), f"loader = {best.call}"]:
        say(line)
