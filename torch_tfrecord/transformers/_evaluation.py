"""Evaluation and prediction in which each sample counts once, and results come in the dataset's order."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object, recursively_apply
from transformers import EvalPrediction
from transformers.trainer_pt_utils import find_batch_size

from .._torch.datasets.datasets import plan_of
from .._torch.loader.loader import Loader
from ._causal_lm import Batch

T = TypeVar("T")


class EvaluationPass:
    """Stands in for the loader and for the `gather_function` of one evaluation loop.

    The loop gathers at every step, so all ranks must take equal steps. One that has run out of batches
    takes its last one again, and nothing of that is gathered.
    """

    def __init__(self, loader: Loader, accelerator: Accelerator, gathers_objects: bool) -> None:
        self.loader, self._accelerator, self._gathers_objects = loader, accelerator, gathers_objects
        self._places: list[torch.Tensor] = []
        self._rows = 0  # That count in this rank's batch.
        self.samples = 0
        self._is_last_step = False
        self.has_loss = False
        """Set after each step's forward pass. The loop gathers the loss first."""

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Batch]:
        own = self._own_batches()
        upcoming, batch = next(own, None), Batch()
        has_batch = self._of_each_rank(upcoming is not None)
        if any(has_batch) and not all(has_batch):  # There are fewer samples than ranks.
            batch = next(first for first, _ in filter(None, gather_object([upcoming])))
        # Ranks that read one share, as those of a tensor-parallel model do, must not count it twice.
        shares = self._of_each_rank(share := self.loader._next_pass().shard.rank)
        is_first_reader = shares.index(share) == self._accelerator.process_index
        while any(has_batch):
            places = torch.zeros(0, dtype=torch.int64)
            if upcoming is not None:
                batch, places = upcoming[0], upcoming[1] if is_first_reader else places
            upcoming, self._rows = next(own, None), len(places)
            has_batch = self._of_each_rank(upcoming is not None)
            self._is_last_step = not any(has_batch)
            self._places.append(self._joined(places.to(self._accelerator.device)).cpu())
            self.samples += len(self._places[-1])
            yield dict(batch)  # A step may take the labels out of its inputs.

    def _own_batches(self) -> Iterator[tuple[Batch, torch.Tensor]]:
        """Each with numbers by which a stable sort puts the samples of all ranks in order."""
        own, find_positions = self.loader._next_pass(), self.loader._index_finder()
        # Where positions are unknown, the order is that of the steps, unless each rank reads a run of it.
        run = own.shard.rank if not own.given.is_counted or own.schedule.in_runs else 0
        is_one_pass = own.given.extent.passes == own.given.extent.rounds == 1
        for batch in self.loader:
            positions = find_positions(self.loader._latest_ids) if is_one_pass else None
            places = positions if isinstance(positions, list) else [run] * (find_batch_size(batch) or 1)
            yield batch, torch.tensor(places, dtype=torch.int64)

    def gather(self, data: Any) -> object:
        if (
            self.has_loss
        ):  # The loop repeats a batch's loss for a full batch, which would overrate a short one.
            self.has_loss = False
            return self._joined(data[:1].repeat(self._rows))
        if self._gathers_objects:
            return gather_object(data if self._rows else []) if self._accelerator.num_processes > 1 else data
        return recursively_apply(self._joined, data)

    def metrics(self, compute: Callable[..., object]) -> Callable[..., object]:
        """The user's `compute_metrics`, which gets all results in order, or those of each step."""

        def computed(results: EvalPrediction, **last_step: bool) -> object:
            if last_step:  # The loop asks Accelerate, which does not know this loader.
                return compute(results, compute_result=self._is_last_step)
            predictions, labels = self.in_order(results.predictions), self.in_order(results.label_ids)
            inputs, losses = self.in_order(results.inputs), self.in_order(results.losses)
            return compute(EvalPrediction(predictions, labels, inputs, losses))

        return computed

    def in_order(self, results: T) -> T:
        """Arrays with a row for each sample, or nests of those, in the order of the dataset."""
        places = torch.cat([torch.zeros(0, dtype=torch.int64), *self._places]).numpy()
        if results is None or plan_of(self.loader.dataset).is_shuffled or (np.diff(places) >= 0).all():
            return results
        order = places.argsort(kind="stable")

        def ordered(rows: np.ndarray) -> np.ndarray:
            if len(rows) != len(order):
                raise ValueError(
                    "these results have no row for each sample, so they cannot be put in order; "
                    "keep eval_do_concat_batches, or evaluate on plain files without batch_by_length"
                )
            return rows[order]

        return recursively_apply(ordered, results, test_type=lambda each: isinstance(each, np.ndarray))

    def _of_each_rank(self, number: int) -> list[int]:
        return self._accelerator.gather(torch.tensor([int(number)], device=self._accelerator.device)).tolist()

    def _joined(self, rows: torch.Tensor) -> torch.Tensor:
        """The rows of all ranks, which may differ in number."""
        if self._accelerator.num_processes == 1:
            return rows
        rows = torch.atleast_1d(rows)[: None if self._rows else 0]
        counts = self._of_each_rank(len(rows))
        padded = torch.cat([rows, rows.new_zeros((max(counts) - len(rows), *rows.shape[1:]))])
        by_rank = self._accelerator.gather(padded).unflatten(0, (len(counts), max(counts)))
        return torch.cat([own[:count] for own, count in zip(by_rank, counts)])
