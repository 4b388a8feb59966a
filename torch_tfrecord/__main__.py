"""`python -m torch_tfrecord`, the same as `torch-tfrecord`."""

from ._cli import main

if __name__ == "__main__":
    main(prog_name="torch-tfrecord")
