"""`Loader(device=)`. Without an accelerator, the meta device and a stand-in for streams serve."""

from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import ids_of, resources, write
from torch.utils._pytree import tree_flatten

import torch_tfrecord as ttr
from torch_tfrecord._torch.loader import devices, feeding

FEATURES = {
    "id": ttr.FixedLenFeature((), "int64"),
    "image": ttr.RawImageFeature((6, 8, 3)),
    "group": {
        "picture": ttr.ImageFeature(),
        "tokens": ttr.VarLenFeature("int64"),
        "name": ttr.FixedLenFeature((), "str"),
    },
    "frames": ttr.RepeatedFeature(ttr.ImageFeature(4)),
    "padded": ttr.RepeatedFeature(ttr.ImageFeature(4), pad=0),
}
COLLATES = [
    None,
    ttr.collate_nhwc,
    ttr.Collate(scale=1 / 255, mean=(0.4, 0.5, 0.6), std=(0.2, 0.3, 0.4), channel_order="BGR"),
    ttr.Collate(dtype=torch.bfloat16, scale=1 / 255, memory_format=torch.channels_last),
    ttr.Collate("NHWC", dtype=torch.int32),
]
cuda = pytest.param(
    "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
)


@pytest.fixture
def dataset(tmp_path):
    generator = torch.Generator().manual_seed(0)

    def pixels(*shape):
        return torch.randint(256, shape, dtype=torch.uint8, generator=generator)

    def record(n):
        group = {"picture": pixels(3, 5, 5 + n % 2), "tokens": [n] * (n % 3), "name": str(n)}
        clips = {name: pixels(1 + n % 2, 3, 4, 4) for name in ("frames", "padded")}
        return {"id": n, "image": pixels(3, 6, 8), "group": group, **clips}

    return ttr.TFRecordDataset(write(tmp_path / "data", map(record, range(10)), FEATURES), FEATURES)


def assert_alike(found, expected, device):
    (leaves, structure), (expected_leaves, expected_structure) = tree_flatten(found), tree_flatten(expected)
    assert structure == expected_structure
    for leaf, wanted in zip(leaves, expected_leaves):
        if not isinstance(wanted, torch.Tensor):
            assert leaf == wanted
            continue
        assert (leaf.device.type, leaf.shape, leaf.dtype) == (device, wanted.shape, wanted.dtype)
        assert leaf.is_contiguous() == wanted.is_contiguous()
        if device != "meta":
            torch.testing.assert_close(leaf.cpu(), wanted)


@pytest.mark.parametrize("collate", COLLATES, ids=repr)
@pytest.mark.parametrize("device", ["cpu", "meta", cuda])
def test_batches_are_those_of_the_cpu(dataset, device, collate):
    expected = list(ttr.Loader(dataset, 4, collate_fn=collate))
    assert_alike(list(ttr.Loader(dataset, 4, collate_fn=collate, device=device)), expected, device)


