"""Keeps the data right under Hugging Face's own Trainer, or refuses and names ours.

That Trainer has no hook for data, so it is found on the call stack.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch.utils.data import ConcatDataset, IterableDataset, Subset

from .._engine.plan.plan import Plan
from .._engine.plan.stages import Batching
from .callers import running_instance, running_method
from .ranks import accelerate_loader

SEGMENT_IDS, POSITIONS = "_segment_ids", "_positions"
"""What `pack` adds to the name of a field."""
_OURS = "use torch_tfrecord.transformers.Trainer in place of the stock one"


def packed_fields(names: Iterable[str]) -> list[str]:
    found = dict.fromkeys(name for name in names if isinstance(name, str))
    return [name for name in found if name + SEGMENT_IDS in found and name + POSITIONS in found]


def packed_in(plan: Plan) -> list[str]:
    """Before any `map`."""
    schema = plan.source.schema
    return packed_fields(schema) if isinstance(schema, dict) else []


def is_batched(plan: Plan) -> bool:
    return any(isinstance(stage, Batching) for stage in plan.stages)


def resumed_step() -> int:
    """The step from which a running Trainer has resumed, or 0."""
    return getattr(_running_trainer(), "_initial_global_step", 0)


def refuse_under_trainer(plan: Plan, sample: object = None) -> None:
    """`sample` is one that the plan gave. Without it, packs are known only if no function follows them."""
    if "transformers.trainer" not in sys.modules or (sample is not None and not packed_in(plan)):
        return
    if not (trainer := _running_trainer()) or (loader := accelerate_loader()) is None:
        return
    held = list(_held_by(loader.dataset))
    if isinstance(loader.dataset, IterableDataset):
        if any(dataset is trainer.train_dataset for dataset in held):
            _refuse_later_epoch(trainer)
        elif loader.num_workers > 1 and running_method(type(trainer), "predict"):
            raise ValueError(f"on several workers, predictions would come out of the records' order; {_OURS}")
    if not any(vars(dataset).get("_plan") is plan for dataset in held):
        return  # A dataset of the user's stands between, and may give the Trainer something else.
    collator = trainer.data_collator
    is_stock = getattr(collator, "__module__", "").partition(".")[0] in ("transformers", "trl")
    if is_batched(plan) and is_stock:
        raise ValueError(f"this Trainer would batch the dataset's batches again; leave out batch, or {_OURS}")
    fields = sample if isinstance(sample, Mapping) else None
    packed = packed_in(plan) if fields is None and not plan.runs_user_code else packed_fields(fields or ())
    if (
        not packed
        or "position_ids" in (fields or ())
        or getattr((fields or {}).get("attention_mask"), "ndim", 0) > 1
    ):
        return
    trainer._set_signature_columns_if_needed()
    is_taken = any(
        name + end in trainer._signature_columns for name in packed for end in (SEGMENT_IDS, POSITIONS)
    )
    if not is_taken and (is_stock or trainer.args.remove_unused_columns):
        raise ValueError(
            "the model would never get the segment ids and positions of these packs, so their documents "
            f"would see each other; {_OURS}, or to allow that, drop those fields in a map"
        )


def _refuse_later_epoch(trainer: Any) -> None:
    """The Trainer takes a dataset with no length to be in its first epoch still, and skips too far."""
    has_not_stepped = 0 < trainer.state.global_step == getattr(trainer, "_initial_global_step", None)
    if not has_not_stepped or trainer.args.ignore_data_skip or (trainer.state.epoch or 0) <= 1:
        return
    from transformers.trainer_utils import has_length

    if not (has_length(trainer.train_dataset) and hasattr(trainer.train_dataset, "set_epoch")):
        raise ValueError(
            "this Trainer cannot resume an iterable dataset after its first epoch, and would repeat or lose "
            f"records; {_OURS}, and for this one checkpoint pass ignore_data_skip=True"
        )


def _running_trainer() -> Any:
    return running_instance("transformers.trainer", ["Trainer"])


def _held_by(dataset: Any) -> Iterator[Any]:
    """The dataset, and those that it passes on unchanged."""
    yield dataset
    if isinstance(dataset, ConcatDataset):
        for each in dataset.datasets:
            yield from _held_by(each)
    elif isinstance(dataset, Subset) or type(dataset).__name__ == "IterableDatasetShard":
        yield from _held_by(dataset.dataset)
