"""Builds an Example by hand, as with tf.train, writes it and reads it back."""

import tempfile
from pathlib import Path

import torch_tfrecord as ttr
from torch_tfrecord.proto import BytesList, Example, Feature, Features, FloatList, Int64List

example = Example(
    features=Features(
        feature={
            "score": Feature(float_list=FloatList(value=[0.5])),
            "numbers": Feature(int64_list=Int64List(value=[1, 2, 3])),
            "text": Feature(bytes_list=BytesList(value=["測試0".encode()])),
        }
    )
)
features = {
    "score": ttr.FixedLenFeature((), "float32"),
    "numbers": ttr.VarLenFeature("int64"),
    "text": ttr.FixedLenFeature((), "str"),
}

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "example.tfrecord")
    writer = ttr.TFRecordWriter(path)
    writer.write(example.SerializeToString())
    writer.close()

    for sample in ttr.TFRecordDataset(path, features):
        print(sample)
