"""What threads do on errors, fork, Ctrl-C and exit, seen through a Loader."""

import subprocess
import sys

import numpy as np
import pytest

import torch_tfrecord as ttr
from torch_tfrecord._base.concurrency import Pool

START = """
import os, signal, threading, time
import numpy as np
import torch_tfrecord as ttr

signal.signal(signal.SIGINT, signal.default_int_handler)
stuck = threading.Event()

def stick(n):
    if n:
        stuck.set()
        time.sleep(1000)
    return n

def press_ctrl_c(after):
    def press():
        after.wait()
        time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGINT)
    threading.Thread(target=press, daemon=True).start()

loader = ttr.Loader(ttr.from_tensor_slices(np.arange(8)).map(stick), 1, num_threads=2)
"""


def output_of(program):
    done = subprocess.run(
        [sys.executable, "-c", START + program], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


class Falsy(Exception):
    def __len__(self):
        return 0


def fail(_):
    raise Falsy


def test_a_falsy_exception_reaches_the_loop():
    with pytest.raises(Falsy):
        list(ttr.Loader(ttr.from_tensor_slices(np.arange(8)).map(fail), 2, num_threads=2))
    with pytest.raises(Falsy), Pool(2, "test") as pool:
        pool.map(fail, range(3))


@pytest.mark.slow
def test_ctrl_c_gets_past_a_stuck_function_and_so_does_exit():
    program = """
for leaves in (False, True):
    stuck.clear()
    moment = threading.Event() if leaves else stuck
    press_ctrl_c(moment)
    try:
        for batch in loader:
            if leaves:
                stuck.wait()
                moment.set()
                break
        time.sleep(30)
    except KeyboardInterrupt:
        print("interrupted")
left_open = iter(loader)
next(left_open)
"""
    assert output_of(program) == ["interrupted"] * 2


@pytest.mark.slow
def test_a_forked_child_is_told_that_the_iterator_is_its_parents():
    program = """
batches = iter(loader)
next(batches)
if not os.fork():
    try:
        next(batches)
    except RuntimeError as error:
        print("fork" in str(error), flush=True)
    os._exit(0)
os.wait()
"""
    assert output_of(program) == ["True"]
