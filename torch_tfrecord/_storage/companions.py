"""Tells data from what lies beside it in a folder: a job's markers, documents and checksums."""

import json
import logging
import os
import re
from collections import defaultdict

from .._base.concurrency import Pool
from ..errors import FormatError
from .files import File
from .names import TEXT_SUFFIXES, shown

_NAME = re.compile(
    r"(readme|licen[cs]e|notice|citation|changelog|md5sums|sha\d+sums|checksums?)(\..*)?|.*_\$folder\$"
    r"|_(started|committed)_\w+|.*\.(md|rst|pdf|html?|pbtxt|spec|proto|names|[ct]sv|jsonl|ya?ml|toml|ini|cfg"
    r"|xml|log|py|sh|ipynb|cff|bib|crc|md5|sha\d+|png|jpe?g|gif|webp|bmp|svg)",
    re.IGNORECASE | re.DOTALL,
)
# Text, or the magic of UTF-16 text, Hadoop's checksums, PDF or an image. Records begin with none of them.
_CONTENT = re.compile(
    rb"[^\x00-\x08\x0e-\x1a]*\Z|(\xff\xfe|\xfe\xff)(?!..\0\0\0\0)|crc\0\0\0\x02\0|%PDF-|\x89PNG\r"
    rb"|\xff\xd8\xff[^\0]|GIF8[79]a|RIFF....WEBP",
    re.DOTALL,
)
_MARKER = re.compile(r"_(started|committed)_(\w+)")
_TEXTS_SAMPLED = 16
_log = logging.getLogger("torch_tfrecord.files")


def starts_like_a_record(file: File) -> bool:
    """A TFRecord file starts with a length in 8 bytes, of which the last are zero, and then a checksum."""
    head = file.read(0, 12)
    return file.size > 16 and not any(head[4:8]) and any(head[8:])


def without_text(files: list[File]) -> list[File]:
    """Without the `.json` and `.txt` files, but for any that hold records under such a name."""
    texts = [file for file in files if file.name.lower().endswith(TEXT_SUFFIXES)]
    with Pool(16, "find") as pool:
        # Some folders have a text file for each of thousands of shards, so a sample is looked at first.
        if any(pool.map(starts_like_a_record, texts[:: len(texts) // _TEXTS_SAMPLED + 1])):
            texts = [file for file, found in zip(texts, pool.map(starts_like_a_record, texts)) if not found]
    unwanted = set(texts)
    return [file for file in files if file not in unwanted]


def has_companion_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def without_companions(files: list[File]) -> list[File]:
    """A name alone is not enough, since it may be on records. If all look like companions, all are meant."""
    suspects = [file for file in files if has_companion_name(os.path.basename(file.name))]
    if len(suspects) in (0, len(files)):
        return files
    names = {file.name for file in files}

    def is_companion(file: File) -> bool:
        if file.name.endswith(".spec") and file.name.removesuffix(".spec") in names:
            return True  # TF-Agents stores a shard's spec as a record.
        return not file.size or bool(_CONTENT.match(file.read(0, 512)))

    with Pool(16, "find") as pool:
        unwanted = {file.name for file, found in zip(suspects, pool.map(is_companion, suspects)) if found}
    unwanted |= _uncommitted([file for file in suspects if file.name in unwanted], names - unwanted)
    return [file for file in files if file.name not in unwanted]


def _uncommitted(companions: list[File], paths: set[str]) -> set[str]:
    """Databricks leaves the parts of failed and overwritten jobs in place. Its markers tell which they are.

    A job's parts have `-tid-N-` in their names. `_started_N` comes before them, and `_committed_N` after,
    with the parts that the job added and removed.
    """
    added: dict[tuple[str, str], set[str]] = defaultdict(set)
    removed: set[tuple[str, str]] = set()
    for file in companions:
        folder, name = os.path.split(file.name)
        if marker := _MARKER.fullmatch(name):
            parts = added[folder, marker[2]]
            if marker[1] == "committed":
                try:
                    commit = json.loads(file.read_all())
                    parts.update(commit["added"])
                    removed.update((folder, part) for part in commit["removed"])
                except (ValueError, KeyError, TypeError, RecursionError):
                    raise FormatError(
                        f"{file.name}: expected the JSON of a Databricks commit; to read the parts "
                        f"regardless, name them with a glob such as {folder}/part-*"
                    ) from None
    found = set()
    for path in paths if added else ():
        folder, name = os.path.split(path)
        job = re.search(r"-tid-(\d+)-", name)
        if (folder, name) in removed or (job and name not in added.get((folder, job[1]), [name])):
            found.add(path)
    if found:
        _log.info(
            "Leaving out %d uncommitted or overwritten parts, such as %s", len(found), shown(min(found))
        )
    return found
