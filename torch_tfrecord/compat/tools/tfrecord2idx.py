"""`tfrecord.tools.tfrecord2idx`. On the command line, use `torch-tfrecord index --sidecar`."""

import os
from pathlib import Path

from ..._base.limits import DEFAULT_LIMITS
from ..._formats.tfrecord.index.scan import Scan, scan_file
from ..._formats.tfrecord.index.sidecars import encode_sidecar
from ..._storage.cache_folder import replacing
from ..._storage.paths import PathLike, open_file


def create_index(tfrecord_file: PathLike, index_file: PathLike) -> None:
    """Writes the text index. A damaged file raises, and leaves none.

    Args:
        tfrecord_file: The file or URL to index.
        index_file: The file to write.

    Example:
        >>> from torch_tfrecord import compat as tfrecord
        >>> tfrecord.tools.create_index("data.tfrecord", "data.tfindex")
    """
    file = open_file(tfrecord_file)
    if file.is_local and os.path.exists(index_file) and os.path.samefile(file.name, index_file):
        raise ValueError(f"{file.name} is the data; name another file for its index")
    _, text = encode_sidecar(file, Scan(scan_file(file, DEFAULT_LIMITS, lenient=False).offsets))
    with replacing(os.fspath(index_file)) as stream:
        stream.write(text)


def create_indices(tfrecord_dir: PathLike) -> None:
    """Writes `<stem>.tfindex` for each `*.tfrecord` in the folder.

    Args:
        tfrecord_dir: The folder.

    Example:
        >>> from torch_tfrecord import compat as tfrecord
        >>> tfrecord.tools.create_indices(".")
    """
    for path in sorted(Path(tfrecord_dir).glob("[!.]*.tfrecord")):
        create_index(path, path.with_suffix(".tfindex"))
