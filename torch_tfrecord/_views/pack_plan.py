"""Plans which pieces of which records make each pack, and how a field lies in one."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import combinations, pairwise

import numpy as np

from .. import _native
from .._base import buffers
from .._base.concurrency import map_ahead
from .._base.faults import RowFault
from .._batching.trees import leaf_paths
from .._engine.sources.source import Source
from .._order.hashing import key_of
from .._order.order import Order
from .._order.packing import GROUP, Pieces, fitted, joined
from .._order.permutation import permute
from .._order.runs import expanded, offsets_from, run_sums
from .._schema.columns import as_groups
from .._schema.dtypes import as_array, cast, numpy_dtype
from .._storage.array_file import Arrays
from .._storage.resources import usable_cores
from ..errors import FeatureError
from .fields import Field
from .records import Counted, Lengths, Reader, id_chunks
from .view import block_changes, counted, skip_unequal

_IGNORE_INDEX = -100  # The default of torch's losses.


@dataclass(frozen=True)
class RowFormat:
    length: int
    pad: np.ndarray
    separator: np.ndarray
    first: np.ndarray
    """These three are arrays of one item. The last two may be of none."""

    @classmethod
    def of(cls, field: Field, length: int, **constants: object) -> "RowFormat":
        own = field.spec._type
        dtype, shape = own.dtype, (own.shape or ())[1:]
        if (
            not (dtype and own.rank and own.holds_arrays)
            or min(shape, default=1) < 1
            or field.spec._is_random
        ):
            raise TypeError(
                f"pack needs sequences of numbers or of equal arrays, but {field.name!r} is {own}"
            )
        if constants["pad"] is None:
            first = constants["first"]
            constants["pad"] = first if first is not None and (as_array(first) < 0).all() else 0
        items = {}
        for name, value in constants.items():
            items[name] = np.empty((int(value is not None), *shape), numpy_dtype(dtype))
            if value is not None:
                item, lost = cast(as_array(value), dtype)
                if lost is not None or item.shape not in ((), shape):
                    raise ValueError(f"{name}={value!r} does not suit {field.name!r}, which is {own}")
                items[name][0] = item
        return cls(length, **items)

    @property
    def ignored(self) -> int | None:
        """For a field of labels, the value that a loss ignores: a negative `first`, or a `pad` of -100."""
        if self.pad.ndim > 1 or self.pad.dtype.kind != "i":
            return None
        if (self.first < 0).any():
            return int(self.first[0])
        return _IGNORE_INDEX if self.pad == _IGNORE_INDEX else None

    def rows(
        self, values: np.ndarray, segments: np.ndarray, offsets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The items, segment ids and positions of packs that have the segments between these `offsets`.

        A segment is a row of: its start in `values`, how many items to copy, and its size with a separator.
        """
        shape = len(offsets) - 1, self.length
        items = buffers.empty((*shape, *self.pad.shape[1:]), self.pad.dtype)
        ids, positions = buffers.empty(shape, np.int64), buffers.empty(shape, np.int64)
        values = np.ascontiguousarray(values, self.pad.dtype)
        if _native.core:
            _native.core.fill_packs(
                values, self.pad, self.separator, self.first, segments, offsets, items, ids, positions
            )
            return items, ids, positions
        starts, copied, sizes = segments.T
        counts, ends = np.diff(offsets), offsets_from(sizes)
        places = ends[:-1] + (np.arange(len(counts)) * self.length - ends[offsets[:-1]]).repeat(counts)
        filled, flat = expanded(places, sizes), items.reshape(-1, *self.pad.shape[1:])
        flat[:], ids[:] = self.pad, 0
        flat[expanded(places, copied)] = values[expanded(starts, copied)]
        if len(self.separator):
            flat[(places + copied)[copied < sizes]] = self.separator
        if len(self.first):
            flat[places[sizes > 0]] = self.first
        ids.reshape(-1)[filled] = expanded(np.ones_like(counts), counts).repeat(sizes)
        positions[:] = np.arange(self.length) - np.diff(ends[offsets])[:, None]
        positions.reshape(-1)[filled] = filled - places.repeat(sizes)
        return items, ids, positions


