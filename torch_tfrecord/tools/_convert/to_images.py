"""A folder of images, with a folder for each class, as a target. Encoded bytes pass through."""

import re
from collections import Counter
from dataclasses import dataclass

from ..._formats.format import Progress
from ..._media.images import encode_image, image_format
from ..._storage.cache_folder import digest_of
from ..._storage.places import Storage
from .._examples import Example
from .._pictures import Picker, Picture, file_name
from .source import Shard, Survey, Target

IMAGE_NAME = re.compile(r"(\d{8,})(-\d+)?(_.*)?\.(jpg|png|webp|gif|bmp)")
"""What this target calls its files."""
_UNSAFE = re.compile(r"""[^\w ,.()+&'=@-]|^[. -]|[. ]$""")
_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


@dataclass
class ImageTarget(Target):
    folder: str
    picker: Picker
    shared_names: frozenset[str] = frozenset()
    """Those of several classes, such as ImageNet's "crane"."""

    def prepare(self, survey: Survey) -> None:
        classes = {each for found in survey(self._classes_of) for each in found}
        counts = Counter(name.casefold() for _, name in classes if name)
        self.shared_names = frozenset(name for name, count in counts.items() if count > 1)

    def _classes_of(self, shard: Shard, progress: Progress) -> set[tuple[int | None, str | None]]:
        return {(label, name) for label, name in shard.map(progress, self.picker.label) if label is not None}

    def write(self, shard: Shard, storage: Storage, progress: Progress) -> None:
        # The record's number keeps names distinct, and keeps the order within a class.
        for number, (folder, stem, pictures) in enumerate(
            shard.map(progress, self._contents), shard.span.start
        ):
            for place, picture in enumerate(pictures):
                data = picture if isinstance(picture, bytes) else encode_image(picture.transpose(2, 0, 1))
                suffix = (image_format(data) or "").lower().replace("jpeg", "jpg")
                name = f"{number:08d}{f'-{place:04d}' * (len(pictures) > 1)}{stem}.{suffix}"
                with storage.writing(f"{self.folder}/{folder}{name}") as stream:
                    stream.write(data)
        with storage.writing(shard.path):
            pass

    def _contents(self, example: Example) -> tuple[str, str, list[Picture]]:
        label, name = self.picker.label(example)
        if name and label is not None and name.casefold() in self.shared_names:
            name = f"{name}-{label}"
        folder = _class_folder(name) if name else "" if label is None else str(label)
        stem = _safe(re.sub(r"\.\w{1,5}$", "", re.split(r"[/\\]", file_name(example))[-1]))
        return folder and f"{folder}/", stem and f"_{stem}", self.picker.pictures(example)


def is_image_name(name: str, records: int) -> bool:
    """Whether a conversion of this many records can have given it."""
    found = IMAGE_NAME.fullmatch(name)
    return bool(found and int(found[1]) < records and found[1] == f"{int(found[1]):08d}")


def _class_folder(name: str) -> str:
    """Names that had to be changed get a hash, so that two classes never share a folder."""
    safe = _safe(name)
    return name if safe == name and not _DEVICES.match(name) else f"_{safe}-{digest_of(name)[:8]}"


def _safe(name: str) -> str:
    """One visible path component, on any system."""
    return _UNSAFE.sub("_", name.encode()[:160].decode(errors="ignore"))
