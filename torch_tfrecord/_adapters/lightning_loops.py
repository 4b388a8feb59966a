"""Puts feeds into Lightning's fit loop, and keeps its counts in step with them across a checkpoint.

Lightning ends an epoch by its own count, which it restores as it was saved. That count is wrong on another
number of ranks, and after a run that stopped in mid-epoch. No hook lets a loader say so, and so a few methods
of the loop are replaced, on that one object. They do what they did unless a loader reads something of ours.
"""

from collections import defaultdict
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import torch.distributed
from torch.utils.data import IterableDataset

from .._base.faults import warn
from .callers import lightning_call, misfit, running_instance
from .lightning_callback import running_trainer
from .lightning_feeds import Feed, LoaderFeed, lost_position, new_feed, takes_iterator
from .wrappers import is_loader, parts_of

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

    from .._torch.loader.loader import Loader
    from .._torch.loader.state import StateDict

_INTERNALS = attrgetter(
    "fit_loop._combined_loader",
    "fit_loop._combined_loader_states_to_load",
    "fit_loop._load_combined_loader_states",
    "fit_loop._loaded_from_state_dict",
    "fit_loop._restarting",
    "fit_loop.epoch_progress.total.processed",
    "fit_loop.epoch_loop._batches_that_stepped",
    "fit_loop.epoch_loop.batch_progress.is_last_batch",
    "predict_loop._get_batch_indices",
)


def attach(trainer: "Trainer") -> None:
    try:
        _INTERNALS(trainer)
    except AttributeError as error:
        raise misfit("lightning", str(error)) from None
    if "_torch_tfrecord" not in vars(trainer.fit_loop):
        vars(trainer.fit_loop)["_torch_tfrecord"] = _Fit(trainer.fit_loop)
        predicting = trainer.predict_loop
        vars(predicting).update(
            reset=partial(_predict_in_order, predicting),
            _get_batch_indices=partial(_batch_indices, predicting),
        )


