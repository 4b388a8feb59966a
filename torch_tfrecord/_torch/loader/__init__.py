"""`Loader`: prefetching, and the position that a checkpoint saves."""
