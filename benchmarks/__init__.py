"""Benchmarks against tf.data, DALI and PyPI tfrecord. Run `python -m benchmarks --help`."""
