"""Plans which pieces of which records make each pack."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .._base.concurrency import map_ahead
from .._engine.sources.source import Source
from .._order.hashing import key_of
from .._order.order import Order
from .._order.packing import GROUP, Pieces, fitted, joined
from .._order.permutation import permute
from .._order.runs import offsets_from
from .._storage.array_file import Arrays
from .._storage.resources import usable_cores
from ..errors import FeatureError
from .fields import Field
from .records import Counted, Lengths, id_chunks
from .view import block_changes, counted, skip_unequal

_PACKS_IN_GROUP = 256
"""Blocks are joined into groups of about this many packs or more, since a group's last packs are padded."""
_MOST_THREADS = 8


@dataclass(frozen=True)
class Packing:
    capacities: tuple[int, ...]
    separators: tuple[bool, ...]
    method: str
    overflow: str
    seed: int | None

    @property
    def cuts(self) -> bool:
        return self.method == "concat" or self.overflow == "split"


@dataclass(frozen=True)
class PackPlanner:
    """Makes arrays of each piece's record and its start in that, and of each pack's first piece."""

    source: Source
    order: Order
    fields: list[Field]
    lengths: Lengths
    packing: Packing

    def __call__(self) -> Iterator[Arrays]:
        id_type = np.uint32 if self.source.count < 1 << 32 else np.int64
        dtypes = {"records": id_type, "starts": np.uint32, "firsts": np.int64}
        yield {
            name: np.empty(0, dtypes.get(name, np.int64))
            for name in (*dtypes, "blocks", "skipped", "longest")
        }
        groups = list(pairwise(self._group_starts()))
        threads = min(usable_cores(), _MOST_THREADS) * (len(groups) > 1)
        piece_count = pack_count = item_count = 0
        with closing(map_ahead(self._group, groups, threads, threads + 1)) as planned:
            for ids, found, pieces in planned:
                if pieces is None:
                    pieces = joined(found.lengths[:, 0], self.packing.capacities[0], item_count)
                    item_count += int(found.lengths[:, 0].sum())
                yield {
                    "records": ids[pieces.records],
                    "starts": pieces.starts,
                    "firsts": pieces.firsts + piece_count,
                    "blocks": np.array([pack_count]),
                    "skipped": ids[found.is_bad],
                    "longest": np.array([found.lengths.max(initial=0)]),
                }
                piece_count, pack_count = piece_count + len(pieces.records), pack_count + len(pieces.firsts)
        yield {"firsts": np.array([piece_count])}

    def _group_starts(self) -> list[int]:
        """The positions at which groups of records begin, then the end."""
        size, blocks = self.order.size, self.source.block_starts
        if blocks is None:
            return [*range(0, size, GROUP), size]
        starts, position, items, previous, latest = [0], 0, 0, -1, 0
        enough = _PACKS_IN_GROUP * sum(self.packing.capacities)
        for ids in filter(len, id_chunks(self.order)):
            before = offsets_from(counted(self.source, self.lengths, ids).lengths.sum(axis=1)) + items
            for row in block_changes(blocks, ids, previous).tolist():
                if before[row] - latest >= enough:
                    starts.append(position + row)
                    latest = before[row]
            position, items, previous = position + len(ids), before[-1], ids[-1]
        return [*(at for start, stop in pairwise([*starts, size]) for at in range(start, stop, GROUP)), size]

    def _group(self, bounds: tuple[int, int]) -> tuple[np.ndarray, Counted, Pieces | None]:
        packing, (start, stop) = self.packing, bounds
        positions = np.arange(start, stop)
        if packing.seed is not None and self.source.block_starts is None:
            positions = permute(positions, self.order.size, key_of("pack", packing.seed))
        elif packing.seed is not None:
            positions = start + permute(positions - start, stop - start, key_of("pack", packing.seed, start))
        ids = self.order.ids(positions, 0)
        found = counted(self.source, self.lengths, ids)
        lengths, capacities = found.lengths, np.array(packing.capacities)
        if any(packing.separators):
            lengths += np.array(packing.separators) & ~found.is_bad[:, None]
        if packing.cuts:
            skip_unequal(self.source, self.fields, ids, found, "fields of one length, to cut them together")
        if packing.method == "concat":
            return ids, found, None
        if packing.overflow in ("raise", "drop") and (is_over := lengths > capacities).any():
            if packing.overflow == "raise":
                raise self._too_long(ids, lengths, *np.argwhere(is_over)[0].tolist())
            lengths[is_over.any(axis=1)] = 0
        return ids, found, fitted(lengths, capacities, split=packing.overflow == "split")

    def _too_long(self, ids: np.ndarray, lengths: np.ndarray, row: int, field: int) -> FeatureError:
        return FeatureError(
            f"{self.source.locate(int(ids[row]))}: feature {self.fields[field].name!r}: expected at most "
            f"{self.packing.capacities[field]:,} items to pack, found {lengths[row, field]:,}"
            f"{' with the separator' * self.packing.separators[field]}; "
            'pass overflow="split", "truncate" or "drop"'
        )