@pytest.mark.parametrize("collate", COLLATES, ids=repr)
@pytest.mark.parametrize("prepare", [lambda ds: ds, lambda ds: ds.map(dict), lambda ds: ds.filter(bool)])
def test_deferred_pixels_have_the_same_values(dataset, collate, prepare, monkeypatch):
    expected = list(ttr.Loader(prepare(dataset), 4, collate_fn=collate))
    monkeypatch.setattr(feeding, "deferring", lambda plan, _: devices.deferring(plan, torch.device("meta")))
    assert_alike(list(ttr.Loader(prepare(dataset), 4, collate_fn=collate, device="cpu")), expected, "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("device", ["meta", cuda])
def test_workers(dataset, device):
    loader = ttr.Loader(
        dataset, 4, collate_fn=COLLATES[2], device=device, num_workers=2, multiprocessing_context="spawn"
    )
    assert_alike(list(loader), list(ttr.Loader(dataset, 4, collate_fn=COLLATES[2])), device)


def test_images_cross_as_uint8_unless_a_map_follows(dataset, monkeypatch):
    crossed, to = [], torch.Tensor.to

    def watched(tensor, *arguments, **named):
        if tensor.is_cpu and tensor.ndim == 4 and arguments[:1] == (torch.device("meta"),):
            crossed.append(tensor.dtype)
        return to(tensor, *arguments, **named)

    monkeypatch.setattr(torch.Tensor, "to", watched)
    batches = dataset.with_features({"image": FEATURES["image"]}).batch(10, collate_fn=COLLATES[2])
    list(ttr.Loader(batches, device="meta"))
    (total,) = ttr.Loader(batches.map(lambda batch: batch["image"] + 1), device="meta")
    assert crossed == [torch.uint8, torch.float32]
    assert total.is_meta


@pytest.fixture
def events(monkeypatch):
    """Makes the meta device look like one with streams, and lists what is asked of those."""
    events = []

    class Stream:
        def __init__(self, device=None):
            self.name, self.recorded = "side" if device else "main", 0
            module.made += bool(device)

        def wait_stream(self, other):
            events.append(f"{self.name} waits for {other.name}")

        def record_event(self):
            self.recorded += 1
            return f"copy {self.recorded}"

        def wait_event(self, event):
            events.append(f"{self.name} waits for {event}")

    @contextmanager
    def on(stream):
        yield events.append(f"copy on {stream.name}")

    module = SimpleNamespace(Stream=Stream, stream=on, device=nullcontext, made=0)
    main, module.current_stream = Stream(), lambda _: main
    module.is_available, module.current_device = lambda: True, lambda: 0
    monkeypatch.setattr(torch, "meta", module, raising=False)
    monkeypatch.setattr(
        torch.Tensor, "pin_memory", lambda x: x.new_empty_strided(x.shape, x.stride()).copy_(x)
    )
    monkeypatch.setattr(
        torch.Tensor, "record_stream", lambda _, stream: events.append(f"used on {stream.name}")
    )
    return events


def test_each_copy_is_one_batch_ahead_and_never_overtakes_the_work_on_its_memory(events):
    loader = ttr.Loader(ttr.from_tensor_slices(np.arange(6)), 2, device="meta")
    for step, _ in enumerate(loader, 1):
        events.append(f"step {step}")
        assert loader.state_dict()["layouts"] == ([[1, 1, 2, "pad", step]] if step < 3 else [])
    copy = ["side waits for main", "copy on side"]
    use = [[f"main waits for copy {step}", "used on main", f"step {step}"] for step in (1, 2, 3)]
    assert events == copy + copy + use[0] + copy + use[1] + use[2]


def test_all_passes_and_loaders_share_one_stream(events):
    for _ in range(3):
        list(ttr.Loader(ttr.from_tensor_slices(np.arange(4)), 2, device="meta"))
    assert torch.meta.made == 1


@pytest.mark.parametrize(
    "share", [lambda x: x[:, None].expand(-1, 3), lambda x: x.unfold(0, 2, 1)], ids=["expand", "unfold"]
)
def test_a_tensor_whose_values_share_memory_is_pinned(events, share):
    (batch,) = ttr.Loader(ttr.from_tensor_slices(np.arange(4)).batch(4).map(share), device="meta")
    assert batch.is_meta and batch.shape == share(torch.arange(4)).shape


@dataclass(frozen=True, slots=True)
class Batch:
    ids: torch.Tensor
    name: str = "kept"


@pytest.mark.parametrize("kind", [Batch, SimpleNamespace])
def test_the_tensors_of_a_users_class_arrive(events, kind):
    def collate(rows):
        return {"inner": kind(ids=torch.stack(rows), name="kept")}

    (batch,) = ttr.Loader(ttr.from_tensor_slices(np.arange(4)), 4, collate_fn=collate, device="meta")
    assert type(batch["inner"]) is kind and batch["inner"].ids.is_meta and batch["inner"].name == "kept"


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore:'pin_memory' argument")
def test_pinning_starts_on_the_loaders_own_device(events, workers):
    entered = []
    torch.meta.device = lambda index: nullcontext(entered.append(index))
    list(ttr.Loader(ttr.from_tensor_slices(np.arange(4)), 4, device="meta:3", num_workers=workers))
    assert set(entered) == {3}


def test_pin_memory_serves_an_accelerator_that_is_not_cuda(events, monkeypatch):
    accelerator = SimpleNamespace(is_available=lambda: True, current_accelerator=lambda: torch.device("meta"))
    monkeypatch.setattr(torch, "accelerator", accelerator, raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda _: "pinned")
    assert list(ttr.Loader(ttr.from_tensor_slices(np.arange(4)), 4, pin_memory=True)) == ["pinned"]


def test_float64_for_mps_is_refused_with_a_remedy():
    with pytest.raises(TypeError, match="float32 in their spec"):
        list(ttr.Loader(ttr.from_tensor_slices(np.zeros(4)), 4, device="mps"))


def test_an_error_comes_after_the_batches_before_it(events):
    before, seen = resources(), []
    failing = (
        ttr.from_tensor_slices(np.arange(6)).batch(2).map(lambda batch: batch + 1 // (4 - int(batch[0])))
    )
    with pytest.raises(ZeroDivisionError):
        seen.extend(ttr.Loader(failing, device="meta"))
    assert len(seen) == 2
    assert resources() <= before


@pytest.mark.parametrize("device", ["cpu", cuda])
def test_kept_batches_are_never_overwritten(tmp_path, device):
    features = {"id": FEATURES["id"], "image": ttr.RawImageFeature((128, 128, 3))}
    records = ({"id": n, "image": np.full((128, 128, 3), n, np.uint8)} for n in range(200))
    dataset = ttr.TFRecordDataset(write(tmp_path / "data", records, features), features)
    batches = list(ttr.Loader(dataset, 4, device=device))
    assert ids_of(batches) == list(range(200))
    assert all((batch["image"] == batch["id"].view(-1, 1, 1, 1)).all() for batch in batches)