class _Fit:
    """Each public method takes the place of the fit loop's own of that name."""

    def __init__(self, loop: Any) -> None:
        self._loop = loop
        self._feeds: list[Feed[Any] | None] = []
        """One for each training loader that reads something of ours."""
        self._taken: object = None
        """The loop's list of restored states, once the feeds have them. Each restore makes a new list."""
        self._ended_epoch: int | None = None
        vars(loop).update(
            setup_data=self.setup_data,
            _load_combined_loader_states=self.load_combined_loader_states,
            on_advance_end=self.on_advance_end,
            state_dict=self.state_dict,
        )

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_feeds": []}

    @property
    def _is_restored(self) -> bool:
        loop = self._loop
        return loop._loaded_from_state_dict and loop._combined_loader_states_to_load is not self._taken

    def setup_data(self) -> None:
        if self._is_restored and any(each is not None for each in self._feeds):
            self._loop._combined_loader = None  # `estimated_stepping_batches` set it up before the restore.
        type(self._loop).setup_data(self._loop)

    def load_combined_loader_states(self) -> None:
        """Lightning calls this whenever it has new training loaders, just before it makes their iterators."""
        loop, earlier = self._loop, self._feeds
        combined = loop._combined_loader
        loaders = [each.loader if isinstance(each, Feed) else each for each in combined.flattened]
        self._feeds = [new_feed(loader, loop) for loader in loaders]
        if all(feed is None for feed in self._feeds):
            type(loop)._load_combined_loader_states(loop)
            return
        combined.flattened = loaders  # These stay what `trainer.train_dataloader` gives.
        combined._flattened = [own if feed is None else feed for own, feed in zip(loaders, self._feeds)]
        if self._is_restored:
            self._restore(combined.flattened)
            return
        for feed, old in zip(self._feeds, [*earlier, *[None] * len(loaders)]):
            if feed is None:
                continue
            if type(old) is not type(feed) or old is None:
                feed.take_over(None, is_needed=False)
                continue
            if loop._loaded_from_state_dict:  # The loaders are reloaded as the resumed epoch begins.
                feed.resumed_epoch, feed.has_ended = old.resumed_epoch, old.has_ended
            goes_on = feed.resumed_epoch is not None or (
                feed.is_endless and old.is_endless and feed.keeps_state
            )
            feed.take_over(old.state_dict(), is_needed=goes_on and not isinstance(feed, LoaderFeed))

    def _restore(self, loaders: list[Any]) -> None:
        loop, states = self._loop, self._loop._combined_loader_states_to_load
        self._taken = loop._combined_loader_states_to_load = []
        batches = loop.epoch_loop.batch_progress
        is_tuning = bool(lightning_call("_lr_find", "_scale_batch_size"))  # It restores its own checkpoints.
        is_open = not is_tuning and _is_epoch_open(loop)
        has_ended = is_open and batches.is_last_batch and batches.current.processed == batches.current.ready
        is_under_way = is_open and not has_ended and batches.current.processed > 0
        stateful = [each for each in loaders if _keeps_state(each)]
        saved = dict(zip(map(id, stateful), states)) if len(states) == len(stateful) else {}
        # With reloading, each epoch may have another stream.
        is_one_stream = batches.total.processed and not loop.trainer.reload_dataloaders_every_n_epochs
        for each in loaders:
            if isinstance(each, Feed):
                is_needed = is_under_way or bool(each.is_endless and is_one_stream and not is_tuning)
                is_open &= each.take_over(saved.get(id(each)), is_needed)
            elif is_under_way and id(each) in saved:
                each.load_state_dict(saved[id(each)])
        if is_tuning:
            return
        if not is_open:
            _begin_next_epoch(loop)
            return
        _reopen_epoch(loop)
        for feed in self._feeds:
            if feed is not None and (is_under_way or has_ended):
                feed.resumed_epoch, feed.has_ended = loop.epoch_progress.current.processed, has_ended
                self._count_steps_anew(feed)

    def _count_steps_anew(self, feed: Feed[Any]) -> None:
        """On other ranks, or with another batch size, the position is at another step of the epoch."""
        loop = self._loop
        limits, counts = loop._combined_loader.limits, loop.epoch_loop.batch_progress.current
        if not isinstance(feed, LoaderFeed) or (length := feed.length) is None:
            return
        # Otherwise another loader beside this one, or `limit_train_batches`, decides the epoch's length.
        if length == (min if loop._combined_loader._mode == "min_size" else max)(limits):
            shift = (length if feed.has_ended else feed.steps_done()) - counts.processed
            if not takes_iterator(loop):
                counts.load_state_dict({name: n + shift for name, n in counts.state_dict().items()})

    def on_advance_end(self) -> None:
        """A step that takes `dataloader_iter` can run out of batches halfway, and then never ends."""
        loop = self._loop
        is_used_up = takes_iterator(loop) and loop._data_fetcher.done
        self._ended_epoch = loop.epoch_progress.current.ready if is_used_up else None
        for feed in self._feeds:
            if feed is not None and is_used_up:
                feed.count_all_as_trained()
        type(loop).on_advance_end(loop)

    def state_dict(self, *arguments: object, **named: object) -> "StateDict":
        loop = self._loop
        saved = type(loop).state_dict(loop, *arguments, **named)
        if all(feed is None for feed in self._feeds):
            return saved
        if self._ended_epoch == loop.epoch_progress.current.ready:
            saved["epoch_loop.batch_progress"]["is_last_batch"] = True
        # Lightning forgets the training loaders when `validate`, `test` or `predict` begins.
        combined = loop._combined_loader
        loaders: list[Any] = self._feeds if combined is None else combined.flattened
        states = [self._of_all_ranks(each.state_dict()) for each in loaders if _keeps_state(each)]
        saved["state_dict"]["combined_loader"] = states
        return saved

    def _of_all_ranks(self, state: "StateDict") -> "StateDict":
        """Lightning keeps rank 0's checkpoint. All ranks make one together, except after an exception."""
        if "by_rank" not in state or self._loop.trainer.interrupted or not torch.distributed.is_initialized():
            return state
        parts: list[StateDict] = [{}] * torch.distributed.get_world_size()
        torch.distributed.all_gather_object(parts, state["by_rank"])
        return {**state, "by_rank": {rank: part for each in parts for rank, part in each.items()}}


