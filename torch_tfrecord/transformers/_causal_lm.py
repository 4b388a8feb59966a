"""Packs in the form that keeps their documents apart in a causal language model, and a test that it does."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.utils.data import default_collate

from .._adapters.transformers import POSITIONS, SEGMENT_IDS, packed_fields

Batch = dict[str, Any]
IGNORED = -100
"""The label that Hugging Face's losses leave out."""
_LARGEST_LEAK = 0.02  # Of a real change in the logits. Rounding in bfloat16 stays below it.


class CollateCausalLM:
    """Gives packs as Hugging Face's causal language models take them, so that no document sees another.

    A batch has int64 `input_ids`, `position_ids` and `labels`, and `use_cache=False`. The labels are the
    packed field `labels`, or else the tokens, with -100 at each document's first token and in the padding.
    There is no `attention_mask`: the models find documents by their positions only without a mask or a cache.

    Args:
        flatten: Whether to join the packs into one row without padding, and add the cumulative lengths that
            FlashAttention needs.

    Example:
        >>> from torch_tfrecord.transformers import CollateCausalLM
        >>> packs = ttr.TFRecordDataset("data.tfrecord").take(3).pack({"tokens": 8}, seed=None)
        >>> batch = next(iter(ttr.Loader(packs, batch_size=4, collate_fn=CollateCausalLM())))
        >>> sorted(batch), int((batch["labels"] != -100).sum())
        (['input_ids', 'labels', 'position_ids', 'use_cache'], 3)
    """

    def __init__(self, flatten: bool = False) -> None:
        self.flatten = flatten

    def __repr__(self) -> str:
        return f"CollateCausalLM(flatten={self.flatten})"

    def __call__(self, packs: Sequence[Mapping[str, Any]] | Mapping[str, Any]) -> Batch:
        """Takes a list of packs, or a batch of them."""
        batch = dict(packs if isinstance(packs, Mapping) else default_collate(list(packs)))
        packed = packed_fields(batch)
        name = _token_field(packed, batch)
        tokens, segments, positions = (batch.pop(name + end).long() for end in ("", SEGMENT_IDS, POSITIONS))
        if not torch.equal(batch.get("labels" + SEGMENT_IDS, segments), segments):
            raise ValueError(
                f"a document's labels must be as many as its {name}, since the model shifts them"
            )
        labels = batch.pop("labels", tokens).long().masked_fill((positions == 0) | (segments == 0), IGNORED)
        unwanted = {"attention_mask", *(field + end for field in packed for end in (SEGMENT_IDS, POSITIONS))}
        batch = {key: value for key, value in batch.items() if key not in unwanted}
        batch |= {"input_ids": tokens, "position_ids": positions, "labels": labels}
        return (_flattened(batch, segments != 0) if self.flatten else batch) | {"use_cache": False}


def _token_field(packed: list[str], found: Iterable[str]) -> str:
    names = ["input_ids"] if "input_ids" in packed else [name for name in packed if name != "labels"]
    if len(names) != 1:
        raise ValueError(
            "CollateCausalLM needs packs of input_ids, with their segment ids and positions, as "
            f'dataset.pack({{"input_ids": 2048}}) gives them; found the fields {list(found)}'
        )
    return names[0]


def _flattened(batch: Batch, is_token: torch.Tensor) -> Batch:
    if others := [key for key, value in batch.items() if getattr(value, "shape", ())[:2] != is_token.shape]:
        raise ValueError(f"flatten=True cannot join {others} into one row, since they are not given by token")
    batch = {key: value[is_token][None] for key, value in batch.items()}
    is_first = batch["position_ids"][0] == 0
    bounds = torch.cat([is_first.nonzero()[:, 0], torch.tensor([len(is_first)])]).int()
    longest = int(bounds.diff().max()) if len(is_first) else 0
    return batch | {
        "cu_seq_lens_q": bounds,
        "cu_seq_lens_k": bounds,
        "max_length_q": longest,
        "max_length_k": longest,
        "seq_idx": (is_first.cumsum(0) - 1).int()[None],  # What recurrent layers find documents by.
    }


def require_documents_apart(model: torch.nn.Module, collate: CollateCausalLM, device: torch.device) -> None:
    """Changes the first of two packed documents, and sees whether the logits of the second change too.

    Some models take positions and still attend across documents, and nothing in them says so.
    """
    modes = {module: module.training for module in model.modules()}
    places = {
        "input_ids" + SEGMENT_IDS: torch.tensor([[1, 1, 1, 2, 2]]),
        "input_ids" + POSITIONS: torch.tensor([[0, 1, 2, 0, 1]]),
    }
    logits = []
    try:
        model.eval()
        for tokens in [3, 4, 5, 6, 7], [9, 8, 7, 6, 7]:
            inputs = collate({"input_ids": torch.tensor([tokens]), **places})
            inputs = {
                k: v.to(device) if torch.is_tensor(v) else v for k, v in inputs.items() if k != "labels"
            }
            with torch.no_grad():
                logits.append(model(**inputs)["logits"][0].float())
    finally:
        for module, mode in modes.items():
            module.training = mode
    change = (logits[0] - logits[1]).abs()
    if change[3:].max() > _LARGEST_LEAK * change[:3].max():
        raise ValueError(
            "this model lets the documents of a pack see each other, whatever their position_ids; "
            "use batch_by_length in place of pack, or to allow it, drop the segment ids in a map"
        )
