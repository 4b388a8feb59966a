"""The jobs that are timed.

To add one: its records go in `synthetic`, its files in `datasets`, an entry here, a function named
after its `job` in each module of `contenders` that can do it, and a row in a section of `plan`.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from . import check, check_pixels, datasets, synthetic
from .check import Check, Fields
from .datasets import Dataset

HASH_BUCKETS = 1 << 20
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TOKEN_BUDGET = 32_768
CLIP = range(0, 32, 2)
HISTORY, ACTION_CHUNK = [-1, 0], range(16)
VIEW_AREAS = {"global": (0.4, 1.0), "local": (0.05, 0.4)}
JITTER, HUE, BLUR_KERNEL = 0.4, 0.1, 23
JITTER_SHARE, GREY_SHARE, BLUR_SHARE = 0.8, 0.2, 0.5


@dataclass(frozen=True)
class Workload:
    about: str
    data: Dataset
    job: str  # A function of each contender's module.
    fields: Fields  # The shape and dtype of each value of a delivered sample.
    batch_size: int = 256
    check: Check = check.Exact()  # noqa: RUF009
    mode: str = "warm"  # A function of `measure`.
    longer: float = 1  # Multiplies the time measured, where batches are few.
    busy: float = 0  # Seconds of Python that the consumer runs for each batch.
    cached: bool = False  # The time to the first batch is reported, so ours first fills its cache.
    earlier_epochs: int = 0  # Ours reads these first, in which it notes the seek points of JPEGs.
    threads: int = 0  # Ours reads without end on this many threads, whatever the cores.
    name: str = ""


_LABEL: Fields = {"label": ((), "int64")}


def _images(side: int, dtype: str = "uint8") -> Fields:
    return {"image": ((side, side, 3), dtype), **_LABEL}


def _each(names: list[str], shape: tuple[int, ...], dtype: str) -> Fields:
    return dict.fromkeys(names, (shape, dtype))


_CLICKS = _each(synthetic.DENSE, (), "float32") | _each(synthetic.CATEGORIES, (), "int64") | _LABEL
_BERT = _each(["input_ids", "input_mask", "segment_ids"], (512,), "int64") | _LABEL
_DOCUMENT = _each(["tokens"], (-1,), "int64")
_PACK = _each(["tokens", "tokens_segment_ids", "tokens_positions"], (synthetic.LONGEST_DOCUMENT,), "int64")

_small = Workload("50,000 raw 32x32x3 images and a label", datasets.SMALL, "plain", _images(32))
_faces = Workload("6,000 raw 144x144x3 images and a label", datasets.FACES, "plain", _images(144))
_tabular = Workload("100,000 of 13 floats and 27 integers, as 40 columns", datasets.TABULAR, "plain", _CLICKS)
_tokens = Workload("40,000 of three 512-long integer lists and a label", datasets.TOKENS, "plain", _BERT)
_shards = Workload("1,024 files of 800 raw 32x32x3 images (2.5 GB)", datasets.SHARDS, "plain", _images(32))
_imagenet = Workload(
    "4,096 JPEGs of about 500x375: random resized crop to 224, flip, normalised float32",
    datasets.IMAGENET,
    "imagenet",
    _images(224, "float32"),
    64,
    check_pixels.Crops(mean=MEAN, std=STD),
    longer=1.5,
)
_pack = Workload(
    "`ragged` packed into rows of 2,048, with segment ids and positions",
    datasets.DOCUMENTS,
    "pack",
    _PACK,
    32,
    check.Packs(),
)
_scan = Workload("The token counts of `ragged`", datasets.DOCUMENTS, "scan", _DOCUMENT, mode="scan")
_scan_steps = replace(
    _scan,
    about="The step counts of `windows`, with an offset and a CRC for each frame",
    data=datasets.EPISODES,
    fields=_each(["steps/image"], (-1,), "bytes"),
)
_tokenise = Workload(
    "16,000 texts of median 200 words through a byte-level BPE tokeniser, to a dataset on the disk",
    datasets.TEXTS,
    "tokenise",
    _DOCUMENT,
    1000,
    mode="compute",
)

WORKLOADS = {
    "small": _small,
    "faces": _faces,
    "tabular": _tabular,
    "tokens": _tokens,
    "cifar": Workload(
        "50,000 CIFAR binary records, as float32", datasets.CIFAR, "cifar", _images(32, "float32")
    ),
    "gzip": replace(_tokens, about="`tokens`, compressed to 41% of its size", data=datasets.GZIP),
    "jpeg": Workload(
        "2,000 JPEGs of 500x375, about 85 kB each, resized to 224x224",
        datasets.JPEG,
        "resize",
        _images(224),
        64,
        check_pixels.Resized(),
        longer=1.5,
    ),
    "shards": _shards,
    "cold": replace(_shards, about="The whole first epoch of `shards`, from the disk", mode="cold"),
    "oversize": replace(_shards, about="`cold` with 1 GiB of memory, page cache included", mode="oversize"),
    "strings": Workload(
        "32 files of 13 floats and 26 short strings hashed to 2^20 buckets",
        datasets.STRINGS,
        "strings",
        _CLICKS,
        4096,
        check.Hashed(HASH_BUCKETS),
    ),
    "png": Workload(
        "50,000 PNGs of 32x32 in one file, as TFDS stores CIFAR", datasets.PNG, "png", _images(32)
    ),
    "ragged": Workload(
        "32 files of token lists of log-normal length (median 200, at most 2,048), padded",
        datasets.DOCUMENTS,
        "ragged",
        _DOCUMENT,
        check=check.Padded(),
    ),
    "sequence": Workload(
        "32 files of SequenceExamples with 5 to 60 raw frames of 128 bytes, padded",
        datasets.SEQUENCES,
        "sequence",
        _each(["frames"], (-1, 128), "uint8") | _LABEL,
        check=check.Padded(),
    ),
    "imagenet": replace(_imagenet, earlier_epochs=1),
    **{
        f"imagenet-{quality}{suffix}": replace(
            _imagenet, about=f"`imagenet` on 2,048 JPEGs of quality {quality}: {when}", data=data, **options
        )
        for quality, data in datasets.QUALITIES.items()
        for suffix, when, options in [
            ("-first", "the first epoch", {"mode": "first_epoch"}),
            ("", "from the third epoch on", {"earlier_epochs": 2}),
        ]
    },
    **{
        f"jpeg-{side}": Workload(
            f"30,000 JPEGs of {side}x{side}", data, "resize", _images(side), check=check_pixels.Whole()
        )
        for side, data in datasets.THUMBNAILS.items()
    },
    "busy": replace(
        _imagenet, about="`imagenet` while the consumer runs 15 ms of Python a batch", busy=0.015
    ),
    "map": Workload(
        "16 files of raw 32x32x3 images; a function of each sample adds 1 to its label",
        datasets.SIXTEEN,
        "add_one",
        _images(32),
        check=check.AddedOne(),
    ),
    "filter": Workload(
        "The same files; a function of each sample keeps half",
        datasets.SIXTEEN,
        "keep_even",
        _images(32),
        check=check.Even(),
    ),
    "wide": Workload(
        "8,192 records of 200 ragged lists; the filter looks at the label and keeps all",
        datasets.WIDE,
        "wide",
        _each(synthetic.LISTS, (-1,), "int64") | _LABEL,
        check=check.Padded(),
    ),
    "pack": _pack,
    "buckets": Workload(
        "`ragged` in batches of like length, of at most 32,768 tokens with the padding",
        datasets.DOCUMENTS,
        "buckets",
        _DOCUMENT,
        check=check.Buckets(TOKEN_BUDGET),
    ),
    "windows": Workload(
        "256 episodes of 40 to 160 steps with two 224x224 JPEG cameras (800 MB); "
        "a sample is 2 frames of one camera and 16 actions",
        datasets.EPISODES,
        "windows",
        {"steps/image": ((2, 224, 224, 3), "uint8"), "steps/action": ((16, 7), "float32")},
        64,
        check_pixels.Windows(HISTORY, ACTION_CHUNK),
        longer=1.5,
        cached=True,
    ),
    "scan-ragged": _scan,
    "scan-windows": _scan_steps,
    "scan-ragged-cold": replace(_scan, about="`scan-ragged` from the disk", mode="cold_scan"),
    "scan-windows-cold": replace(_scan_steps, about="`scan-windows` from the disk", mode="cold_scan"),
    "corpus": replace(
        _pack,
        about="`pack` on 10 million documents of median length 50, in 64 files",
        data=datasets.CORPUS,
        mode="first_batch",
        cached=True,
    ),
    "tokenise": _tokenise,
    "tokenise-10x": replace(_tokenise, about="`tokenise` on ten times the texts", data=datasets.MORE_TEXTS),
    "reopen": replace(
        _tokenise,
        about="Opening the finished `cache` of a million short texts",
        data=datasets.SHORT_TEXTS,
        job="reopen",
        mode="reopen",
        cached=True,
    ),
    "detection": Workload(
        "2,048 JPEGs of 640x480 with 1 to 20 boxes: large-scale jitter to 640, flip",
        datasets.DETECTION,
        "detection",
        {"boxes": ((-1, 4), "float32"), "classes": ((-1,), "int64"), **_images(640)},
        16,
        check_pixels.Boxes(),
        longer=1.5,
    ),
    "segmentation": Workload(
        "2,048 JPEGs of about 500x375 with a palette PNG: random resized crop to 512, flip",
        datasets.SEGMENTATION,
        "segmentation",
        {"mask": ((512, 512), "integer"), **_images(512)},
        16,
        check_pixels.Masks(),
        longer=1.5,
    ),
    "clips": Workload(
        "128 SequenceExamples of 250 JPEG frames of 340x256: "
        "16 frames at stride 2, one random resized crop to 224",
        datasets.VIDEOS,
        "clips",
        {"frames": ((16, 224, 224, 3), "uint8"), "start": ((), "int64"), **_LABEL},
        4,
        check_pixels.Clips(CLIP),
        longer=1.5,
    ),
    "views": Workload(
        "Two 224 and eight 96 random resized crops of each JPEG of `imagenet`, flipped at random",
        datasets.IMAGENET,
        "views",
        {"global": ((2, 224, 224, 3), "uint8"), "local": ((8, 96, 96, 3), "uint8"), **_LABEL},
        16,
        check_pixels.Crops(),
        longer=1.5,
    ),
    "randaugment": replace(
        _imagenet,
        about="`imagenet` with RandAugment: two operations of magnitude 9",
        job="randaugment",
        check=check_pixels.Warped(mean=MEAN, std=STD),
    ),
    "two-views": Workload(
        "Two 224 random resized crops of each JPEG of `imagenet`, flipped at random: "
        "80% with colour jitter, 20% grey, 50% blurred",
        datasets.IMAGENET,
        "two_views",
        {"views": ((2, 224, 224, 3), "uint8"), **_LABEL},
        32,
        check_pixels.Greyed(GREY_SHARE),
        longer=1.5,
    ),
    "arrayrecord": replace(
        _small,
        about="100,000 raw 32x32x3 images in ArrayRecord files of `group_size:1`",
        data=datasets.ARRAY_RECORD,
    ),
    "write-small": replace(
        _small,
        about="10,000 records of `small`",
        data=replace(datasets.SMALL, records=10_000),
        job="write",
        mode="write",
    ),
    "write-tabular": replace(
        _tabular,
        about="10,000 records of `tabular`",
        data=replace(datasets.TABULAR, records=10_000),
        job="write",
        mode="write",
    ),
    "write-png": replace(
        _faces,
        about="1,000 images of `faces`, encoded as PNG",
        data=replace(datasets.FACES, records=1000),
        job="write_png",
        mode="write",
    ),
    "cold-small": replace(_small, about="The first epoch of `small`, from the disk", mode="cold"),
    "cold-faces": replace(_faces, about="The first epoch of `faces`, from the disk", mode="cold"),
    "startup": replace(
        _small, about="From the start of a process to a batch of `small`", mode="startup", cached=True
    ),
}
MANY_THREADS = {
    f"{name}-32-threads": replace(
        WORKLOADS[name], about=f"`{name}` without end, on 32 threads", mode="many_threads", threads=32
    )
    for name in ("imagenet", "jpeg-32", "png", "windows")
}
WORKLOADS |= MANY_THREADS


def locate(name: str, root: str | Path, scale: float = 1) -> Workload:
    """The workload with `scale` times its records, stored under `root`."""
    workload = WORKLOADS[name]
    data = workload.data
    records = max(
        round(data.records * scale / 2) * 2, min(data.records, 4 * max(workload.batch_size, data.shards))
    )
    return replace(workload, name=name, data=replace(data, records=records, root=Path(root)))
