"""`tfrecord.tools.tfrecord2idx`. On the command line, use `torch-tfrecord index --sidecar`."""

from pathlib import Path

from ..._base.limits import DEFAULT_LIMITS
from ..._formats.format import Index
from ..._formats.index_files import encode_sidecar
from ..._formats.opening import indexer_for
from ..._formats.tfrecord.framing import TFRECORD
from ..._storage.names import shown
from ..._storage.paths import PathLike, open_file
from ..._storage.places import Storage, is_same_file, resolved


def create_index(tfrecord_file: PathLike, index_file: PathLike) -> None:
    """Writes the text index. A damaged file raises, and leaves none.

    Args:
        tfrecord_file: The file or URL to index.
        index_file: The file to write.

    Example:
        >>> from torch_tfrecord import compat as tfrecord
        >>> tfrecord.tools.create_index("data.tfrecord", "data.tfindex")
    """
    file, path = open_file(tfrecord_file), resolved(index_file)
    if is_same_file(file.name, path):
        raise ValueError(f"{shown(file.name)} is the data; name another file for its index")
    _, text = encode_sidecar(file, Index(TFRECORD, indexer_for(DEFAULT_LIMITS).read(file).offsets))
    with Storage().writing(path, sidecar_of=file.name) as stream:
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
