"""Several iterators of one Loader, and its state after any sequence of calls."""

import pickle
from functools import cache
from itertools import islice

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from support import ids_of

import torch_tfrecord as ttr

STEPS = 5


def new_dataset():
    return ttr.from_tensor_slices({"id": np.arange(4 * STEPS)}).shuffle(seed=1)


def new_loader(**options):
    return ttr.Loader(new_dataset(), 4, **({} if options else {"num_threads": 0}), **options)


@cache
def rest_of(epoch, step=0):
    (dataset := new_dataset()).set_epoch(epoch)
    return ids_of(dataset)[4 * step :]


@cache
def state_at(epoch, step):
    (loader := new_loader()).set_epoch(epoch)
    list(islice(loader, step))
    return loader.state_dict()


ASIDES = st.sampled_from(
    ["nothing", "a peek", "three batches", "a whole pass", "two whole passes", "another"]
)


class LoaderMachine(RuleBasedStateMachine):
    """The model has the place that the state speaks of, and the place at which the next pass starts."""

    def __init__(self):
        super().__init__()
        dataset = new_dataset()
        self.loader, self.sibling = (ttr.Loader(dataset, 4, num_threads=0) for _ in range(2))
        self.unrelated = ttr.Loader(dataset.take(8), 4, num_threads=0)
        self.batches = self.place = None
        """An iterator that is advanced with `next`, and its place."""
        self.state = self.next_start = (0, 0)
        self.loaded = None
        """It is "unused" or "peeked at", while the next pass starts from a loaded position."""
        self.was_told = False

    def begin(self):
        start, self.batches, self.place, self.was_told = self.next_start, None, None, False
        self.next_start, was, self.loaded = (start[0] + 1, 0), self.loaded, None
        return start, was

    def after(self, place):
        return (place[0], place[1] + 1) if place[1] + 1 < STEPS else (place[0] + 1, 0)

    def look_aside(self, aside):
        for count in {"a peek": [1], "three batches": [3], "a whole pass": [None]}.get(aside, []):
            assert len(list(islice(self.loader, count))) == (count or STEPS)
        if aside == "two whole passes":
            assert sorted(ids_of(self.loader)) == sorted(ids_of(self.loader)) == list(range(4 * STEPS))
        if aside == "another":
            list(self.unrelated)

    @rule()
    def make_an_iterator_and_leave_it(self):
        iter(self.loader)

    @rule(asides=st.lists(ASIDES, min_size=2, max_size=STEPS))
    def loop_with_other_loops_in_it_and_perhaps_break(self, asides):
        self.state, _ = self.begin()
        for step, batch in enumerate(self.loader, 1):
            assert ids_of([batch]) == rest_of(*self.state)[:4]
            self.state = self.after(self.state)
            self.look_aside(asides[step - 1])
            assert self.loader.state_dict() == state_at(*self.state)
            if step == len(asides):
                break

    @rule()
    def begin_a_pass_with_next(self):
        start, loaded = self.begin()
        self.batches, self.state = iter(self.loader), self.after(start)
        assert ids_of([next(self.batches)]) == rest_of(*start)[:4]
        if self.state[1]:
            self.place = self.state
            if loaded == "unused":
                self.next_start, self.loaded = start, "peeked at"

    @precondition(lambda self: self.place and not self.was_told)
    @rule(aside=ASIDES.filter(lambda aside: aside != "two whole passes"))
    def take_a_batch_and_look_aside(self, aside):
        assert ids_of([next(self.batches)]) == rest_of(*self.place)[:4]
        self.state, self.next_start, self.loaded = self.after(self.place), (self.place[0] + 1, 0), None
        self.place = self.state if self.state[1] else None
        if self.place and self.place[1] < STEPS - 1:
            self.look_aside(aside)
            assert self.loader.state_dict() == state_at(*self.place)
            assert ids_of([next(self.batches)]) == rest_of(*self.place)[:4]
            self.state = self.place = self.after(self.place)

    @rule(epoch=st.integers(0, 3))
    def set_epoch(self, epoch):
        self.loader.set_epoch(epoch)
        if not (self.loaded and epoch == self.next_start[0]):
            self.next_start, self.loaded = (epoch, 0), None
        self.state, self.was_told = self.next_start, True

    @rule(epoch=st.integers(0, 3), step=st.integers(0, STEPS - 1))
    def load(self, epoch, step):
        self.loader.load_state_dict(state_at(epoch, step))
        self.state = self.next_start = (epoch, step)
        self.loaded, self.was_told = "unused", True

    @rule()
    def read_a_whole_pass(self):
        start, _ = self.begin()
        assert ids_of(self.loader) == rest_of(*start)
        self.state = self.next_start

    @precondition(lambda self: self.state == self.next_start and not self.loaded and not self.place)
    @rule()
    def read_an_epoch_through_another_loader_of_the_dataset(self):
        assert ids_of(self.sibling) == rest_of(*self.next_start)
        self.state = self.next_start = (self.next_start[0] + 1, 0)

    @invariant()
    def the_state_says_what_comes_next(self):
        (restored := new_loader()).load_state_dict(self.loader.state_dict())
        assert ids_of(restored) == rest_of(*self.state)


