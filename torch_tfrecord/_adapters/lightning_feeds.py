"""A feed stands between Lightning's fit loop and one training loader, and owns the passes that train.

Hooks and validation loop over the loader itself, so they cannot move the position that a checkpoint holds.
"""

import weakref
from collections import deque
from collections.abc import Iterator
from inspect import signature
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from torch.utils.data import IterableDataset

from .wrappers import is_loader, parts_of

if TYPE_CHECKING:
    from lightning.pytorch import Trainer
    from lightning.pytorch.loops import _FitLoop

    from .._torch.loader.loader import Loader
    from .._torch.loader.passes import Position
    from .._torch.loader.state import StateDict
    from .wrappers import Part

Place = TypeVar("Place")
_NOTES = "lightning"


def new_feed(loader: object, loop: "_FitLoop") -> "Feed[Any] | None":
    """None unless the loader reads something of ours that has passes."""
    if is_loader(loader):
        return LoaderFeed(loader, loop)
    parts = [part for part in parts_of(loader) if is_loader(part) or isinstance(part, IterableDataset)]
    return WrapperFeed(loader, loop, parts) if parts else None


def lost_position(loader: object) -> ValueError:
    is_ours = is_loader(loader)
    cause = "it holds no state of a Loader" if is_ours else f"a {type(loader).__name__} keeps no position"
    remedy = "" if is_ours else "give Lightning a ttr.Loader itself, which resumes; "
    return ValueError(
        f"the training data cannot go on exactly where this checkpoint stopped, because {cause}; "
        f"{remedy}to go on with the next epoch instead, pass strict=False to the Loader"
    )


def is_overfitting(trainer: "Trainer") -> bool:
    return trainer.overfit_batches > 0  # type: ignore[attr-defined]


def takes_iterator(loop: "_FitLoop") -> bool:
    """Whether `training_step` takes `dataloader_iter`, and so draws as many batches as it likes."""
    return "dataloader_iter" in signature(loop.trainer.lightning_module.training_step).parameters


