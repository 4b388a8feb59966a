"""Keeps blocks of remote and compressed files on a local disk.

An entry is a header (magic, version, key digest, size), the CRC-32C of each page, then the block. A read
checks just the pages that it touches.
"""

import logging
import operator
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from crc32c import crc32c

from .._base.faults import warn
from .._base.pickling import Picklable
from ..errors import TFRecordError
from .cache_folder import ENTRY_NAME, Ledger, cache_root, digest_of, make_private_folder
from .files import Bytes

_MAGIC, _VERSION = b"TTRBLOCK", 1
_HEADER = struct.Struct("<8sI32sQ")
_PAGE = 32 << 10
_log = logging.getLogger("torch_tfrecord.cache")


class ShardCache(Picklable):
    """Pass one as `cache=`, so that remote data is fetched once and compressed data is inflated once.

    It drops what was used longest ago. Any number of one user's datasets and processes may share its folder,
    and other users cannot read it.

    Args:
        folder: A local folder. By default it lies in the user's cache folder.
        max_bytes: The most that it holds.

    Example:
        >>> _ = ttr.tools.convert("data.tfrecord", "zipped/train", compression="gzip")
        >>> dataset = ttr.TFRecordDataset("zipped", cache=ttr.ShardCache("cache", max_bytes=2**30))
        >>> sum(1 for _ in dataset)
        100
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None, *, max_bytes: int) -> None:
        self.max_bytes = int(max_bytes) if isinstance(max_bytes, float) else operator.index(max_bytes)
        if self.max_bytes < 1:
            raise ValueError(f"max_bytes must be positive, found {max_bytes}")
        chosen = os.path.join(cache_root(), "shards") if folder is None else os.fsdecode(folder)
        if "://" in chosen:
            raise ValueError("a ShardCache needs a local folder, found a URL")
        self.folder = os.path.abspath(os.path.expanduser(chosen))
        self._entries = os.path.join(self.folder, "blocks")
        self._has_warned = False

    def __repr__(self) -> str:
        return f"ShardCache({self.folder!r}, max_bytes={self.max_bytes})"

    @contextmanager
    def _visit(self) -> Iterator["CacheVisit"]:
        visit = CacheVisit(self)
        try:
            yield visit
        except TFRecordError:
            visit.drop()
            raise

    def _stored(self, name: str, start: int, end: int) -> Bytes | None:
        path, first = os.path.join(self._entries, name), start // _PAGE
        try:
            with open(path, "rb") as stream:
                *label, size = _HEADER.unpack(stream.read(_HEADER.size))
                if label != [_MAGIC, _VERSION, name.encode()] or end > size:
                    return None
                if os.fstat(stream.fileno()).st_size != _entry_size(size):
                    return None
                pages = -(-end // _PAGE) - first
                stream.seek(_HEADER.size + 4 * first)
                crcs = stream.read(4 * pages)
                stream.seek(_entry_size(size) - size + first * _PAGE)
                data = memoryview(stream.read(pages * _PAGE))
        except (OSError, struct.error):
            return None
        if len(data) < end - first * _PAGE or _page_crcs(data) != crcs:
            return None
        with suppress(OSError):
            os.utime(path)
        return data[start - first * _PAGE : end - first * _PAGE]

    def _store(self, name: str, block: memoryview) -> None:
        """Only the space is claimed under the lock. Until it is filled, readers find its CRCs wrong."""
        size = _entry_size(len(block))
        head = _HEADER.pack(_MAGIC, _VERSION, name.encode(), len(block)) + _page_crcs(block)
        path = os.path.join(self._entries, name)
        make_private_folder(self._entries)
        with ExitStack() as stack:
            with Ledger(self._entries).adding(
                size, self.max_bytes, lambda: self._evict(self.max_bytes - size)
            ):
                with suppress(FileNotFoundError):
                    os.unlink(path)
                stream = stack.enter_context(open(path, "xb"))
                stream.truncate(size)
            stream.writelines([head, block])

    def _evict(self, room: int) -> int:
        """Returns the bytes that are left, at most `room`."""
        entries = []
        for entry in os.scandir(self._entries):
            if ENTRY_NAME.fullmatch(entry.name):
                with suppress(FileNotFoundError):
                    entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        total = sum(size for _, size, _ in entries)
        if total > room:
            _log.info("The shard cache in %s is full; dropping its oldest blocks", self.folder)
            for _, size, path in sorted(entries):
                if total <= room * 0.95:  # Some slack, so that the next writes need no listing.
                    break
                with suppress(FileNotFoundError):
                    os.unlink(path)
                total -= size
        return total

    def _warn(self, problem: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn(f"The shard cache in {self.folder} {problem}; reading goes on without it")


class CacheVisit:
    """The reads for one load, which can be taken back if their records turn out to be damaged."""

    def __init__(self, cache: ShardCache) -> None:
        self._cache = cache
        self.names: list[str] = []

    def has_room_for(self, size: int) -> bool:
        if not (fits := _entry_size(size) <= self._cache.max_bytes):
            self._cache._warn(f"is too small for a block of {size:,} bytes")
        return fits

    def read(self, key: tuple[object, ...], start: int, end: int, load: Callable[[], Bytes]) -> Bytes:
        """Bytes `start` to `end` of the block that `load` gives, for which there must be room."""
        name = digest_of(*key)
        self.names.append(name)
        if (found := self._cache._stored(name, start, end)) is not None:
            _log.debug("Read %d bytes from the shard cache", len(found))
            return found
        block = memoryview(load())
        _log.debug("Adding %d bytes to the shard cache", len(block))
        try:
            self._cache._store(name, block)
        except OSError as error:
            self._cache._warn(f"cannot be written ({error})")
        # A small part must not keep the whole block in memory.
        return block[start:end] if 2 * (end - start) > len(block) else bytes(block[start:end])

    def drop(self) -> None:
        for name in self.names:
            with suppress(OSError):
                os.unlink(os.path.join(self._cache._entries, name))


def _entry_size(block_size: int) -> int:
    return _HEADER.size + 4 * -(-block_size // _PAGE) + block_size


def _page_crcs(data: memoryview) -> bytes:
    return b"".join(crc32c(data[at : at + _PAGE]).to_bytes(4, "little") for at in range(0, len(data), _PAGE))
