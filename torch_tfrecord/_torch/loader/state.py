"""A position as plain values. The format is in docs/formats.md.

torch.distributed.checkpoint loads only the keys of a new Loader's state, fails on one that the checkpoint
lacks, and keeps one rank's value for each. So a Loader always has the same keys, all else that a state must
say is in "data", and what differs by rank is under a key of that rank's own.
"""

import json
from collections.abc import Mapping
from itertools import pairwise
from operator import index
from typing import Any, NamedTuple

from ..._adapters.ranks import group_shard
from ..._engine.plan.plan import Plan
from ..._engine.plan.variants import source_names
from ..._engine.running.marks import decode_mark, encode_mark, read_stamp, stamp_of
from ..._order.dealing import Layout
from ..._order.mixture import NO_END, Origin, Place
from ..._order.schedule import Cursor
from ..._order.shard import Shard

StateDict = dict[str, Any]
Owner = dict[str, int | str]
"""The rank, and whatever else must be the same to resume a position that holds for one rank alone."""

_VERSIONS = (1, 2, 3)
"""Releases before 0.3.0 wrote 1, or 2 for a state of one rank alone."""
_ENDINGS = ("pad", "drop", "keep", "drop_last")


class State(NamedTuple):
    cursor: Cursor
    fingerprint: str
    owner: Owner | None = None
    """None if the cursor holds for every rank, and empty if this rank's part is missing."""
    wrapped: str = ""
    """A digest of our datasets inside a wrapper, such as a `ConcatDataset`."""
    draw: str = ""
    """A digest of what the sampler gave for the epoch."""
    places: dict[str, Place] | None = None
    """Where each source of a mixture stands, by its digest. None if that cannot be told."""


def encode_state(state: State) -> StateDict:
    cursor, owner = state.cursor, state.owner
    notes = {"parts": state.wrapped, "draw": state.draw, "own": "1" * bool(owner and _has_drifted(cursor))}
    if state.places != {} or cursor.origin:
        notes["mix"] = json.dumps([state.places, cursor.origin], separators=(",", ":"))
    stamp = stamp_of(state.fingerprint, cursor)
    shared = {
        "version": _VERSIONS[-1],
        "data": stamp + "".join(f";{name}={note}" for name, note in notes.items() if note),
        "epoch": cursor.epoch,
        "round": cursor.round,
        "layouts": [[*layout, steps] for layout, steps in cursor.history],
    }
    if owner is None:
        return shared
    own = {**shared, "owner": owner, "marks": encode_mark(cursor.marks), "turn": cursor.turn}
    return own if owner["ranks"] == 1 else {**shared, "by_rank": {str(owner["rank"]): own}}


def decode_state(saved: Mapping[str, Any], rank: int) -> State:
    try:
        if saved["version"] not in _VERSIONS:
            raise ValueError(
                f"this state has version {saved['version']!r}; upgrade torch_tfrecord to load it"
            )
        saved = _part_for(saved, rank)
        history = tuple((Layout(*layout), steps) for *layout, steps in saved["layouts"])
        marks, turn = decode_mark(list(saved.get("marks", ()))), saved.get("turn", 0)
        cursor = Cursor(
            saved["epoch"], saved["round"], history, marks, turn, is_released=saved["version"] < 3
        )
        fingerprint, cursor = read_stamp(saved["data"], cursor)
        notes = dict(note.partition("=")[::2] for note in saved["data"].split(";"))
        owner = dict(saved.get("owner", {})) if "own" in notes or saved["version"] == 2 else None
        places, origin = json.loads(notes.get("mix", "[{},null]"))
        places = places and _places_from(places)
        cursor = cursor._replace(origin=origin and Origin(index(origin[0]), _places_from(origin[1])))
    except (KeyError, IndexError, TypeError, AttributeError, json.JSONDecodeError) as error:
        raise ValueError(f"this is not a state from Loader.state_dict ({error!r})") from None
    counts = [n + 1 if type(n) is int else 0 for n in (cursor.epoch, cursor.round, cursor.turn)]
    counts += [count for layout, steps in history for count in (*layout[:3], steps)]
    if (
        not all(type(count) is int and count > 0 for count in counts)
        or any(layout.ending not in _ENDINGS for layout, _ in history)
        or len(cursor.marks) != (owner or {}).get("workers", 0)
    ):
        raise ValueError("this state is damaged: it holds a value that Loader.state_dict never writes")
    return State(cursor, fingerprint, owner, notes.get("parts", ""), notes.get("draw", ""), places)