class Feed(Generic[Place]):
    """Its position is the place after the last batch that was trained on.

    Lightning may have drawn more: a batch ahead from a loader of no length, or those of a step that failed.
    """

    keeps_state = True
    is_endless: bool

    def __init__(self, loader: Any, loop: "_FitLoop") -> None:
        self.loader, self._loop = loader, loop
        self.resumed_epoch: int | None = None
        """The Trainer's epoch, if a checkpoint left that under way."""
        self.has_ended = False
        """Whether that epoch has had its last step, and only its validation is left."""
        self._latest: tuple[Place | None, int] = None, 0
        """The place after the latest batch, and how many batches the Trainer's epoch has drawn."""
        self._untrained: deque[tuple[int, tuple[Place | None, int]]] = deque()
        """For each recent batch: after how many steps it has been trained on, and `_latest` before it."""
        self._combination: weakref.ref[object] | None = None
        self._steps_before = 0

    def __getattr__(self, name: str) -> object:
        if name == "loader":
            raise AttributeError(name)
        return getattr(self.loader, name)

    def __len__(self) -> int:
        return len(self.loader)

    @property
    def _steps(self) -> int:
        return self._loop.epoch_loop.batch_progress.total.processed  # type: ignore[attr-defined]

    @property
    def _epoch(self) -> int:
        return self._loop.epoch_progress.current.processed  # type: ignore[attr-defined]

    def _trained(self) -> tuple[Place | None, int]:
        while self._untrained and self._untrained[0][0] <= self._steps:
            self._untrained.popleft()
        return self._untrained[0][1] if self._untrained else self._latest

    def count_all_as_trained(self) -> None:
        self._untrained.clear()

    def __iter__(self) -> Iterator[object]:
        # A generator, since Lightning makes its iterators before it has settled which epoch they are for.
        loop: Any = self._loop
        combination, goes_on = loop._combined_loader._iterator, self.resumed_epoch == self._epoch
        is_cycle = self._combination is not None and self._combination() is combination
        by_step = takes_iterator(loop)
        if not is_cycle:
            place, drawn = self._trained()
            self._latest = place, drawn if goes_on else 0
            self._untrained.clear()
            self._combination, self._steps_before = weakref.ref(combination), self._steps
            if goes_on and by_step:
                loop._data_fetcher.fetched = drawn  # Lightning has taken each step for one batch.
        if goes_on and (self.has_ended or (not is_cycle and self._is_used_up(combination))):
            return
        batches = self._pass(goes_on, is_cycle)
        # The combination holds this generator, whose threads must end as soon as Lightning drops the two.
        del combination
        while True:
            self._trained()
            step = self._steps if by_step else self._steps_before + loop._combined_loader._iterator._idx
            self._untrained.append((step + 1, self._latest))
            try:
                held = [next(batches)]  # In a list, so that the batch is not kept alive once it is handed on.
            except StopIteration:
                return
            self._latest = self._place(), self._latest[1] + 1
            yield held.pop()

    def _is_used_up(self, combination: Any) -> bool:
        """Whether a resumed epoch has nothing more from this loader, although others may have."""
        return False

    def _pass(self, goes_on: bool, is_cycle: bool) -> Iterator[object]:
        """Begins one. `is_cycle` says that the loader ran out while a longer one beside it goes on."""
        raise NotImplementedError

    def _place(self) -> Place | None:
        raise NotImplementedError

    def take_over(self, state: "StateDict | None", is_needed: bool) -> bool:
        """Goes on from a state of `state_dict`. False if it is needed, and a lenient loader gave it up."""
        raise NotImplementedError

    def _state_of(self, place: Place | None) -> "StateDict":
        raise NotImplementedError

    def state_dict(self) -> "StateDict":
        place, drawn = self._trained()
        state = self._state_of(place)
        return state and {**state, _NOTES: {**state.get(_NOTES, {}), "drawn": drawn}}

    def load_state_dict(self, state: "StateDict") -> None:
        self.take_over(state, is_needed=True)

    def _drawn_in(self, state: "StateDict") -> int:
        return state.get(_NOTES, {}).get("drawn", self._loop.epoch_loop.batch_progress.current.ready)

    @property
    def _iterator(self) -> object:
        return getattr(self.loader, "_iterator", None)

    @_iterator.setter
    def _iterator(self, _: None) -> None:
        """Lightning clears this attribute when the fit ends."""
        self._tear_down()

    def _tear_down(self) -> None:
        raise NotImplementedError


