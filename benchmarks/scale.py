"""Many records, many shards and one large gzip file: `python -m benchmarks.scale`. Linux only."""

import argparse
import multiprocessing
import os
import pickle
import re
import resource
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import torch_tfrecord as ttr

ID = {"id": ttr.FixedLenFeature((), "int64")}
RECORD_BYTES = 16 << 10
DATA = {**ID, "data": ttr.RawFeature((RECORD_BYTES,), "uint8")}


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), import_everything) as pool:
        return pool.submit(function, *arguments).result()


def import_everything() -> None:
    """So that importing torch counts toward neither time nor memory."""
    assert ttr.Loader and ttr.TFRecordDataset


def private_megabytes() -> float:
    return int(re.findall(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def encoded(folder: Path, records: Iterator[dict], features: dict | None = None) -> bytes:
    with ttr.TFRecordWriter(folder / ".piece", features) as writer:
        for record in records:
            writer.write(record)
    return (folder / ".piece").read_bytes()


def first_batch(path: Path) -> tuple[float, float, int]:
    before, start = private_megabytes(), time.perf_counter()
    dataset = ttr.TFRecordDataset(path, ID).shuffle(seed=0)
    batches = iter(ttr.Loader(dataset, 256))
    next(batches)
    seconds = time.perf_counter() - start
    for _ in islice(batches, 1000):
        pass
    return seconds, private_megabytes() - before, len(pickle.dumps(dataset))


def indexing_seconds(path: Path) -> float:
    shutil.rmtree(os.environ["TORCH_TFRECORD_CACHE"], ignore_errors=True)
    return timed(lambda: ttr.TFRecordDataset(path, ID))[0]


def records(folder: Path) -> None:
    print("| Records | Indexing, best of 3 | A record | Open and first batch | Private memory | Pickle |")
    print("|--:|--:|--:|--:|--:|--:|")
    piece = encoded(folder, ({"id": n, "text": bytes(n % 64)} for n in range(100_000)))
    import_everything()
    for count in 1_000_000, 10_000_000:
        path = folder / "records"
        with open(path, "wb") as stream:
            stream.writelines([piece] * (count // 100_000))
        indexing = min(indexing_seconds(path) for _ in range(3))
        seconds, megabytes, pickled = in_new_process(first_batch, path)
        print(
            f"| {count:,} | {indexing:.2f} s | {indexing / count * 1e9:.0f} ns | {seconds:.3f} s "
            f"| +{megabytes:.1f} MB | {pickled / 1e3:.1f} kB |"
        )


def twenty_epochs(folder: Path, count: int) -> tuple[float, list[tuple[float, float, int]]]:
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    opening, dataset = timed(lambda: ttr.TFRecordDataset(folder, ID))
    loader, rows = ttr.Loader(dataset.shuffle(seed=0), 256), []
    for _ in range(20):
        seconds, ids = timed(lambda: np.concatenate([batch["id"].numpy() for batch in loader]))
        assert np.array_equal(np.sort(ids), np.arange(count)), "not each record once"
        rows.append((seconds, private_megabytes(), len(os.listdir("/proc/self/fd"))))
    return opening, rows


def shards(folder: Path) -> None:
    count, each = 10_000, 20
    for number in range(count):
        with ttr.TFRecordWriter(folder / f"part-{number:05d}") as writer:
            for n in range(number * each, (number + 1) * each):
                writer.write({"id": n})
    opening, rows = in_new_process(twenty_epochs, folder, count * each)
    print(
        f"{count:,} shards of {each} records, indexed in {opening:.1f} s, shuffled under `ulimit -n 256`.\n"
    )
    print("| After epoch | Records/s | Private memory | Open files |\n|--:|--:|--:|--:|")
    for epoch in 1, 2, 5, 10, 20:
        seconds, megabytes, files = rows[epoch - 1]
        print(f"| {epoch} | {count * each / seconds:,.0f} | {megabytes:.1f} MB | {files} |")


def write_gzip(path: Path, size: int) -> int:
    """One gzip member of at least `size` bytes. Returns its number of records."""
    from isal import igzip

    noise = np.random.default_rng(0).integers(0, 16, (1024, RECORD_BYTES), np.uint8)
    count = 0
    with open(path, "wb") as raw, igzip.open(raw, "wb", compresslevel=1) as stream:
        while raw.tell() < size:
            rows = ({"id": n, "data": row} for n, row in enumerate(noise, count))
            stream.write(encoded(path.parent, rows, DATA))
            count += len(noise)
    return count


def four_readers(path: Path, count: int) -> tuple[int, int]:
    """The bytes that the inflaters take and give, over the four ranks of a shuffled epoch."""
    from torch_tfrecord._formats.tfrecord import container as ranges

    inflate, between, taken, given = ranges.unpacked, ranges.inflate_between, [], []

    def counted(pieces: Iterator[bytes], sizes: list[int]) -> Iterator[bytes]:
        for piece in pieces:
            sizes.append(len(piece))
            yield piece

    def counted_between(window: bytes, data: memoryview, bits: int, next_bits: int, size: int) -> Any:
        taken.append(len(data))
        given.append(size if data else 0)
        return between(window, data, bits, next_bits, size)

    ranges.unpacked = lambda chunks, *a, **k: counted(inflate(counted(chunks, taken), *a, **k), given)
    ranges.inflate_between = counted_between
    try:
        dataset = ttr.TFRecordDataset(path, ID).shuffle(seed=0)
        loaders = [ttr.Loader(dataset.shard(rank, 4), 64) for rank in range(4)]
        ids = [n for loader in loaders for batch in loader for n in batch["id"].tolist()]
    finally:
        ranges.unpacked, ranges.inflate_between = inflate, between
    assert sorted(ids) == list(range(count)), "not each record once"
    return sum(taken), sum(given)


def gzip(folder: Path) -> None:
    path = folder / "records.gz"
    count = write_gzip(path, 10**9)
    size = path.stat().st_size
    indexing = indexing_seconds(path)
    inflated = ttr.TFRecordMapDataset(path, ID).locate(count - 1).offset * count // (count - 1)
    taken, given = four_readers(path, count)
    print(
        f"One gzip file of {size / 1e9:.2f} GB ({inflated / 1e9:.2f} GB inflated) is "
        f"indexed in {indexing:.0f} s. In a shuffled epoch, four readers read {taken / size:.3f}x its "
        f"bytes and inflate {given / inflated:.3f}x.\n"
    )
    print("| Access | Extra disk | Shuffled stream | Random access |\n|---|--:|--:|--:|")

    def stream(cache: ttr.ShardCache | None) -> str:
        loader = ttr.Loader(ttr.TFRecordDataset(path, DATA, cache=cache).shuffle(seed=0), 64, num_threads=2)
        seconds, read = timed(lambda: sum(len(batch["id"]) for batch in loader))
        return f"{read / seconds:,.0f} records/s"

    def random_access(cache: ttr.ShardCache | None) -> str:
        dataset, rng = ttr.TFRecordMapDataset(path, DATA, cache=cache), np.random.default_rng(0)
        read, start = 0, time.perf_counter()
        while (seconds := time.perf_counter() - start) < 3:
            read += len(dataset.__getitems__(rng.integers(0, count, 64).tolist()))
        return f"{read / seconds:,.0f} records/s"

    def megabytes(folder: str) -> str:
        return (
            f"{sum(each.stat().st_size for each in Path(folder).rglob('*') if each.is_file()) / 1e6:,.0f} MB"
        )

    index = megabytes(os.environ["TORCH_TFRECORD_CACHE"])
    print(f"| Seek points | {index} | {stream(None)} | {random_access(None)} |", flush=True)
    cache = ttr.ShardCache(folder / "inflated", max_bytes=2 * inflated)
    print(f"| Decompressed cache, while it fills | | {stream(cache)} | |", flush=True)
    print(
        f"| Decompressed cache, full | {megabytes(cache.folder)} | {stream(cache)} | {random_access(cache)} |"
    )


def main() -> None:
    sections = {section.__name__: section for section in (records, shards, gzip)}
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"of {', '.join(sections)}; all by default"
    )
    names = parser.parse_args().sections or list(sections)
    if unknown := set(names) - set(sections):
        parser.error(f"no section is called {unknown.pop()}")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["TORCH_TFRECORD_CACHE"] = f"{folder}/.cache"
            sections[name](Path(folder))
        print(flush=True)


if __name__ == "__main__":
    main()
