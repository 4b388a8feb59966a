"""From one of our datasets to the batches that a Trainer's model takes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from .._adapters.transformers import POSITIONS, SEGMENT_IDS, is_batched, packed_fields, packed_in
from .._batching.collate import Collate
from .._batching.ragged import Ragged
from .._engine.plan.plan import Plan
from .._torch.datasets.datasets import IterableDataset, plan_of
from ._causal_lm import IGNORED, Batch, CollateCausalLM

Collator = Callable[[list[Any]], Any]
_MASKS_OF_TRL = ("completion_mask", "assistant_masks")
_MAKERS_OF_LOADERS = (
    "get_train_dataloader",
    "get_eval_dataloader",
    "_get_train_sampler",
    "_get_eval_sampler",
)


def refuse_what_has_no_effect(trainer: Any, plan: Plan, is_training: bool) -> None:
    """`trainer` has our mixin."""
    args, classes = trainer.args, type(trainer).__mro__
    mixin = next(number for number, each in enumerate(classes) if "_stand_in" in vars(each))
    for skipped in classes[mixin + 1 : classes.index(transformers.Trainer)]:
        if own := [name for name in _MAKERS_OF_LOADERS if name in vars(skipped)]:
            raise TypeError(
                f"TrainerMixin would bypass {skipped.__name__}.{own[0]}; use that class without it"
            )
    if trainer.get_sp_size() > 1:
        raise ValueError("sequence parallelism replaces the Loader; use context parallelism instead")
    if trainer.get_tp_size() * trainer.get_cp_size() > 1 and plan.shard is None:
        raise ValueError(
            "the ranks of one tensor- or context-parallel replica must read the same data; "
            "pass dataset.shard(group=mesh) with the data-parallel mesh"
        )
    if not trainer._is_trl:
        return
    packs = args.packing if is_training or args.eval_packing is None else args.eval_packing
    if packs and not packed_in(plan):
        raise ValueError('packing would have no effect; pass dataset.pack({"input_ids": length}) instead')
    if trainer._formats_text:
        raise ValueError("formatting_func would have no effect; format and tokenise in a map of the dataset")
    if args.completion_only_loss:
        raise ValueError(
            "completion_only_loss would have no effect; leave it out, and put -100 over the prompt's labels"
        )


def batches_for(
    trainer: Any, dataset: IterableDataset[object], is_training: bool
) -> tuple[IterableDataset[object], CollateCausalLM | None]:
    """The batches, and what collates them if they are packs that we give a causal model."""
    args, plan, collator = trainer.args, plan_of(dataset), trainer.data_collator
    size = trainer._train_batch_size if is_training else args.eval_batch_size
    drop_last = is_training and args.dataloader_drop_last
    trainer._set_signature_columns_if_needed()
    used = frozenset([*trainer._signature_columns, *["attention_mask", "position_ids"] * trainer._is_trl])
    packed, causal = packed_in(plan), None
    if isinstance(collator, CollateCausalLM):
        causal, collator = collator, None
    elif packed and not any(name + SEGMENT_IDS in used for name in packed):
        causal = CollateCausalLM(flatten=_needs_one_row(trainer))
    if collator is trainer._default_collator:  # It is needed only where it pads samples.
        pads = collator is not transformers.default_data_collator and not packed and not is_batched(plan)
        collator = collator if pads else None
    if collator and is_batched(plan):
        raise ValueError(
            "data_collator would have no effect on a batched dataset; pass it to batch as collate_fn"
        )
    multiple = trainer._pads_to if isinstance(trainer._pads_to, int) else None
    fine_tuning = FineTuning(args.max_length, multiple) if trainer._is_trl else None
    inputs = ModelInputs(used if args.remove_unused_columns else None, collator, causal, fine_tuning)
    if collator and not isinstance(collator, Collate):
        return dataset.batch(size, drop_last=drop_last, collate_fn=inputs.collate), None
    batches = dataset if is_batched(plan) else dataset.batch(size, drop_last=drop_last, collate_fn=collator)
    return batches.map(inputs.finish), causal


def _needs_one_row(trainer: Any) -> bool:
    """FlashAttention and recurrent layers find the documents only in a batch of one row."""
    config: Any = getattr(trainer.model, "config", None)
    config = config.get_text_config() if hasattr(config, "get_text_config") else config
    layers = set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}
    is_flash = "flash" in (getattr(config, "_attn_implementation", None) or "")
    return bool(is_flash or layers or getattr(trainer, "padding_free", False))


@dataclass(frozen=True)
class FineTuning:
    """What TRL's `SFTTrainer` would do to a dataset of its own. Ours must come in that form already."""

    max_length: int | None
    pad_to_multiple_of: int | None

    def check_fields(self, names: Iterable[str]) -> None:
        names = list(names)
        if "input_ids" not in names:
            raise ValueError(
                f"expected tokens in a field input_ids, found {names}; "
                "tokenise first, as in dataset.batch(1000).map(tokenise).cache(folder)"
            )
        if "labels" not in names and (masks := [name for name in names if name in _MASKS_OF_TRL]):
            raise ValueError(
                f"{masks[0]} would have no effect; give the dataset labels, with -100 where that mask is 0"
            )

    def check_length(self, length: int) -> None:
        if self.max_length is not None and length > self.max_length:
            raise ValueError(
                f"a row has {length:,} tokens, past max_length={self.max_length}; pass max_length=None, "
                'or cut with pack(lengths, overflow="truncate") or Pad(length=, truncate=True)'
            )

    def labelled(self, batch: Batch) -> Batch:
        """For a batch that TRL's collator has not seen."""
        if (length := batch["input_ids"].shape[1]) % (self.pad_to_multiple_of or 1):
            raise ValueError(f"pad_to_multiple_of would have no effect on rows of {length:,}; leave it out")
        self.check_length(length)
        if packed_fields(batch) or "position_ids" in batch:
            return batch
        if "attention_mask" not in batch:
            raise ValueError(
                'these batches need an attention_mask; read with pad=Pad(0, mask="attention_mask")'
            )
        labels = batch["labels" if "labels" in batch else "input_ids"].long()
        return batch | {"labels": labels.masked_fill(batch["attention_mask"] == 0, IGNORED)}


