"""Where a Trainer is in its training data: in a checkpoint, and from step to step."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from transformers import TrainingArguments
from transformers.trainer_utils import has_length

from .._torch.loader.loader import Loader

_VERSION = 1
_SHARED_FILE = "loader_state.json"


class Start(NamedTuple):
    """Where a resumed run begins."""

    global_step: int
    epoch: int
    batches: int | None
    """How many of the epoch's batches are done, as this run's ranks count. None without a length."""


class Training:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._stream: Iterator[object] | None = None
        self._has_begun = False
        self.start: Start | None = None

    def save(self, folder: Path, args: TrainingArguments, global_step: int) -> None:
        """Each rank writes a file, since states differ after a filter. One more serves any other ranks."""
        state = {"version": _VERSION, "global_step": global_step, "ranks": args.world_size}
        text = json.dumps(state | {"loader": self._loader.state_dict()})
        folder.mkdir(parents=True, exist_ok=True)
        for name in [_own_file(args)] * (args.world_size > 1) + [_SHARED_FILE] * args.should_save:
            (folder / name).write_text(text, encoding="utf-8")

    def resume(self, folder: Path, args: TrainingArguments, strict: bool) -> None:
        if not (folder / _SHARED_FILE).exists():
            raise ValueError(
                f"{folder} has no position in the data, since another Trainer saved it; "
                "to go on from the start of an epoch, pass ignore_data_skip=True"
            )
        saved = json.loads((folder / _SHARED_FILE).read_bytes())
        if saved["version"] != _VERSION:
            raise ValueError(f"{folder} is from a later release; upgrade torch_tfrecord to resume it")
        if saved["ranks"] == args.world_size and (folder / _own_file(args)).exists():
            saved = json.loads((folder / _own_file(args)).read_bytes())
        self._loader.load_state_dict(saved["loader"], strict=strict)
        left = self._loader._next_pass().steps
        done = None if left is None else max(0, len(self._loader) - left)
        self.start = Start(saved["global_step"], self._loader.state_dict()["epoch"], done)

    def next_batches(self, epoch: Iterator[object], count: int, args: TrainingArguments) -> Iterator[object]:
        """Those of one step, which the Trainer takes for `count` batches of `epoch`."""
        is_first, self._has_begun = not self._has_begun, True
        if not has_length(self._loader):
            self._stream = self._stream or chain(epoch, self._later_passes())
            return islice(self._stream, count)
        # On other ranks, the resumed position may lie inside a step. That step gets just the rest.
        done = (self.start.batches or 0) if self.start and is_first else 0
        return islice(epoch, count - done % args.gradient_accumulation_steps)

    def _later_passes(self) -> Iterator[object]:
        while True:
            is_empty = True
            for batch in self._loader:
                is_empty = False
                yield batch
            if is_empty:
                raise ValueError("a whole pass over the training data gave this rank no batch")


def _own_file(args: TrainingArguments) -> str:
    return f"loader_state_{args.process_index}.json"
