"""Says what a dataset holds, and writes the Python that loads it."""

from dataclasses import asdict, dataclass, field, replace

import numpy as np

from .._base.faults import warn
from .._base.limits import DEFAULT_LIMITS, Limits
from .._formats.opening import open_records
from .._schema.spec import Spec, Wrapper, leaves
from .._storage.files import File
from .._storage.names import without_secrets
from .._storage.paths import Paths, StorageOptions, warn_of_unused_options
from ..errors import FormatError
from ._arrays import Arrays
from ._kinds import Found, identify
from ._reading import FeatureSummary, Reading

_BYTES_PER_SAMPLED_RECORD = 4 << 10


@dataclass(frozen=True)
class Inspection:
    """What `inspect` found.

    Example:
        >>> from torch_tfrecord import tools
        >>> report = tools.inspect("data.tfrecord")
        >>> report.format, report.payload, report.records
        ('TFRecord', 'Example', 100)
    """

    format: str
    """"TFRecord", "ArrayRecord", "TFDS", "TFDS features", "CIFAR-10" or "CIFAR-100"."""
    files: list[str]
    records: int
    bytes: int
    compression: list[str]
    payload: str
    """"Example", "SequenceExample", "CIFAR", "none", or what other payloads look like."""
    sampled: int
    """The records that `features` rests on."""
    features: list[FeatureSummary]
    code: str
    """Python that loads the data."""
    name: str | None = None
    splits: dict[str, int] = field(default_factory=dict)
    classes: dict[str, list[str]] = field(default_factory=dict)
    damage: list[str] = field(default_factory=list)
    """What was noticed on the way. Only `verify` looks at everything."""


