"""What a dataset shows of itself at a prompt and in a notebook."""

import numpy as np
import pytest
from support import ID, write, write_ids

import torch_tfrecord as ttr


def test_the_repr_has_fields_count_files_and_stages(tmp_path):
    dataset = ttr.TFRecordDataset(write_ids(tmp_path, [60, 40]), ID)
    train = dataset.split([90, 10])[0].shuffle(seed=3).as_tuple("id").batch(8).repeat(2).shard(1, 4)
    assert repr(train) == (
        f"IterableDataset((int64,), num_records=180, batch_size=8, files={dataset.files[0]!r} and 1 more, "
        "stages=split(90 records).shuffle(seed=3).as_tuple('id').batch(8).repeat(2).shard(1, 4))"
    )
    mixed = ttr.mix([dataset, dataset.take(5)], [1, 1]).filter(bool).map(dict).shuffle(7).repeat()
    assert repr(mixed).endswith("1 more, stages=mix(2 datasets).filter(bool).map(dict).shuffle(7).repeat())")
    assert repr(ttr.from_tensor_slices(np.arange(3))) == "MapDataset(int64, num_records=3)"


def test_a_notebook_gets_a_table_in_which_names_stay_text(tmp_path):
    features = {"<b>": ttr.VarLenFeature("int64")}
    dataset = ttr.TFRecordDataset(write(tmp_path / "a&b", [{"<b>": [1, 2]}] * 1200), features)
    table = dataset.skip(200).pack({"<b>": 2})._repr_html_()
    assert "<td>records</td><td>1,000</td>" in table and "select(1,000 records).pack()" in table
    assert "<td>&lt;b&gt;</td><td>int64[2]</td>" in table and "a&amp;b" in table and "<b>" not in table


def test_an_index_into_an_iterable_says_how_to_get_a_sample(tmp_path):
    with pytest.raises(TypeError, match=r"next\(iter\(dataset\)\).*TFRecordMapDataset"):
        ttr.TFRecordDataset(write_ids(tmp_path, 3), ID)[0]
