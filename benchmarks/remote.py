"""Epochs from SeaweedFS on loopback, against a plain download: `python -m benchmarks.remote`.

It needs `weed` on PATH. A proxy in this process counts the bytes and adds the delay for every contender.
"""

import argparse
import multiprocessing
import os
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import torch_tfrecord as ttr
from tests.layouts import add_sidecars, add_tfds_metadata
from tests.servers import BUCKET, Proxy, s3_client, s3_options, seaweedfs

RANKS, SHARDS, RECORD_BYTES, DELAY = 4, 32, 16 << 10, 0.03
FEATURES = {"id": ttr.FixedLenFeature((), "int64"), "data": ttr.RawFeature((RECORD_BYTES,), "uint8")}
# Processes, requests at once in each, and bytes a request (None: whole objects). The fastest counts.
DOWNLOADS = [(1, 16, None), (4, 8, None), (4, 16, 16 << 20)]


def publish(port: int, folder: Path, count: int, *, gzip: bool = False, tfds: bool = False) -> int:
    """Uploads `SHARDS` shards of `count` records, and returns their bytes."""
    from isal import igzip

    folder.mkdir()
    rng = np.random.default_rng(0)
    for number in range(SHARDS):
        path = folder / f"part-{number:05d}"
        with ttr.TFRecordWriter(path, FEATURES) as writer:
            data = np.frombuffer(rng.bytes(count * RECORD_BYTES), np.uint8).reshape(count, -1) & 15
            for n, row in enumerate(data, number * count):
                writer.write({"id": n, "data": row})
        if gzip:
            path.write_bytes(igzip.compress(path.read_bytes(), 1))
    size = sum(path.stat().st_size for path in folder.iterdir())
    add_tfds_metadata(folder, [count] * SHARDS) if tfds else add_sidecars(folder)
    if tfds:
        features = folder / "features.json"
        data_entry = '"data": {"pythonClassName": "Text", "text": {}}, "id":'
        features.write_text(features.read_text().replace('"id":', data_entry))
    client = s3_client(port)

    def put(path: Path) -> None:
        client.put_object(Bucket=BUCKET, Key=f"{folder.name}/{path.name}", Body=path.read_bytes())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(put, list(folder.iterdir())))
    shutil.rmtree(folder)
    return size


@lru_cache
def opened(port: int, name: str, cache: ttr.ShardCache | None) -> Any:
    """Once in each process, as in training. The downloads keep their listing too."""
    options = {"storage_options": s3_options(port), "cache": cache}
    if name == "tfds":
        return ttr.load_tfds(f"s3://{BUCKET}/{name}", features=FEATURES, **options)
    return ttr.TFRecordDataset(f"s3://{BUCKET}/{name}", FEATURES, **options)


def read_share(port: int, name: str, ranks: int, epoch: int, cache: ttr.ShardCache | None, rank: int) -> list:
    """The ids in one rank's share of a shuffled epoch."""
    dataset = opened(port, name, cache)
    loader = ttr.Loader(dataset.shuffle(seed=0).shard(rank, ranks), 64, num_threads=2)
    loader.set_epoch(epoch)
    return [n for batch in loader for n in batch["id"].tolist()]


def download_share(port: int, name: str, plan: tuple[int, int, int | None], process: int) -> int:
    import s3fs

    processes, at_once, step = plan
    fs = s3fs.S3FileSystem(**s3_options(port), config_kwargs={"max_pool_connections": 64})
    entries = [entry for entry in fs.ls(f"{BUCKET}/{name}", detail=True) if "." not in entry["name"]]
    ranges = [
        (entry["name"], start, min(entry["size"], start + (step or entry["size"])))
        for entry in entries[process::processes]
        for start in range(0, entry["size"], step or entry["size"])
    ]
    with ThreadPoolExecutor(at_once) as pool:
        return sum(pool.map(lambda r: len(fs.cat_file(r[0], start=r[1], end=r[2])), ranges))


