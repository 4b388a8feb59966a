"""The two ways in which a folder of shards can make its record counts known."""

import json
import os
import tempfile
import warnings
from unittest import mock

import torch_tfrecord as ttr


def add_sidecars(folder):
    """Leaves this machine's index cache as it was, so that only the sidecars can spare a scan."""
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache,
        mock.patch.dict(os.environ, TORCH_TFRECORD_CACHE=cache),
        warnings.catch_warnings(action="ignore"),
    ):
        ttr.tools.index(folder, sidecar=True)
    return folder


def add_tfds_metadata(folder, counts):
    """For shards named `part-00000` and so on, with an int64 "id"."""
    split = {"name": "train", "shardLengths": counts, "filepathTemplate": "part-{SHARD_INDEX}"}
    split["numBytes"] = sum(path.stat().st_size for path in folder.glob("part-?????")) - 16 * sum(counts)
    tensor = {"pythonClassName": "Tensor", "tensor": {"dtype": "int64", "shape": {}}}
    features = {"pythonClassName": "FeaturesDict", "featuresDict": {"features": {"id": tensor}}}
    (folder / "dataset_info.json").write_text(json.dumps({"name": "ids", "splits": [split]}))
    (folder / "features.json").write_text(json.dumps(features))
    return folder
