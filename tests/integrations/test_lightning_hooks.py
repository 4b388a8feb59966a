"""How a Trainer and a Loader find each other, and resuming from wherever a run stopped or was saved."""

import importlib
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import ids_of

import torch_tfrecord as ttr

pytest.importorskip("lightning")
import lightning
from lightning.pytorch.callbacks import LambdaCallback
from scripts.training import Model, ids_in, make_trainer

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore::UserWarning:lightning", "ignore::FutureWarning", "ignore:You defined a"
    ),
]
NUMBERS = ttr.from_tensor_slices({"id": np.arange(12)})
QUIET = {"accelerator": "cpu", "barebones": True}


def new_loader(repeats=1):
    return ttr.Loader(NUMBERS.shuffle().repeat(repeats), 4)


def fit(checkpoint=None, *callbacks, model=None, repeats=1, validates=False, **options):
    model, trainer = model or Model(), make_trainer(*callbacks, **options)
    trainer.fit(
        model, new_loader(repeats), ttr.Loader(NUMBERS, 6) if validates else None, ckpt_path=checkpoint
    )
    return trainer, model.seen["train"]


@pytest.mark.parametrize("schedules", [False, True])
@pytest.mark.parametrize("way", ["should_stop", "max_steps"])
@pytest.mark.parametrize(("stop", "epochs"), [(2, 1), (3, 2), (4, 2)])
def test_a_stopped_run_goes_on_under_max_epochs(tmp_path, way, stop, epochs, schedules):
    def stop_in_time(trainer, *_):
        trainer.should_stop = way == "should_stop" and trainer.global_step == stop

    steps = stop if way == "max_steps" else -1
    trainer, before = fit(
        None, LambdaCallback(on_train_batch_end=stop_in_time), max_epochs=9, max_steps=steps
    )
    trainer.save_checkpoint(tmp_path / "end.ckpt")
    _, after = fit(tmp_path / "end.ckpt", model=Model(schedules), max_epochs=epochs)
    assert before + after == fit(max_epochs=epochs)[1]


@pytest.mark.parametrize("limit", [{"max_epochs": 2}, {"max_steps": 6}], ids=str)
@pytest.mark.parametrize(
    "hook",
    [
        "on_train_start",
        "on_train_epoch_start",
        "on_train_batch_start",
        "on_before_backward",
        "on_validation_start",
        "on_validation_batch_end",
        "on_train_end",
    ],
)
def test_a_checkpoint_from_any_hook_resumes(tmp_path, hook, limit):
    saved = []

    def save(trainer, *_):
        trainer.save_checkpoint(path := tmp_path / f"{len(saved)}.ckpt")
        saved.append((trainer.global_step, path))

    _, whole = fit(None, LambdaCallback(**{hook: save}), validates=True, **limit)
    assert saved
    for done, path in saved:
        assert fit(path, validates=True, **limit)[1] == whole[done:], done


@pytest.mark.parametrize("hook", ["on_train_start", "on_train_epoch_start", "on_train_batch_end"])
def test_a_callback_that_peeks_changes_nothing(tmp_path, hook):
    def peeking():
        return LambdaCallback(**{hook: lambda trainer, *_: next(iter(trainer.train_dataloader))})

    trainer, before = fit(None, peeking(), max_steps=4)
    trainer.save_checkpoint(tmp_path / "end.ckpt")
    assert before + fit(tmp_path / "end.ckpt", peeking(), max_steps=9)[1] == fit(max_steps=9)[1]


class Maker:
    def __init__(self, **options):
        self.options = options

    def __iter__(self):
        return iter(ttr.Loader(NUMBERS.shuffle(), 4, **self.options))


class Holder:
    def __init__(self, **options):
        self.loader = ttr.Loader(NUMBERS.shuffle(seed=0), 4, **options)

    def __iter__(self):
        return iter(self.loader)


@pytest.mark.parametrize("wrapper", [Maker, Holder])
def test_a_loader_that_lightning_cannot_see_refuses_to_start_again(tmp_path, wrapper):
    (trainer := make_trainer(max_steps=2)).fit(Model(), wrapper())
    trainer.save_checkpoint(path := tmp_path / "end.ckpt")
    with pytest.raises(ValueError, match="strict=False"):
        make_trainer(max_steps=5).fit(Model(), wrapper(), ckpt_path=path)
    make_trainer(max_steps=5).fit(model := Model(), wrapper(strict=False), ckpt_path=path)
    assert len(model.seen["train"]) == 3


def test_a_hidden_loader_resumes_after_an_epoch(tmp_path):
    (trainer := make_trainer(max_epochs=1)).fit(first := Model(), Holder())
    trainer.save_checkpoint(path := tmp_path / "end.ckpt")
    make_trainer(max_epochs=3).fit(second := Model(), Holder(), ckpt_path=path)
    assert first.seen["train"] + second.seen["train"] == fit(max_epochs=3)[1]


def test_a_loader_of_a_hook_is_left_alone_by_a_resume(tmp_path):
    stock, peeks = torch.utils.data.DataLoader([{"id": 1}] * 4, 1), []
    peeking = LambdaCallback(on_train_batch_end=lambda *_: peeks.append(next(iter(new_loader()))))
    (trainer := make_trainer(max_steps=2)).fit(Model(), stock)
    trainer.save_checkpoint(path := tmp_path / "end.ckpt")
    make_trainer(peeking, max_steps=4).fit(Model(), stock, ckpt_path=path)
    assert len(peeks) == 2


