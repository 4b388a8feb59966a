"""The methods of Hugging Face's `Trainer` that make loaders, count steps, save and resume."""

import inspect
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import transformers
from torch.utils.data import ConcatDataset, DataLoader, Subset
from transformers.trainer_utils import (
    EvalLoopOutput,
    TrainOutput,
    get_last_checkpoint,
    has_length,
    seed_worker,
)

from .._adapters.callers import misfit
from .._torch.datasets.combining import with_shuffled_parts
from .._torch.datasets.datasets import IterableDataset, Pipeline, plan_of
from .._torch.loader.loader import Loader
from ._batches import batches_for, refuse_what_has_no_effect
from ._causal_lm import Batch, CollateCausalLM, require_documents_apart
from ._evaluation import EvaluationPass
from ._training import Training

_HOOKS = {
    "get_resumed_dataloader": ["dataloader", "num_batches"],
    "set_initial_training_values": ["args", "dataloader"],
    "get_batch_samples": ["epoch_iterator", "num_batches", "device"],
    "save_model": ["output_dir", "_internal_call"],
    "_init_training_state": [
        "max_steps", "num_update_steps_per_epoch", "num_train_epochs", "resume_from_checkpoint", "trial"
    ],
    "_set_signature_columns_if_needed": [],
}  # fmt: skip
"""What we rely on beyond the Trainer's documented methods, with the parameters of each."""

if TYPE_CHECKING:
    _Base = Any
else:
    _Base = object