class LoaderFeed(Feed["Position"]):
    """For a `Loader`. Each of the Trainer's epochs has a new pass, except that an endless one goes on."""

    loader: "Loader"
    sampler = batch_sampler = None  # Lightning would name epochs through these.

    def __init__(self, loader: object, loop: "_FitLoop") -> None:
        super().__init__(loader, loop)
        self.is_endless = self.loader._plan.is_endless
        self._first_epoch = 0
        """The loader's own epoch when the Trainer's began. A loader that cycles counts ahead."""
        self._loaded_by_user = self.loader._passes.loaded
        self.loader.set_epoch(self._epoch)  # It fixes the default seed, also of a Loader that is made anew.
        self.loader._passes.trained = weakref.WeakMethod(self._position_while_fitting)

    def _position_while_fitting(self) -> "Position | None":
        return self._trained()[0] if self._loop.trainer.state.status == "running" else None

    def take_over(self, state: "StateDict | None", is_needed: bool) -> bool:
        if not state:
            if self._loaded_by_user:
                self._latest, self.resumed_epoch = (self._loaded_by_user, 0), self._epoch
                self._first_epoch = self._loaded_by_user.cursor.epoch
            elif is_needed and self.loader.strict:
                raise lost_position(self.loader)
            return bool(self._loaded_by_user) or not is_needed
        try:
            position, fits = self.loader._position_of(state, strict=is_needed and self.loader.strict)
        except ValueError:
            if is_needed or not self.loader.strict:
                raise
            return True  # Other data may follow a whole epoch, whatever the state says of the old.
        self._latest = position, self._drawn_in(state)
        self._first_epoch = state.get(_NOTES, {}).get("first_epoch", self._epoch)
        return fits or not is_needed

    @property
    def length(self) -> int | None:
        return len(self) if self.loader._plan.is_counted and not self.is_endless else None

    def steps_done(self) -> int:
        """How many steps of the epoch the loaded position is past, on this layout."""
        position = self._latest[0]
        assert position
        done = len(self) - ((position.own.steps or 0) if position.cursor.epoch <= self._first_epoch else 0)
        self._latest = position, done
        return done

    def _is_used_up(self, combination: Any) -> bool:
        if (position := self._latest[0]) is None or position.cursor.epoch <= self._first_epoch:
            return False
        if not hasattr(combination, "_consumed"):  # Only the mode that cycles has this.
            return True
        combination._consumed[self._loop._combined_loader.flattened.index(self)] = True  # type: ignore[union-attr]
        return all(combination._consumed)

    def _pass(self, goes_on: bool, is_cycle: bool) -> Iterator[object]:
        position, overfits = self._latest[0], is_overfitting(self._loop.trainer)
        if position and (goes_on or is_cycle or (self.is_endless and not overfits)):
            self._own = self.loader._pass_from(position.cursor, position.own.saved_draw)
        else:
            cursor = position.cursor if position else self.loader._pass_of_epoch(0).start
            epoch = 0 if overfits else max(self._epoch, cursor.epoch + cursor.is_under_way)
            self._own = self.loader._pass_from(cursor.start_of(epoch))
        self.loader.set_epoch(self._own.start.epoch + 1)  # For the loops that hooks make meanwhile.
        if not goes_on and not is_cycle:
            self._first_epoch = self._own.start.epoch
        self._latest = self._own.position, self._latest[1]
        return self.loader._batches_of(self._own)

    def _place(self) -> "Position":
        return self._own.position

    def _state_of(self, place: "Position | None") -> "StateDict":
        position = place or self.loader._pass_of_epoch(self._epoch).position
        return {**position.state_dict(), _NOTES: {"first_epoch": self._first_epoch}}

    def _tear_down(self) -> None:
        self.loader._passes.hand_back(self._trained()[0])


class WrapperFeed(Feed["StateDict"]):
    """For a stock or stateful DataLoader over our iterable datasets, or a wrapper that hides a `Loader`."""

    def __init__(self, loader: object, loop: "_FitLoop", parts: "list[Part]") -> None:
        super().__init__(loader, loop)
        self._parts = parts
        self.keeps_state = hasattr(loader, "state_dict") and hasattr(loader, "load_state_dict")
        self.is_endless = all(part._plan.is_endless for part in parts)
        self._batches: Iterator[object] | None = None
        self._must_load = False

    def take_over(self, state: "StateDict | None", is_needed: bool) -> bool:
        self._must_load = bool(state) and is_needed
        if state and is_needed:
            self._latest = {key: state[key] for key in state if key != _NOTES}, self._drawn_in(state)
        elif is_needed and any(getattr(part, "strict", True) for part in self._parts):
            raise lost_position(self.loader)
        return bool(state) or not is_needed

    def _pass(self, goes_on: bool, is_cycle: bool) -> Iterator[object]:
        overfits = is_overfitting(self._loop.trainer)
        if self._must_load:
            self.loader.load_state_dict(self._latest[0])
        elif self._batches is not None and not overfits:
            return self._batches
        elif not is_cycle:
            self._name_epoch(0 if overfits else self._epoch, is_exact=overfits)
        self._must_load, batches = False, iter(self.loader)
        self._batches = batches if self.is_endless else None
        self._latest = self._place(), self._latest[1]
        return batches

    def _name_epoch(self, epoch: int, is_exact: bool) -> None:
        for part in self._parts:
            # A wrapper of the user's may make several passes in an epoch, so its count is only ever raised.
            if is_exact or part is getattr(self.loader, "dataset", None) or part._clock.upcoming < epoch:
                part.set_epoch(epoch)

    def _place(self) -> "StateDict | None":
        return self.loader.state_dict() if self.keeps_state else None

    def _state_of(self, place: "StateDict | None") -> "StateDict":
        return place or {}

    def _tear_down(self) -> None:
        self._batches = None
        if hasattr(self.loader, "_iterator"):
            self.loader._iterator = None
