"""Keeps Lightning's count of batches and a Loader's position in step across a checkpoint.

Lightning ends an epoch by its own count, which it restores as it was saved. That count is wrong on another
number of ranks, and after a run that stopped in mid-epoch. No hook lets a loader say so, and so all that
relies on the fit loop's internals is here.
"""

from functools import partial
from operator import attrgetter
from typing import Any

from .._base.faults import warn
from .lightning_callback import hooks_of, running_trainer

_INTERNALS = attrgetter(
    "_combined_loader",
    "_combined_loader_states_to_load",
    "_loaded_from_state_dict",
    "_restarting",
    "epoch_progress.total.processed",
    "epoch_loop._batches_that_stepped",
    "epoch_loop.batch_progress.is_last_batch",
)


class TrainedBatches:
    """Counts from now on. A batch that was fetched ahead, or whose step failed, is not counted."""

    def __init__(self, loop: Any) -> None:
        self._counts = loop.epoch_loop.batch_progress.total
        self._before = self._counts.processed

    def __call__(self) -> int:
        return self._counts.processed - self._before


def loop_training_on(loader: Any) -> Any:
    """The fit loop that has this among its training loaders, or None."""
    if (trainer := running_trainer()) is None or trainer.state.fn != "fit":
        return None
    try:
        combined = _INTERNALS(trainer.fit_loop)[0]
    except AttributeError as error:
        warn(
            f"torch_tfrecord does not fit this version of Lightning ({error}), so a checkpoint may not "
            "resume the data where it stopped; upgrade whichever of the two is older"
        )
        return None
    return trainer.fit_loop if any(each is loader for each in getattr(combined, "flattened", ())) else None


def is_predicting() -> bool:
    """Lightning then rebuilds each loader from its attributes, some of which it has set itself."""
    return bool((trainer := running_trainer()) and trainer.predicting)


def warn_if_hidden() -> None:
    """For the first pass of a Loader that has been given neither an epoch nor a state."""
    trainer = running_trainer()
    if (
        trainer
        and trainer.training
        and trainer.ckpt_path
        and not hasattr(trainer.train_dataloader, "state_dict")
    ):
        warn(
            "Lightning resumed from a checkpoint, but this Loader starts at epoch 0, because Lightning "
            "does not see it; return the Loader itself from train_dataloader, or load its state yourself"
        )


def unnamed_epoch(loop: Any) -> int | None:
    """The epoch, if Lightning is fetching before it has named it, as it does from a loader of no length."""
    return None if hooks_of(loop.trainer).is_epoch_named else loop.epoch_progress.current.processed


def is_mid_epoch(loop: Any) -> bool:
    return not loop.epoch_loop.batch_progress.is_last_batch


def is_loading(loop: Any) -> bool:
    return bool(loop._combined_loader_states_to_load) and not hooks_of(loop.trainer).has_begun_training


def ensure_state_is_loaded(loop: Any) -> None:
    """Lightning asks for a loader's length just before it loads the states, which it may then leave out."""
    if not loop.trainer.ckpt_path or hooks_of(loop.trainer).has_begun_training:
        return
    if not loop._loaded_from_state_dict:  # `estimated_stepping_batches` sets the data up before the restore.
        loop.run = partial(_set_up_again_and_run, loop)
    elif is_loading(loop) and is_mid_epoch(loop):  # It takes an epoch that it cut short for a whole one.
        loop._restarting = True


def _set_up_again_and_run(loop: Any) -> None:
    del loop.run
    loop._combined_loader = None
    loop.run()


def align(loop: Any, epoch: int, length: int | None, steps_left: int | None) -> None:
    """Corrects the restored counts, given the state's epoch, and its steps in all and left on this layout."""
    epochs, batches = loop.epoch_progress, loop.epoch_loop.batch_progress
    is_closed = epochs.current.processed == epochs.current.ready
    if epochs.current.started < epochs.current.ready:  # The batch counts are still those of the epoch before.
        for counts in (epochs.current, epochs.total):
            counts.ready = counts.started
        _begin_next_epoch(loop, is_closed=True)
        return
    if is_mid_epoch(loop):
        if is_closed and epoch == epochs.current.processed - 1:  # It also closes an epoch that it cuts short.
            for counts in (epochs.current, epochs.total):
                counts.processed = counts.completed = counts.processed - 1
        loop.restarting = True  # Lightning works out from the counts whether that is so.
    elif batches.current.processed < batches.current.ready:  # The epoch's last step did not end.
        batches.is_last_batch = False
    elif is_closed or batches.current.completed < batches.current.processed:
        _begin_next_epoch(loop, is_closed)
        return
    else:
        steps_left = 0  # Validation has begun, and the epoch's end is still to come.
    # A longer loader beside this one, or `limit_train_batches`, decides the epoch's length instead.
    if length is not None and steps_left is not None and length == max(loop._combined_loader.limits):
        shift = length - steps_left - batches.current.processed
        batches.current.load_state_dict({name: n + shift for name, n in batches.current.state_dict().items()})


def _begin_next_epoch(loop: Any, is_closed: bool) -> None:
    """Takes the path of an ordinary end-of-epoch checkpoint. Lightning's other paths take a stray step, or
    miscount epochs so that the next checkpoint does not resume the data."""
    if not is_closed:
        loop.epoch_loop.batch_progress.increment_completed()
        loop.epoch_loop._batches_that_stepped += 1
        loop.epoch_progress.increment_processed()
    loop._restarting = loop.epoch_loop.restarting = False