def _places_from(saved: Mapping[str, Any]) -> dict[str, Place]:
    places = {}
    for name, (bounds, first_cycle, is_released) in saved.items():
        if len(bounds) % 2 == 0 or not all(start < stop for start, stop in pairwise([-1, *bounds, NO_END])):
            raise ValueError("this state is damaged: a source of its mixture has no valid place")
        places[name] = Place(tuple(map(index, bounds)), index(first_cycle), bool(is_released))
    return places


def _has_drifted(cursor: Cursor) -> bool:
    return bool(cursor.marks or cursor.round)


def _part_for(saved: Mapping[str, Any], rank: int) -> Mapping[str, Any]:
    parts = saved.get("by_rank", {})
    if isinstance(parts, list):  # In a Lightning checkpoint of 0.2.0, one for each process.
        process = group_shard() or Shard()
        return parts[process.rank] if len(parts) == process.world_size else saved
    part = parts.get(str(rank))
    # With `allow_partial_load`, a part that the checkpoint lacks is still that of the new Loader.
    return part if part and any(part[key] for key in ("epoch", "round", "layouts", "marks")) else saved


def misfit_of(saved: State, own: State) -> str | None:
    """Why a Loader whose state at the same cursor would be `own` cannot resume `saved`."""
    if saved.fingerprint != own.fingerprint or (
        saved.wrapped and own.wrapped and saved.wrapped != own.wrapped
    ):
        return "this state is from other data, or from another seed, selection or repeat of it"
    if saved.owner is None or saved.owner == own.owner:
        return None
    theirs, ours = saved.owner, own.owner or {}
    name = next((name for name in {**ours, **theirs} if ours.get(name) != theirs.get(name)), "ranks")
    is_filtered = "workers" in {**ours, **theirs}
    cause = "after filter or flat_map" if is_filtered else 'with remainder="keep" and a repeat after batch'
    found = f"has {name}={theirs.get(name)!r}" if theirs else "has no part for this rank"
    return (
        f"{cause}, each rank has a state of its own, which resumes only on the same layout; "
        f"this one {found}, but here {name}={ours.get(name)!r}"
    )


def after_release(plan: Plan, cursor: Cursor) -> Cursor:
    """Where a state that fits goes on. One of 0.1.0 or 0.2.0 ends its epoch in the old order.

    The sources of its mixture keep that order for good, since their cycles do not end with an epoch.
    """
    if cursor.is_released and plan.is_mixed and not cursor.origin and (cursor.epoch or cursor.is_under_way):
        places = dict.fromkeys(source_names(plan, cursor.seed), Place(is_released=True))
        cursor = cursor._replace(origin=Origin(0, places))
    return cursor._replace(is_released=cursor.is_released and cursor.is_under_way)


def after_change(plan: Plan, saved: State, start: Cursor, is_same_data: bool) -> Cursor:
    """The start of the epoch that follows a state that does not fit, with its sources where they stopped."""
    cursor = saved.cursor
    if is_same_data:  # Only the ranks or workers differ.
        return after_release(plan, cursor).start_of(start.epoch)
    if not plan.is_mixed:
        return start._replace(origin=Origin(start.epoch, saved.places) if saved.places else None)
    if cursor.is_released and not cursor.origin and start.epoch:
        raise ValueError(
            "a state from before 0.3.0 has one digest for a whole mixture, and so does not say how far each "
            "source had come. Load it into a Loader of the old mixture, and pass that Loader's state_dict() "
            f"here; or start every source anew with set_epoch({start.epoch}) in place of loading"
        )
    if saved.places is None:
        raise ValueError(
            "this state does not say how far each source had come, because a shuffle, filter, flat_map or "
            "repeated take followed its mix. Use a state from the end of an epoch, and from then on shuffle "
            f"and select the parts; or start all anew with set_epoch({start.epoch}) in place of loading"
        )
    seed = cursor.seed if saved.places else start.seed
    return Cursor(start.epoch, seed=seed, origin=Origin(start.epoch, saved.places))
