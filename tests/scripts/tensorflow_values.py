"""TensorFlow's side of test_written_values.py: the key "x" of each file on stdin, read in the way named."""

import ast
import sys

import tensorflow as tf

LISTS = {"int64": tf.int64, "float32": tf.float32, "bytes": tf.string}


def rows(path, way):
    payloads = tf.constant(list(tf.data.TFRecordDataset(path).as_numpy_iterator()))
    found = tf.io.parse_example(payloads, {"x": tf.io.RaggedFeature(LISTS.get(way, tf.string))})[
        "x"
    ].to_list()
    if way == "image":
        return [tf.io.decode_png(row[0], 3).numpy().ravel().tolist() for row in found]
    if way.startswith("raw "):
        return [tf.io.decode_raw(row[0], tf.as_dtype(way[4:])).numpy().tolist() for row in found]
    return found


for path, way in ast.literal_eval(sys.stdin.read()):
    print(ascii(rows(path, way)))
