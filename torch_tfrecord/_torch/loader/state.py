"""A cursor as plain values. The format is in docs/formats.md."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._adapters.ranks import group_shard
from ..._engine.running.marks import decode_mark, encode_mark, read_stamp, stamp_of
from ..._order.dealing import Layout
from ..._order.schedule import Cursor
from ..._order.shard import Shard

_VERSIONS = (1, 2, 3)
"""Releases before 0.3.0 wrote 1, or 2 for a state of one rank alone."""
_ENDINGS = ("pad", "drop", "keep", "drop_last")


class State(NamedTuple):
    cursor: Cursor
    fingerprint: str
    owner: dict[str, Any] | None = None
    """Unless the cursor holds for every rank: the rank, and whatever else must be the same to resume."""


def encode_state(state: State) -> dict[str, Any]:
    cursor = state.cursor
    plain = {
        "version": 3,
        "data": stamp_of(state.fingerprint, cursor),
        "epoch": cursor.epoch,
        "round": cursor.round,
        "layouts": [[*layout, steps] for layout, steps in cursor.history],
    }
    if state.owner is None:
        return plain
    return {
        **plain,
        "owner": state.owner,
        "marks": encode_mark(cursor.marks),
        "turn": cursor.turn,
    }


def decode_state(saved: Mapping[str, Any]) -> State:
    try:
        if saved["version"] not in _VERSIONS:
            raise ValueError(
                f"this state has version {saved['version']!r}; upgrade torch_tfrecord to load it"
            )
        process = group_shard() or Shard()
        if len(saved.get("by_rank", ())) == process.world_size:
            saved = saved["by_rank"][process.rank]
        history = tuple((Layout(*layout), steps) for *layout, steps in saved["layouts"])
        cursor, owner = Cursor(saved["epoch"], saved["round"], history), None
        if "owner" in saved:
            owner = dict(saved["owner"])
            cursor = cursor._replace(marks=decode_mark(list(saved["marks"])), turn=saved["turn"])
        fingerprint, cursor = read_stamp(saved["data"], cursor._replace(is_released=saved["version"] < 3))
        state = State(cursor, fingerprint, owner)
    except (KeyError, TypeError) as error:
        raise ValueError(f"this is not a state from Loader.state_dict ({error!r})") from None
    counts = [n + 1 if type(n) is int else 0 for n in (cursor.epoch, cursor.round, cursor.turn)]
    counts += [count for layout, steps in history for count in (*layout[:3], steps)]
    if (
        not all(type(count) is int and count > 0 for count in counts)
        or any(layout.ending not in _ENDINGS for layout, _ in history)
        or len(cursor.marks) != (owner or {}).get("workers", 0)
    ):
        raise ValueError("this state is damaged: it holds a value that Loader.state_dict never writes")
    return state


def misfit_of(saved: State, owner: dict[str, Any]) -> str | None:
    """Why a state that holds for one rank alone cannot be resumed by `owner`."""
    if saved.owner is None or saved.owner == owner:
        return None
    name = next(name for name in {**owner, **saved.owner} if owner.get(name) != saved.owner.get(name))
    cause = (
        "after filter or flat_map" if saved.cursor.marks else 'with remainder="keep" and a repeat after batch'
    )
    return (
        f"{cause}, each rank has a state of its own, which resumes only on the same layout; "
        f"this one has {name}={saved.owner.get(name)!r}, but here {name}={owner.get(name)!r}"
    )