class TrainerMixin(_Base):
    """Makes a subclass of Hugging Face's `Trainer` read our datasets as our `Trainer` does. Put it first.

    With TRL's `SFTTrainer`, the dataset must hold tokens. An argument that would prepare it, such as
    `packing` or `max_length`, is refused unless the dataset is in that form already.

    Args:
        *args: Those of the subclass.
        strict: Whether a checkpoint must be of the same data. With False, a `mix` may have changed, as for
            `Loader.load_state_dict`.
        **kwargs: Those of the subclass.

    Example:
        >>> from transformers import Seq2SeqTrainer
        >>> from torch_tfrecord.transformers import TrainerMixin
        >>> class Translator(TrainerMixin, Seq2SeqTrainer):
        ...     pass
    """

    train_dataset: Any
    eval_dataset: Any

    def __init__(self, *args: object, strict: bool = True, **kwargs: object) -> None:
        _require_hooks()
        bound = inspect.signature(super().__init__).bind(*args, **kwargs)
        given = bound.arguments | bound.kwargs
        self._is_strict, self._is_trl = strict, hasattr(self, "_prepare_dataset")
        self._formats_text = given.get("formatting_func") is not None
        self._pads_to = getattr(
            given.get("args"), "pad_to_multiple_of", None
        )  # TRL resolves "auto" in place.
        self._training: Training | None = None
        self._checkpoint: Path | None = None
        self._evaluation: EvaluationPass | None = None
        self._untested: CollateCausalLM | None = None
        # The constructors refuse a dataset that has no len, or that is not of Hugging Face's own classes.
        super().__init__(*map(self._stand_in, args), **{k: self._stand_in(v) for k, v in kwargs.items()})
        self._default_collator = None if given.get("data_collator") else self.data_collator
        self.train_dataset = _restored(given.get("train_dataset"), self.train_dataset)
        self.eval_dataset = _restored(given.get("eval_dataset"), self.eval_dataset)
        if _is_ours(self.train_dataset):
            self.get_train_dataloader()  # So that what cannot work is refused now.

    def _stand_in(self, value: object) -> object:
        if isinstance(value, dict) and any(map(_is_ours, value.values())):
            return {name: self._stand_in(each) for name, each in value.items()}
        if not _is_ours(value):
            return value
        if not self._is_trl:
            return range(1)
        from datasets import Dataset

        return Dataset.from_dict({"input_ids": [[0, 0]], "labels": [[0, 0]]})

    # Loaders.

    def get_train_dataloader(self) -> DataLoader[Batch]:
        """A `Loader` of the training set, at the position of the checkpoint that `train` resumes."""
        self._training = None
        if not _is_ours(self.train_dataset):
            return super().get_train_dataloader()
        args, dataset = self.args, _iterable(self.train_dataset)
        if args.train_sampling_strategy not in ("random", "sequential"):
            raise ValueError(
                f"train_sampling_strategy={args.train_sampling_strategy!r} would have no effect; "
                "leave it out, and pass dataset.shuffle().batch_by_length(name, budget=tokens)"
            )
        plan, seed = plan_of(dataset), args.seed if args.data_seed is None else args.data_seed
        # No shuffle may follow `repeat`, `batch` or `filter`.
        if args.train_sampling_strategy == "random" and plan.is_plain and not plan.order.shuffles:
            if plan.is_mixed:
                dataset = with_shuffled_parts(dataset, None, seed)
            else:
                dataset = dataset.shuffle(seed=seed)
        loader = self._loader(dataset, is_training=True)
        if not has_length(loader) and args.max_steps <= 0:
            raise ValueError("a dataset has no length after filter, flat_map or repeat(); pass max_steps")
        self._training = Training(loader)
        if self._checkpoint and not args.ignore_data_skip:
            self._training.resume(self._checkpoint, args, self._is_strict)
        return loader

    def get_eval_dataloader(self, eval_dataset: object = None) -> DataLoader[Batch]:
        """A `Loader` that gives each sample once over all ranks.

        Args:
            eval_dataset: A dataset, a name in the Trainer's dict of them, or None for the Trainer's own.
        """
        dataset = self.eval_dataset[eval_dataset] if isinstance(eval_dataset, str) else eval_dataset
        dataset = self.eval_dataset if dataset is None else dataset
        if not _is_ours(dataset):
            return super().get_eval_dataloader(eval_dataset)
        return self._loader(_iterable(dataset), is_training=False)

    def get_test_dataloader(self, test_dataset: object) -> DataLoader[Batch]:
        """The same for `predict`.

        Args:
            test_dataset: What to predict on.
        """
        if not _is_ours(test_dataset):
            return super().get_test_dataloader(test_dataset)
        return self._loader(_iterable(test_dataset), is_training=False)

    def _loader(self, dataset: IterableDataset[object], is_training: bool) -> Loader:
        args, plan = self.args, plan_of(dataset)
        if plan.is_endless and not is_training:
            raise ValueError("an evaluation of this dataset would never end; leave out repeat, or add take")
        refuse_what_has_no_effect(self, plan, is_training)
        batches, causal = batches_for(self, dataset, is_training)
        self._untested = self._untested or causal
        options: dict[str, Any] = {"pin_memory": args.dataloader_pin_memory and args.device.type != "cpu"}
        # After a filter, nothing could put the results of several workers back in order.
        if args.dataloader_num_workers and (is_training or plan.is_counted):
            options |= {
                "num_workers": (workers := args.dataloader_num_workers),
                "worker_init_fn": partial(seed_worker, num_workers=workers, rank=args.process_index),
                "persistent_workers": args.dataloader_persistent_workers and is_training,
                "multiprocessing_context": args.dataloader_multiprocessing_context,
                "prefetch_factor": args.dataloader_prefetch_factor,
            }
        # Passes without a length follow each other as one stream, so ranks may differ in their steps.
        return Loader(batches, remainder="pad" if is_training and plan.is_counted else "keep", **options)

    def num_examples(self, dataloader: object) -> int:
        """The samples in an epoch, over all ranks.

        Args:
            dataloader: From one of the Trainer's methods.
        """
        loader = dataloader.loader if isinstance(dataloader, EvaluationPass) else dataloader
        count = plan_of(loader.dataset).num_records if isinstance(loader, Loader) else None
        return super().num_examples(loader) if count is None else count

    # Training. The Trainer works out its place in the data from its steps, which fails once the number of
    # ranks has changed. These methods give it the Loader's place instead.

    def train(
        self, resume_from_checkpoint: str | bool | None = None, *args: object, **kwargs: object
    ) -> TrainOutput:
        """Trains. A resumed run reads nothing again, and may have other ranks or another batch size.

        Args:
            resume_from_checkpoint: A checkpoint's folder, or True for the latest in `output_dir`.
            *args: As for Hugging Face's `train`.
            **kwargs: As for Hugging Face's `train`.
        """
        folder = resume_from_checkpoint
        folder = get_last_checkpoint(self.args.output_dir) if folder is True else folder
        self._checkpoint = Path(folder) if folder else None
        try:
            return super().train(resume_from_checkpoint, *args, **kwargs)
        finally:
            self._checkpoint = None

    def set_initial_training_values(
        self, args: transformers.TrainingArguments, dataloader: DataLoader[Batch]
    ) -> Any:
        """Counts the steps and epochs that are left from the Loader's position.

        Args:
            args: The training arguments.
            dataloader: From `get_train_dataloader`.
        """
        epochs, steps_per_epoch, *others, max_steps = super().set_initial_training_values(args, dataloader)
        if self._training and (start := self._training.start) and start.batches is not None:
            steps_here = start.epoch * steps_per_epoch + start.batches // args.gradient_accumulation_steps
            if args.max_steps > 0:
                epochs = math.ceil((max_steps - start.global_step + steps_here) / steps_per_epoch)
            else:
                max_steps += start.global_step - steps_here
        return epochs, steps_per_epoch, *others, max_steps

    def _init_training_state(self, *args: object, **kwargs: object) -> tuple[int, int]:
        epoch, batches = super()._init_training_state(*args, **kwargs)
        if self._training and (start := self._training.start):
            return start.epoch, batches if start.batches is None else start.batches
        return epoch, batches

    def get_resumed_dataloader(self, dataloader: DataLoader[Batch], num_batches: int) -> DataLoader[Batch]:
        """A `Loader` is at its position already, and skips nothing.

        Args:
            dataloader: From `get_train_dataloader`.
            num_batches: How many another loader must skip.
        """
        return dataloader if self._training else super().get_resumed_dataloader(dataloader, num_batches)

    def get_batch_samples(
        self, epoch_iterator: Iterator[object], num_batches: int, device: torch.device
    ) -> tuple[list[Batch], torch.Tensor | None]:
        """The batches of one step, and their number of labels.

        Args:
            epoch_iterator: Over the training loader.
            num_batches: How many a step has.
            device: Of the count.
        """
        if self._training:
            epoch_iterator = self._training.next_batches(epoch_iterator, num_batches, self.args)
        return super().get_batch_samples(epoch_iterator, num_batches, device)

    def compute_loss(self, model: torch.nn.Module, inputs: Batch, *args: object, **kwargs: object) -> Any:
        """The Trainer's own. Before the first loss on packs, it tests that the model keeps documents apart.

        Args:
            model: As the Trainer has wrapped it.
            inputs: A batch.
            *args: As for Hugging Face's `compute_loss`.
            **kwargs: As for Hugging Face's `compute_loss`.
        """
        if self._untested and "use_cache" in inputs:  # A `map` may have left no packs to collate.
            require_documents_apart(model, self._untested, self.args.device)
            self._untested = None
        return super().compute_loss(model, inputs, *args, **kwargs)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Saves the model, and in a checkpoint the Loader's state.

        Args:
            output_dir: The folder.
            _internal_call: Whether the Trainer is saving a checkpoint.
        """
        super().save_model(output_dir, _internal_call)
        if self._training and _internal_call and output_dir and self.is_in_train:
            self._training.save(Path(output_dir), self.args, self.state.global_step)

    # Evaluation.

    def evaluate(self, eval_dataset: object = None, *args: object, **kwargs: object) -> dict[str, float]:
        """Evaluates on each sample once.

        Args:
            eval_dataset: A dataset, a dict of them, or None for the Trainer's own.
            *args: As for Hugging Face's `evaluate`.
            **kwargs: As for Hugging Face's `evaluate`.
        """
        if self._is_trl and self._stand_in(eval_dataset) is not eval_dataset:
            with _replaced(self, "eval_dataset", eval_dataset):  # TRL would try to tokenise an argument.
                return super().evaluate(None, *args, **kwargs)
        return super().evaluate(eval_dataset, *args, **kwargs)

    def evaluation_loop(self, dataloader: object, *args: object, **kwargs: object) -> EvalLoopOutput:
        """The loop of `evaluate` and `predict`. Its results are in the order of the dataset.

        Args:
            dataloader: From `get_eval_dataloader` or `get_test_dataloader`.
            *args: As for Hugging Face's `evaluation_loop`.
            **kwargs: As for Hugging Face's `evaluation_loop`.
        """
        if not isinstance(dataloader, Loader):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        own = EvaluationPass(dataloader, self.accelerator, self.args.eval_use_gather_object)
        with (
            _replaced(self, "_evaluation", own),
            _replaced(self, "gather_function", own.gather),
            _replaced(self, "compute_metrics", self.compute_metrics and own.metrics(self.compute_metrics)),
            # A loss over the labels of all ranks would count those of a batch that only fills a step.
            _replaced(self.args, "average_tokens_across_devices", False),
        ):
            output = super().evaluation_loop(own, *args, **kwargs)
        predictions, labels = own.in_order(output.predictions), own.in_order(output.label_ids)
        return output._replace(predictions=predictions, label_ids=labels, num_samples=own.samples)

    def prediction_step(self, *args: object, **kwargs: object) -> Any:
        """The Trainer's own.

        Args:
            *args: As for Hugging Face's `prediction_step`.
            **kwargs: As for Hugging Face's `prediction_step`.
        """
        loss, logits, labels = super().prediction_step(*args, **kwargs)
        if self._evaluation is not None:
            self._evaluation.has_loss = loss is not None
        return loss, logits, labels


class Trainer(TrainerMixin, transformers.Trainer):
    """Hugging Face's `Trainer` on our `Loader`, for any dataset of this package.

    Steps are exact, so `num_train_epochs` works. A resume reads nothing again, on any number of ranks.
    Evaluation counts each sample once, and predictions come in the dataset's order. Other datasets are read
    as before.

    A training set with no shuffle gets one from `data_seed` or `seed`, where `shuffle()` may follow it. A
    batched dataset is not batched again. Packs go through `CollateCausalLM`. A dataset with no length needs
    `max_steps`, and its passes follow each other as one epoch.

    Args:
        *args: Those of Hugging Face's `Trainer`.
        strict: Whether a checkpoint must be of the same data. With False, a `mix` may have changed, as for
            `Loader.load_state_dict`.
        **kwargs: Those of Hugging Face's `Trainer`.

    Example:
        >>> from transformers import LlamaConfig, LlamaForCausalLM, TrainingArguments
        >>> from torch_tfrecord.transformers import Trainer
        >>> sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
        >>> model = LlamaForCausalLM(LlamaConfig(vocab_size=100, num_hidden_layers=1, **sizes))
        >>> packs = ttr.TFRecordDataset("data.tfrecord").pack({"tokens": 20}, method="concat")
        >>> trainer = Trainer(model, TrainingArguments("out", use_cpu=True), train_dataset=packs)
        >>> len(trainer.get_train_dataloader())
        2
    """


def _is_ours(dataset: object) -> bool:
    if isinstance(dataset, Subset | ConcatDataset):
        return any(
            map(_is_ours, dataset.datasets if isinstance(dataset, ConcatDataset) else [dataset.dataset])
        )
    return isinstance(dataset, Pipeline)


def _iterable(dataset: object) -> IterableDataset[object]:
    """With epochs of its own, which nothing else that reads the user's dataset can move."""
    return IterableDataset(plan_of(dataset))


def _restored(given: object, prepared: Any) -> object:
    """Our datasets in the places of their stand-ins."""
    if isinstance(given, dict):
        return {name: _restored(given[name], each) for name, each in prepared.items()}
    return given if _is_ours(given) else prepared


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    former = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, former)


def _require_hooks() -> None:
    for name, parameters in _HOOKS.items():
        method = getattr(transformers.Trainer, name, None)
        if method is None or list(inspect.signature(method).parameters)[1:] != parameters:
            raise misfit("transformers", f"its Trainer has no {name}({', '.join(parameters)})")
