"""`shuffle()` of sorted files that are read in blocks."""

import uuid

import fsspec
import numpy as np
import pytest
from support import ids_of, write

import torch_tfrecord as ttr
from torch_tfrecord._engine.sources import source

pytestmark = pytest.mark.filterwarnings("ignore:Remote files")
COUNT = 20_000


@pytest.fixture(params=["remote", "gzip"])
def dataset(request, tmp_path, monkeypatch):
    """Two files of one block each, under a window of a quarter of the records."""
    monkeypatch.setattr(source, "_WINDOW_RECORDS", COUNT // 4)
    root = f"memory://{uuid.uuid4().hex}" if request.param == "remote" else tmp_path
    for first in 0, COUNT // 2:
        records = ({"id": n, "steps": [n, n]} for n in range(first, first + COUNT // 2))
        path = write(tmp_path / ".part", records, compression="gzip" if request.param == "gzip" else None)
        with fsspec.open(f"{root}/part-{first}", "wb") as stream:
            stream.write(path.read_bytes())
    return ttr.TFRecordDataset(
        root, {"id": ttr.FixedLenFeature((), "int64"), "steps": ttr.VarLenFeature("int64")}
    )


def classes_in(batches):
    """The mean number, of ten that the records are sorted into."""
    return np.mean([len(np.unique(batch["id"] * 10 // COUNT)) for batch in batches])


@pytest.mark.parametrize("ranks", [1, 16])
def test_batches_mix_the_classes_and_hold_each_record_once(dataset, ranks):
    batches = [
        batch for rank in range(ranks) for batch in dataset.shuffle(seed=0).shard(rank, ranks).batch(250)
    ]
    assert classes_in(batches) > 9
    assert sorted(ids_of(batches)) == list(range(COUNT))


@pytest.mark.parametrize(
    "shuffled",
    [
        lambda ds: ttr.concatenate([ds, ds]).shuffle(seed=0),
        lambda ds: ds.split([0.9, 0.1])[0].shuffle(seed=0),
        lambda ds: ds.windows({"steps": 0}).shuffle(seed=0),
        lambda ds: ttr.mix([ds.shuffle(seed=0)] * 2, [1, 1]),
    ],
    ids=["concatenated", "split", "windows", "mixed"],
)
def test_what_is_made_of_such_files_mixes_too(dataset, shuffled):
    assert classes_in(shuffled(dataset).batch(250).take(40)) > 8


def test_a_stored_state_finishes_its_epoch_in_whole_blocks(dataset):
    """The ids are those of release 0.2.0."""
    loader = ttr.Loader(dataset.shuffle(COUNT // 4, seed=0), 250)
    digest = loader.state_dict()["data"]
    loader.load_state_dict(
        {"version": 1, "data": digest, "epoch": 0, "round": 0, "layouts": [[1, 1, 250, "pad", 2]]}
    )
    rest = list(loader)
    assert ids_of(rest)[:4] == [19167, 18750, 17877, 19160] and len(rest) == 78 and classes_in(rest) < 5
    assert classes_in(loader) > 9