_PACKS_IN_GROUP = 256
"""Blocks are joined into groups of about this many packs or more, since a group's last packs are padded."""
_MOST_THREADS = 8
_READ_BYTES = 8 << 20
_IF_UNALIGNED = "If they need not line up, pack them to different lengths"
_ALIGNED = f"fields of one length, as in nearly all records (leave this out with select. {_IF_UNALIGNED})"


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
    formats: list[RowFormat]
    lengths: Lengths
    reader: Reader
    packing: Packing
    is_released: bool = False
    """Whether to keep the records that release 0.2.0 kept, for a state that it stored."""

    def __call__(self) -> Iterator[Arrays]:
        aligned = [] if self.is_released or self.packing.cuts else self._aligned_fields()
        id_type = np.uint32 if self.source.count < 1 << 32 else np.int64
        dtypes = {"records": id_type, "starts": np.uint32, "firsts": np.int64}
        yield {
            name: np.empty(0, dtypes.get(name, np.int64))
            for name in (*dtypes, "blocks", "skipped", "longest", "unlabelled")
        }
        groups = list(pairwise(self._group_starts()))
        threads = min(usable_cores(), _MOST_THREADS) * (len(groups) > 1)
        piece_count = pack_count = item_count = 0
        with closing(map_ahead(partial(self._group, aligned), groups, threads, threads + 1)) as planned:
            for ids, found, pieces, unlabelled in planned:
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
                    "unlabelled": np.array([unlabelled]),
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

    def _aligned_fields(self) -> list[tuple[int, int]]:
        """The pairs of fields that are equally long in nearly all records, as tokens and their labels are.

        Models match such fields place by place, so a record in which they differ would shift its neighbours.
        """
        capacities, separators = self.packing.capacities, self.packing.separators
        pairs = [(a, b) for a, b in combinations(range(len(capacities)), 2) if capacities[a] == capacities[b]]
        equal, total = np.zeros(len(pairs), np.int64), 0
        for ids in id_chunks(self.order) if pairs else ():
            lengths = counted(self.source, self.lengths, ids).lengths
            lengths = lengths[lengths.any(axis=1)]
            equal += [np.count_nonzero(lengths[:, a] == lengths[:, b]) for a, b in pairs]
            total += len(lengths)
        aligned = [pair for pair, count in zip(pairs, equal) if count >= max(3, total - max(1, total // 10))]
        for a, b in aligned:
            if separators[a] != separators[b]:
                raise ValueError(
                    f"{self.fields[a].name!r} and {self.fields[b].name!r} are equally long, so a separator "
                    f"for one would shift it against the other; give both a separator. {_IF_UNALIGNED}"
                )
        return aligned

    def _group(
        self, aligned: list[tuple[int, int]], bounds: tuple[int, int]
    ) -> tuple[np.ndarray, Counted, Pieces | None, int]:
        """The group's records, their lengths, their pieces by best fit, and how many kept no label."""
        packing, (start, stop) = self.packing, bounds
        positions = np.arange(start, stop)
        if packing.seed is not None and self.source.block_starts is None:
            positions = permute(positions, self.order.size, key_of("pack", packing.seed))
        elif packing.seed is not None:
            positions = start + permute(positions - start, stop - start, key_of("pack", packing.seed, start))
        ids = self.order.ids(positions, 0)
        found = counted(self.source, self.lengths, ids)
        lengths, capacities = found.lengths, np.array(packing.capacities)
        for pair in aligned:
            own = Counted(lengths[:, pair], found.is_bad)
            skip_unequal(self.source, [self.fields[number] for number in pair], ids, own, _ALIGNED)
            lengths[found.is_bad] = 0
        if any(packing.separators):
            is_kept = ~found.is_bad if self.is_released else np.asarray(lengths.any(axis=1))
            lengths += np.array(packing.separators) & is_kept[:, None]
        if packing.cuts:
            skip_unequal(self.source, self.fields, ids, found, "fields of one length, to cut them together")
        if packing.method == "concat":
            return ids, found, None, 0
        if packing.overflow in ("raise", "drop") and (is_over := lengths > capacities).any():
            if packing.overflow == "raise":
                raise self._too_long(ids, lengths, *np.argwhere(is_over)[0].tolist())
            lengths[is_over.any(axis=1)] = 0
        labels = [number for number, form in enumerate(self.formats) if form.ignored is not None]
        unlabelled: list[int] = []
        if packing.overflow == "truncate" and labels and not self.is_released:
            cut = np.flatnonzero((lengths > capacities)[:, labels].any(axis=1))
            cut, step = cut[ids[cut].argsort()], max(1, _READ_BYTES // self.source.record_bytes)
            for rows in np.split(cut, range(step, len(cut), step)):
                unlabelled += rows[~self._keep_labels(ids[rows], labels)].tolist()
            lengths[unlabelled] = 0
        return ids, found, fitted(lengths, capacities, split=packing.overflow == "split"), len(unlabelled)

    def _keep_labels(self, ids: np.ndarray, labels: list[int]) -> np.ndarray:
        """Which records still have a label that counts once they are truncated. The others' loss is NaN."""
        keeps = np.zeros(len(ids), bool)
        if not len(ids):
            return keeps
        try:
            columns = dict(leaf_paths(self.reader.read(self.source.fetch(ids), ids, None, None)))
        except RowFault as fault:
            if not self.source.counter_for(int(ids[fault.row])):
                raise fault.located(self.source.locate(int(ids[fault.row]))) from None
            # The bad record stays, so that it is reported when its pack is read.
            return np.insert(self._keep_labels(np.delete(ids, fault.row), labels), fault.row, True)
        for number in labels:
            form, groups = self.formats[number], as_groups(columns[self.fields[number].path])
            values, offsets = groups.values, groups.offsets
            places = np.arange(len(values)) - offsets[:-1].repeat(np.diff(offsets))
            counts = (values != form.ignored) & (places >= len(form.first)) & (places < form.length)
            keeps |= run_sums(counts, offsets) > 0
        return keeps

    def _too_long(self, ids: np.ndarray, lengths: np.ndarray, row: int, field: int) -> FeatureError:
        return FeatureError(
            f"{self.source.locate(int(ids[row]))}: feature {self.fields[field].name!r}: expected at most "
            f"{self.packing.capacities[field]:,} items to pack, found {lengths[row, field]:,}"
            f"{' with the separator' * self.packing.separators[field]}; "
            'pass overflow="split", "truncate" or "drop"'
        )