@dataclass(frozen=True)
class ModelInputs:
    """The steps between a dataset and a model. It holds no Trainer, so that workers can be given it."""

    used: frozenset[str] | None
    """The fields to keep, or None for all."""
    collator: Collator | None
    causal: CollateCausalLM | None
    """For packs, unless the model takes their segment ids itself."""
    fine_tuning: FineTuning | None

    def collate(self, samples: list[Any]) -> object:
        """Through the Trainer's collator."""
        assert self.collator
        if not isinstance(samples[0], Mapping):
            return self.collator(samples)
        if self.fine_tuning:
            self.fine_tuning.check_fields(samples[0])
            self.fine_tuning.check_length(max(len(sample["input_ids"]) for sample in samples))
        kept = [self._without_unused(sample) for sample in samples]
        if self.fine_tuning and not self.causal:  # TRL's collator warns of each tensor that it is given.
            kept = [{k: v.tolist() if torch.is_tensor(v) else v for k, v in each.items()} for each in kept]
        batch = self.collator(kept)
        if not (self.causal and packed_fields(samples[0])):
            return batch
        if packed_fields(batch):
            return self.causal(batch)
        mask = batch.get("attention_mask")
        if not ("position_ids" in batch if mask is None else mask.ndim > 2):
            raise ValueError(
                "this data_collator drops the segment ids and positions of packs, so their documents would "
                "see each other; leave out data_collator"
            )
        return batch

    def finish(self, batch: object) -> Batch:
        """For a batch that the dataset has made."""
        if not isinstance(batch, Mapping):
            raise TypeError(f"a Trainer needs batches that are dicts, found {type(batch).__name__}")
        if self.fine_tuning:
            self.fine_tuning.check_fields(batch)
        inputs = self._without_unused(batch)
        if ragged := [name for name, value in inputs.items() if isinstance(value, Ragged)]:
            raise ValueError(
                f"the samples differ in the length of {ragged[0]!r}; read it with a pad, "
                'as in VarLenFeature("int64", pad=Pad(0, mask="attention_mask")), or use pack'
            )
        if self.fine_tuning:
            inputs = self.fine_tuning.labelled(inputs)
        if self.causal and packed_fields(inputs):
            return self.causal(inputs)
        for name in "label", "label_ids":  # As Hugging Face's default collator does.
            if torch.is_tensor(inputs.get(name)):
                labels = inputs.pop(name)
                inputs["labels"] = labels.float() if labels.is_floating_point() else labels.long()
        return inputs

    def _without_unused(self, fields: Mapping[str, object]) -> Batch:
        if self.used is None:
            return dict(fields)
        packed = packed_fields(fields) if self.causal else []
        is_named = "input_ids" in packed  # If not, any packed field may be the tokens.
        needed = [name for name in packed if name in self.used or not is_named]
        kept = self.used | {name + end for name in needed for end in ("", SEGMENT_IDS, POSITIONS)}
        return {name: value for name, value in fields.items() if name in kept}
