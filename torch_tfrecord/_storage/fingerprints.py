"""Tells data from other data by a sample of its bytes, wherever it is copied to."""

from collections.abc import Sequence

from .._base.concurrency import Pool
from .cache_folder import digest_of
from .files import File


def content_stamp(file: File) -> str:
    """Survives copying. A compressed file's last bytes hold a checksum of all of it."""
    return digest_of(file.size, file.read(0, 4096), file.read(max(0, file.size - 4096), 4096))


def fingerprint_of(files: Sequence[File], counts: Sequence[int]) -> str:
    sampled = [file for file in files[:: len(files) // 8 + 1] if file.has_ranges]
    if all(file.is_local for file in sampled):
        samples = list(map(content_stamp, sampled))
    else:
        with Pool(8, "fetch") as pool:
            samples = pool.map(content_stamp, sampled)
    return digest_of([file.size for file in files], list(counts), samples)