def test_a_run_that_was_stopped_and_validated_goes_on(tmp_path):
    trainer, before = fit(model=(model := Model()), max_steps=2)
    trainer.validate(model, ttr.Loader(NUMBERS, 6), verbose=False)
    trainer.save_checkpoint(tmp_path / "end.ckpt")
    assert before + fit(tmp_path / "end.ckpt", max_steps=5)[1] == fit(max_steps=5)[1]


def test_a_lightning_with_other_internals_is_refused(monkeypatch):
    trainer = make_trainer(max_steps=2)
    monkeypatch.delattr(trainer.fit_loop, "_loaded_from_state_dict")
    with pytest.raises(RuntimeError, match="does not fit this version of lightning"):
        trainer.fit(Model(), new_loader())


def test_an_accelerate_with_other_classes_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "accelerate.data_loader", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "torch_xla", xla_of(0, 2))
    with pytest.raises(RuntimeError, match="does not fit this version of accelerate"):
        iter(NUMBERS.shuffle())


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
@pytest.mark.parametrize("has_callback", [True, False])
def test_either_package_resumes_with_or_without_the_entry_point(tmp_path, package, has_callback):
    pl, seen = pytest.importorskip(package), []

    class Small(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            seen.extend(ids_of([batch]))
            return self.weight**2

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    for checkpoint, limit in [(None, {"max_steps": 4}), (tmp_path / "end.ckpt", {"max_epochs": 3})]:
        trainer = pl.Trainer(**QUIET, **limit)
        trainer.callbacks = entry_point(package)() if has_callback else []
        trainer.fit(Small(), new_loader(), ckpt_path=checkpoint)
        trainer.save_checkpoint(tmp_path / "end.ckpt")
        assert [isinstance(callback, pl.Callback) for callback in trainer.callbacks] == [True]
    assert seen == ids_in(fit(max_epochs=3)[1])


def entry_point(package):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    module, name = project["entry-points"][f"{package}.callbacks_factory"]["torch_tfrecord"].split(":")
    return getattr(importlib.import_module(module), name)


def test_the_entry_point_costs_nothing_in_a_program_that_does_not_use_us():
    script = """
import sys
from torch_tfrecord._adapters.lightning_callback import for_lightning, for_pytorch_lightning
assert for_lightning() == for_pytorch_lightning() == []
assert not {"numpy", "torch", "fsspec", "google.protobuf"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


class Replicas(lightning.pytorch.strategies.ParallelStrategy):
    """It has no process group, as on XLA."""

    root_device, is_distributed, distributed_sampler_kwargs = torch.device("cpu"), True, None
    model_to_device = barrier = lambda self, *args: None
    reduce = broadcast = all_gather = lambda self, value, *args, **kwargs: value


@pytest.mark.parametrize(
    "make",
    [
        lambda: ttr.Loader(NUMBERS, 2),
        pytest.param(
            lambda: torch.utils.data.DataLoader(NUMBERS.batch(2), None, num_workers=1), marks=pytest.mark.slow
        ),
    ],
)
def test_the_strategy_gives_the_data_rank(make):
    parts = []
    for rank in range(3):
        strategy, model, loader = Replicas(), Model(), make()
        strategy.distributed_sampler_kwargs = {"num_replicas": 3, "rank": rank}
        lightning.Trainer(strategy=strategy, devices=1, **QUIET).test(model, loader, verbose=False)
        parts.append(ids_in(model.seen["test"]))
        assert len(loader) == 6
    assert sorted(sum(parts, [])) == list(range(12)) and len(parts[0]) == 4  # noqa: RUF017


def xla_of(rank, ranks, has_started=True):
    return SimpleNamespace(
        _XLAC=SimpleNamespace(_xla_runtime_is_initialized=lambda: has_started),
        runtime=SimpleNamespace(global_ordinal=lambda: rank, world_size=lambda: ranks)
        if has_started
        else None,
    )


def test_xla_gives_the_rank_once_it_has_started(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_xla", xla_of(1, 2, has_started=False))
    assert len(ttr.Loader(NUMBERS, 2)) == 6
    monkeypatch.setitem(sys.modules, "torch_xla", xla_of(1, 2))
    assert ids_of(ttr.Loader(NUMBERS, 2)) == [2, 3, 6, 7, 10, 11]


def test_under_spmd_the_rank_is_the_hosts(monkeypatch):
    xla = xla_of(5, 8)
    vars(xla.runtime).update(is_spmd=lambda: True, process_index=lambda: 1, process_count=lambda: 2)
    monkeypatch.setitem(sys.modules, "torch_xla", xla)
    assert ids_of(ttr.Loader(NUMBERS, 2)) == [2, 3, 6, 7, 10, 11]


@pytest.mark.filterwarnings("error:Trying to infer")
@pytest.mark.parametrize("names", [["tags"], ["tags", "id"], ["id", "tags"]])
def test_logged_means_are_weighted_by_the_rows_of_a_ragged_batch(names):
    class Logging(lightning.LightningModule):
        def validation_step(self, batch):
            self.log("length", batch["tags"].lengths.float().mean())

    lengths = [7, 0, 2, 1]
    samples = [{"tags": torch.ones(n), "id": n} for n in lengths]

    def collate(samples):
        sizes = torch.tensor([0, *(len(sample["tags"]) for sample in samples)])
        batch = {"tags": ttr.Ragged(torch.ones(int(sizes.sum())), sizes.cumsum(0)), "id": sizes[1:]}
        return {name: batch[name] for name in names}

    loader = ttr.Loader(samples, 3, collate_fn=collate)
    assert make_trainer().validate(Logging(), loader, verbose=False) == [{"length": 2.5}]