class Ranks:
    """Each rank has a process of its own, as in training."""

    def __init__(self, proxy: Proxy) -> None:
        context = multiprocessing.get_context("spawn")
        self.proxy, self._pools = proxy, [ProcessPoolExecutor(1, context) for _ in range(RANKS)]

    def close(self) -> None:
        for pool in self._pools:
            pool.shutdown()

    def run(self, job: partial, count: int) -> tuple[float, list]:
        self.proxy.forget()
        start = time.perf_counter()
        futures = [pool.submit(job, rank) for rank, pool in enumerate(self._pools[:count])]
        results = [future.result() for future in futures]
        return time.perf_counter() - start, results

    def epoch(
        self, name: str, records: int, ranks: int, epoch: int, cache: ttr.ShardCache | None = None
    ) -> float:
        seconds, shares = self.run(partial(read_share, self.proxy.port, name, ranks, epoch, cache), ranks)
        assert sorted(n for share in shares for n in share) == list(range(records)), "not each record once"
        return seconds

    def download(self, name: str, size: int, plan: tuple[int, int, int | None]) -> float:
        seconds, sizes = self.run(partial(download_share, self.proxy.port, name, plan), plan[0])
        assert sum(sizes) == size
        return seconds


def report_bytes(ranks: Ranks, sizes: dict[str, int], records: dict[str, int], scratch: Path) -> None:
    print(f"| Counts from | Dataset | Opening and an epoch on {RANKS} ranks | Second epoch, cached |")
    print("|---|--:|--:|--:|")
    for name, title in ("plain", "sidecars"), ("gzip", "sidecars, gzip"), ("tfds", "TFDS metadata"):
        ranks.epoch(name, records[name], RANKS, 0)
        ratio = ranks.proxy.bytes_sent / sizes[name]
        cache = ttr.ShardCache(scratch / "shards", max_bytes=2 * records[name] * RECORD_BYTES)
        for epoch in range(2):
            ranks.epoch(name, records[name], RANKS, epoch, cache)
        shutil.rmtree(cache.folder)
        again = sum(1 for request in ranks.proxy.requests if request.range and "/part-" in request.path)
        print(f"| {title} | {sizes[name] / 1e6:,.0f} MB | {ratio:.3f}x | {again} data requests |", flush=True)


def report_speed(ranks: Ranks, size: int, records: int, rounds: int) -> None:
    ranks.proxy.delay = DELAY
    contenders = {
        f"s3fs download, {plan[0]} x {plan[1]} {'ranges' if plan[2] else 'objects'} at once": partial(
            ranks.download, "plain", size, plan
        )
        for plan in DOWNLOADS
    }
    downloads = list(contenders)
    for title, name, count in [
        ("sidecars, 4 ranks", "plain", RANKS),
        ("sidecars, 1 rank", "plain", 1),
        ("TFDS metadata, 4 ranks", "tfds", RANKS),
    ]:
        contenders[f"Shuffled epoch, {title}"] = partial(ranks.epoch, name, records, count, 1)
    for name in "plain", "tfds":  # Imports, connections and indexes are made before any timing.
        ranks.epoch(name, records, RANKS, 0)
    contenders[downloads[-1]]()
    rows = [[size / 1e6 / run() for run in contenders.values()] for _ in range(rounds)]
    rates = dict(zip(contenders, map(statistics.median, zip(*rows))))
    print(f"\n| {DELAY * 1000:.0f} ms added a request, median of {rounds} | MB/s | Of the best download |")
    print("|---|--:|--:|")
    for title, rate in rates.items():
        print(f"| {title} | {rate:,.0f} | {rate / max(map(rates.get, downloads)):.0%} |")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.remote", description=__doc__)
    parser.add_argument("--megabytes", type=int, default=600, help="the size of the plain datasets")
    parser.add_argument("--speed-only", action="store_true", help="leave out the byte counts")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if not shutil.which("weed"):
        parser.error("SeaweedFS's `weed` is not on PATH")
    count = arguments.megabytes * 10**6 // RECORD_BYTES // SHARDS
    with tempfile.TemporaryDirectory() as folder, seaweedfs() as port, Proxy(port) as proxy:
        os.environ.update(TORCH_TFRECORD_CACHE=f"{folder}/cache", AWS_EC2_METADATA_DISABLED="true")
        counts = {"plain": count, "gzip": count // 2, "tfds": count}
        sizes = {
            name: publish(port, Path(folder, name), each, gzip=name == "gzip", tfds=name == "tfds")
            for name, each in counts.items()
        }
        records = {name: each * SHARDS for name, each in counts.items()}
        with closing(Ranks(proxy)) as ranks:
            if not arguments.speed_only:
                report_bytes(ranks, sizes, records, Path(folder))
            report_speed(ranks, sizes["plain"], records["plain"], arguments.rounds)


if __name__ == "__main__":
    main()