TestLoaderMachine = LoaderMachine.TestCase
TestLoaderMachine.settings = settings(max_examples=40, stateful_step_count=25)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"num_threads": 2},
        pytest.param({"num_workers": 2}, marks=pytest.mark.slow),
        pytest.param({"num_workers": 2, "persistent_workers": True}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_peek_after_every_batch_changes_neither_batches_nor_states(options):
    def run(loader, peeks):
        for _ in range(2):
            for step, batch in enumerate(loader, 1):
                if peeks and step < STEPS:
                    next(iter(loader))
                yield ids_of([batch]), loader.state_dict()

    assert list(run(new_loader(**options), True)) == list(run(new_loader(**options), False))


def test_a_peek_whose_iterator_is_kept_leaves_the_state_to_the_pass():
    batches = iter(loader := new_loader())
    list(islice(batches, 3))
    next(peek := iter(loader))
    assert loader.state_dict() == state_at(0, 3)
    peek.close()


def test_passes_after_a_kept_peek_have_the_state():
    next(peek := iter(loader := new_loader()))
    for step, _ in enumerate(loader, 1):
        assert loader.state_dict() == state_at(1, step)
    list(islice(loader, 2))
    assert loader.state_dict() == state_at(2, 2)
    peek.close()


def test_a_pickled_loader_has_the_same_state_and_next_pass():
    (loader := new_loader()).load_state_dict(state_at(2, 1))
    for _ in islice(loader, 3):
        assert pickle.loads(pickle.dumps(loader)).state_dict() == loader.state_dict()
    assert ids_of(pickle.loads(pickle.dumps(loader))) == ids_of(loader) == rest_of(3)


def test_a_peek_does_not_use_up_a_loaded_position():
    (loader := new_loader()).load_state_dict(state_at(2, 1))
    next(iter(loader))
    assert ids_of(loader) == rest_of(2, 1)


@pytest.mark.parametrize("is_looped_over", [False, True])
def test_an_iterator_that_was_left_and_forgotten_gives_the_state_up(is_looped_over):
    loader = new_loader()
    forgotten = (batch for batch in loader)
    if is_looped_over:
        for step, _ in enumerate(forgotten):
            if step == 2:
                break
    else:
        list(islice(forgotten, 3))
    for step, _ in enumerate(loader, 1):
        assert loader.state_dict() == state_at(1, step)
    list(loader)
    assert loader.state_dict() == state_at(3, 0)


def test_two_passes_side_by_side_are_two_epochs():
    loader = new_loader()
    first, second = zip(*zip(loader, loader, strict=True))
    assert [ids_of(first), ids_of(second), ids_of(loader)] == [rest_of(0), rest_of(1), rest_of(2)]


def test_set_epoch_reaches_a_mix():
    def make():
        parts = [ttr.from_tensor_slices({"id": np.arange(n, n + 9)}).shuffle() for n in (0, 100)]
        return parts, ttr.mix([parts[0], parts[1].take(7)], [1, 1]).batch(4)

    _, reference = make()
    epochs = [ids_of(reference) for _ in range(4)]
    parts, mixed = make()
    for part, epoch in zip(parts, (3, 1)):
        part.set_epoch(epoch)
        assert ids_of(mixed) == epochs[epoch] != epochs[0]
