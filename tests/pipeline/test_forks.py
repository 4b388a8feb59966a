"""Epochs do not depend on who forked when."""

import multiprocessing
import os
import threading
import time

import numpy as np
import pytest
import torch
from support import ids_of
from torch.utils.data import DataLoader

import torch_tfrecord as ttr

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*fork")]
pytest.importorskip("posix", reason="only POSIX forks")
FORK = multiprocessing.get_context("fork")


def new_dataset():
    return ttr.from_tensor_slices({"id": np.arange(40)}).shuffle(seed=0).batch(5)


def bare_fork():
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)


def whole_process():
    (process := FORK.Process()).start()
    process.join()


def process_from_a_thread():
    (thread := threading.Thread(target=whole_process)).start()
    thread.join()


@pytest.mark.parametrize("intrude", [bare_fork, whole_process, process_from_a_thread])
def test_a_fork_between_the_starts_of_two_workers_changes_nothing(intrude):
    class Worker(FORK.Process):
        def start(self):
            super().start()
            intrude()

    class Context(type(FORK)):
        Process = Worker

    options = {
        "multiprocessing_context": Context(),
        "worker_init_fn": lambda worker: time.sleep(0.1 * worker),
    }
    loader, reference = DataLoader(new_dataset(), None, num_workers=2, **options), new_dataset()
    for _ in range(2):
        torch.manual_seed(0)
        assert ids_of(loader) == ids_of(reference)


def read_when_told(dataset, pipe):
    pipe.recv()
    pipe.send(ids_of(dataset))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_rank_has_its_own_epochs_although_its_parent_is_a_rank_too(method):
    dataset, context = new_dataset(), multiprocessing.get_context(method)
    ids_of(DataLoader(dataset, None, num_workers=1, multiprocessing_context="fork"))
    ours, theirs = context.Pipe()
    (rank := context.Process(target=read_when_told, args=(dataset, theirs))).start()
    second = ids_of(dataset)
    ours.send("go")
    assert ours.poll(120) and ours.recv() == second != ids_of(dataset)
    rank.join()