def inspect(
    files: Paths,
    *,
    sample: int = 8192,
    split: str | None = None,
    storage_options: StorageOptions = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Inspection:
    """Describes TFRecord files, or a CIFAR or TFDS folder, from up to about `sample` records.

    They are spread within and across the files, and are fewer if they are large.

    Args:
        files: A path, folder, glob, `name@8`, URL, or a list of these.
        sample: About the most records to read.
        split: Of a folder that has several. The default is "train".
        storage_options: For the fsspec file system of a URL: credentials, an endpoint and the like.
        limits: Sizes past which input is refused.

    Example:
        >>> from torch_tfrecord import tools
        >>> [feature.name for feature in tools.inspect("data.tfrecord").features]
        ['id', 'label', 'tokens', 'word']
    """
    if sample < 1:
        raise ValueError(f"sample must be positive, found {sample}")
    warn_of_unused_options(storage_options, files)
    found = identify(files, storage_options, limits)
    if len(found.files) == 1 and found.files[0].name.endswith("features.json"):
        if split:
            warn("split= has no effect on a features.json alone", stacklevel=2)
        return _inspect_metadata(found.files[0], limits)
    if found.kind == "cifar":
        return _inspect_cifar(found, split)
    report, _ = inspect_records(found, split, sample)
    return _with_tfds(report, found, split) if found.kind == "tfds" else report


def inspect_records(found: Found, split: str | None, most: int) -> tuple[Inspection, dict[str, Spec] | None]:
    """Also gives the spec that the report's code has."""
    limits, files = found.limits, found.looked_at(split)
    paths, refusal = found.readable_paths(split)
    store, reading = open_records(files, limits, lenient=True), Reading(limits)
    indexes = store.catalog.indexes
    damage = [file.name + index.damage for file, index in zip(files, indexes) if index.damage]
    faults: list[Exception] = []
    ids = store.sample_ids(most, max(32 << 20, most * _BYTES_PER_SAMPLED_RECORD))
    for payload in store.payloads(ids, faults.append):
        reading.add(payload)
    known = tuple(text.rpartition(" at byte offset ")[0] + " at" for text in damage)
    broken, damage = (
        len(damage),
        damage + [str(fault) for fault in faults if not str(fault).startswith(known)],
    )
    stats, others = reading.stats, reading.others
    payload_kind = "SequenceExample" if any(is_list for _, is_list in stats.keys) else "Example"
    kinds = [payload_kind] * bool(stats.records) + [content for content, _ in others.most_common()]
    features, remarks = None if others else reading.specs(), dict[str, str]()
    if features:
        by_key = {key: own for (key, is_list), own in stats.keys.items() if not is_list}
        Arrays(features, by_key, remarks).add_shapes(files[0])
    arguments = ("parse=bytes",) * (not features) + ('on_error="skip"',) * bool(damage)
    return Inspection(
        "+".join(sorted({index.format for index in indexes})) or "TFRecord",
        [file.name for file in files],
        store.count - broken,
        sum(file.size for file in files),
        sorted({index.compression or "none" for index in indexes}),
        "+".join(kinds) or "none",
        stats.records + others.total(),
        [reading.summary(*key) for key in sorted(stats.keys)],
        loading_code(
            "TFRecordDataset",
            paths,
            features=features,
            remarks=remarks,
            arguments=arguments,
            options=found.options,
            limits=limits,
        ),
        name=f"split {found.chosen_split(split)}" if found.named_splits else None,
        splits={name: _count(each.files, limits) for name, each in found.named_splits.items()},
        damage=damage + refusal,
    ), features


def _count(files: list[File], limits: Limits) -> int:
    return open_records(files, limits, lenient=True).count


def _with_tfds(report: Inspection, found: Found, split: str | None) -> Inspection:
    folder = found.tfds()
    assert found.folder
    specs = {"/".join(path): str(spec._type) for path, spec in leaves(folder.features)}
    split = found.chosen_split(split)
    return replace(
        report,
        format="TFDS",
        name=f"{folder.name}, split {split}",
        features=[replace(feature, spec=specs.get(feature.name)) for feature in report.features],
        splits={name: sum(each.counts) for name, each in folder.splits.items() if each.counts is not None},
        classes=folder.class_names,
        code=loading_code(
            "load_tfds", found.folder, arguments=(repr(split),), options=found.options, limits=found.limits
        ),
    )


def _inspect_metadata(file: File, limits: Limits) -> Inspection:
    """TFDS's features.json, without its shards."""
    from .._schema.tfds.leaves import faults_named, read_leaves
    from .._schema.tfds.specs import spec_of

    features = []
    for leaf in sorted(read_leaves(file, limits), key=lambda leaf: leaf.key):
        try:
            with faults_named(file.name):
                spec = str(spec_of(leaf, limits)._type)
        except FormatError:
            spec = "needs features="
        features.append(FeatureSummary(leaf.key, leaf.kind, (0, 0), 0, None, [], spec=spec))
    code = "# Metadata only. ttr.load_tfds takes a folder that also has dataset_info.json and the shards.\n"
    return Inspection("TFDS features", [file.name], 0, file.size, [], "none", 0, features, code)


def _inspect_cifar(found: Found, split: str | None) -> Inspection:
    splits = {split: found.cifar_split(split)} if split else found.cifar_splits()
    split, first = next(iter(splits.items()))
    labels = np.concatenate([each.labels for each in splits.values()])
    files = [file for each in splits.values() for file in each.store.files]
    keys = ["coarse_label", "label"][-labels.shape[1] :]
    features = [
        FeatureSummary("image", "bytes", (1, 1), 0, (3072, 3072), [], ["raw pixels"], spec="uint8[3, 32, 32]")
    ]
    for key, column in zip(keys, labels.T.tolist()):
        span = (min(column), max(column)) if column else None
        features.append(FeatureSummary(key, "int64", (1, 1), 0, span, column[:1]))
    return Inspection(
        first.variant.name,
        [file.name for file in files],
        len(labels),
        sum(file.size for file in files),
        [],
        "CIFAR",
        len(labels),
        features,
        loading_code(
            "CifarBinaryDataset",
            found.cifar_root(split),
            arguments=(f"train={split == 'train'}",) if split else (),
            options=found.options,
            limits=found.limits,
        ),
        splits={name: each.store.count for name, each in splits.items() if name},
        classes=dict(zip(keys, first.class_names)),
    )


def loading_code(
    function: str,
    paths: str | list[str],
    *,
    features: dict[str, Spec] | None = None,
    remarks: dict[str, str] | None = None,
    arguments: tuple[str, ...] = (),
    options: StorageOptions = None,
    limits: Limits = DEFAULT_LIMITS,
) -> str:
    paths = [without_secrets(path) for path in ([paths] if isinstance(paths, str) else paths)]
    lines, given = ["import torch_tfrecord as ttr", ""], [repr(paths[0] if len(paths) == 1 else paths)]
    if features:
        comments = {name: f"  # {remark}" for name, remark in (remarks or {}).items()}
        fields = (f"    {name!r}: {_spec(spec)},{comments.get(name, '')}" for name, spec in features.items())
        lines += ["features = {", *fields, "}"]
        given.append("features")
    given += arguments
    if options:  # The values may be secrets, so they are left to fill in.
        given.append(f"storage_options={dict.fromkeys(options, '...')!r}")
    if raised := [f"{k}={v}" for k, v in asdict(limits).items() if v != getattr(DEFAULT_LIMITS, k)]:
        given.append(f"limits=ttr.Limits({', '.join(raised)})")
    lines += [
        f"dataset = ttr.{function}({', '.join(given)})",
        "batch = next(iter(ttr.Loader(dataset, batch_size=32)), None)",
    ]
    return "\n".join(lines) + "\n"


def _spec(spec: object) -> str:
    return "ttr." + (repr(spec).replace("(", "(ttr.", 1) if isinstance(spec, Wrapper) else repr(spec))