def _keeps_state(loader: object) -> bool:
    if isinstance(loader, Feed):
        return loader.keeps_state
    return hasattr(loader, "state_dict") and hasattr(loader, "load_state_dict")


def _is_epoch_open(loop: Any) -> bool:
    """Whether the restored counts leave steps or validation of an epoch to be done."""
    epochs, batches = loop.epoch_progress.current, loop.epoch_loop.batch_progress
    if not epochs.started or epochs.started < epochs.ready:  # The batch counts are the last epoch's.
        return False
    if not batches.is_last_batch:  # Lightning also closes an epoch that it cuts short.
        return True
    return epochs.processed < epochs.ready and batches.current.completed >= batches.current.processed


def _reopen_epoch(loop: Any) -> None:
    batches = loop.epoch_loop.batch_progress
    for counts in (loop.epoch_progress.current, loop.epoch_progress.total):
        counts.processed = counts.completed = counts.ready - 1
    batches.is_last_batch &= batches.current.processed == batches.current.ready
    unfinished = batches.current.processed - batches.current.completed
    for counts in (batches.current, batches.total):  # A step that failed is taken again.
        counts.ready = counts.started = counts.processed
        counts.completed = counts.processed - unfinished
    loop.restarting = True


def _begin_next_epoch(loop: Any) -> None:
    """Takes the path of an ordinary end-of-epoch checkpoint. Lightning's other paths take a stray step, or
    miscount epochs so that the next checkpoint does not resume the data."""
    epochs, batches = loop.epoch_progress, loop.epoch_loop.batch_progress
    if epochs.current.processed < epochs.current.started:
        loop.epoch_loop._batches_that_stepped += batches.current.processed - batches.current.completed
    for counts in (epochs.current, epochs.total):
        counts.ready = counts.processed = counts.started  # Lightning completes it, and then reloads.
    for counts in (batches.current, batches.total):
        counts.ready = counts.started = counts.completed = counts.processed
    batches.is_last_batch = epochs.current.started > 0
    loop._restarting = loop.epoch_loop.restarting = False


def refuse_if_out_of_sight(loader: "Loader") -> None:
    """For the first pass of a `Loader` that has neither an epoch nor a state.

    A wrapper that makes its `Loader` as it iterates gives the fit loop no way to find it.
    """
    trainer = running_trainer()
    if not trainer or not trainer.training or not trainer.ckpt_path or not loader.strict:
        return
    package = type(trainer.fit_loop).__module__.removesuffix(".fit_loop")
    fetcher = running_instance(f"{package}.fetchers", ["_DataFetcher"])
    if fetcher is not None and trainer.fit_loop._loaded_from_state_dict and trainer.global_step:
        raise lost_position(trainer.train_dataloader)


def loader_being_copied() -> object:
    """Lightning copies a loader from its attributes, with a sampler of its own choice. Otherwise None."""
    return (lightning_call("_reinstantiate_wrapped_cls") or {}).get("orig_object")


def _predict_in_order(loop: Any) -> None:
    """Predictions are matched to records by position. The loaders here are Lightning's own copies."""
    for loader in loop._combined_loader.flattened:
        if getattr(loader, "num_workers", 0) > 1 and any(
            _workers_reorder(loader, p) for p in parts_of(loader)
        ):
            warn(
                "predicting on one worker, since several would change the order of the records; "
                "a ttr.Loader keeps the order on any number, except after filter or flat_map"
            )
            loader.num_workers = 1
    type(loop).reset(loop)


def _workers_reorder(loader: Any, part: Any) -> bool:
    plan = part._plan
    if plan.order.shuffles or not getattr(loader, "in_order", True):
        return False
    if is_loader(part):
        return not plan.is_counted
    is_dealt_in_turn = plan.is_counted and plan.order.block_starts is None and loader.batch_size is None
    return isinstance(part, IterableDataset) and not is_dealt_in_turn


def _batch_indices(loop: Any, loader: Any) -> object:
    """What a `BasePredictionWriter` gets: for each batch's number, its indices in the dataset."""
    if not is_loader(loader):
        return type(loop)._get_batch_indices(loop, loader)
    indices = loader._index_finder()(loader._latest_ids)  # Lightning asks for the latest batch alone.
    return defaultdict(lambda: indices, {0: indices})
