"""pyarrow, which is an extra."""

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError:
    raise ImportError("Parquet needs pyarrow: pip install pyarrow") from None

__all__ = ["LIST_KEY", "pa", "pq"]

LIST_KEY = b"torch_tfrecord.feature_list.v1"
"""In a column's metadata: the key of the feature list that it holds, which a context feature may share."""
