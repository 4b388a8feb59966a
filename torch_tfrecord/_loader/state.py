"""A cursor as plain values. The format is in docs/formats.md."""

from collections.abc import Mapping
from typing import Any

from .._order.dealing import Layout
from .._order.schedule import Cursor

_VERSION = 1
_ENDINGS = ("pad", "drop", "keep", "drop_last")


def encode_state(cursor: Cursor, fingerprint: str) -> dict[str, Any]:
    layouts = [[*layout, steps] for layout, steps in cursor.history]
    return {
        "version": _VERSION,
        "data": fingerprint,
        "epoch": cursor.epoch,
        "round": cursor.round,
        "layouts": layouts,
    }


def decode_state(state: Mapping[str, Any]) -> tuple[Cursor, str]:
    try:
        if state["version"] != _VERSION:
            raise ValueError(
                f"this state has version {state['version']!r}; upgrade torch_tfrecord to load it"
            )
        history = tuple((Layout(*layout), steps) for *layout, steps in state["layouts"])
        cursor, fingerprint = Cursor(state["epoch"], state["round"], history), state["data"]
    except (KeyError, TypeError) as error:
        raise ValueError(f"this is not a state from Loader.state_dict ({error!r})") from None
    counts = [cursor.epoch + 1, cursor.round + 1] if type(cursor.epoch) is type(cursor.round) is int else [0]
    counts += [count for layout, steps in history for count in (*layout[:3], steps)]
    if not all(type(count) is int and count > 0 for count in counts) or any(
        layout.ending not in _ENDINGS for layout, _ in history
    ):
        raise ValueError("this state is damaged: it holds a value that Loader.state_dict never writes")
    return cursor, fingerprint
