"""A format and a spec that are defined outside the package get all that ours have."""

import uuid
import zlib
from dataclasses import dataclass
from itertools import islice, pairwise

import fsspec
import numpy as np
import pytest
from support import ID, ids_of, write

import torch_tfrecord as ttr
from torch_tfrecord._base.faults import Location
from torch_tfrecord._formats import opening
from torch_tfrecord._formats.format import Damage, Format, Index, Run
from torch_tfrecord._formats.indexed import IndexedContainer
from torch_tfrecord._formats.record_spans import Frames
from torch_tfrecord._schema.columns import Groups
from torch_tfrecord._schema.field_type import FieldType
from torch_tfrecord._schema.slots import Kind, Slot

pytestmark = pytest.mark.filterwarnings("ignore:Remote files", "ignore:Downloading", "ignore:Skipped")
MAGIC = b"HEXLINES\n"


def line_of(payload):
    return b"%08x%s\n" % (zlib.crc32(payload), payload.hex().encode())


def payload_in(line):
    payload = bytes.fromhex(line[8:].decode())
    return payload if line_of(payload) == line else ttr.CorruptRecordError("the line's CRC does not match")


class HexLinesContainer(IndexedContainer):
    def unpack(self, stored):
        return Frames.checked([payload_in(bytes(line)) for line in stored.parts()], self.limits)


class HexLines(Format):
    """After its magic, a line for each record: the CRC-32 of the payload and the payload, in hexadecimal."""

    name = "HexLines"

    @classmethod
    def sniff(cls, file, head):
        return cls() if head.startswith(MAGIC) else None

    @classmethod
    def open(cls, catalog, cache):
        return HexLinesContainer(catalog, cache)

    def index(self, file, limits, lenient, progress):
        return Index(self.name, np.flatnonzero(np.frombuffer(file.read_all(), np.uint8) == ord("\n")) + 1)

    def walk(self, file, limits, lenient, progress):
        for record, (start, end) in enumerate(pairwise(self.index(file, limits, lenient, progress).offsets)):
            where, payload = (
                Location(file.name, record, int(start)),
                payload_in(file.read(start, end - start)),
            )
            if isinstance(payload, bytes):
                yield Run(where, [payload], [start, end])
            elif lenient:
                yield Damage(where, str(payload), int(end - start))
            else:
                raise ttr.CorruptRecordError(f"{where}: {payload}")


@dataclass(frozen=True, repr=False)
class Prices(ttr.Spec):
    """Any number of prices, stored as cents."""

    @property
    def _type(self):
        return FieldType("float64").sequence()

    def _slots(self, key):
        return [Slot(key, Kind.INT64, is_repeated=True)]

    def _decode(self, parsed, context):
        return Groups(parsed[0].numbers / 100, parsed[0].offsets)

    def _encode(self, value):
        return [round(price * 100) for price in value]


FEATURES = {**ID, "prices": Prices()}
RECORDS = [{"id": n, "prices": [n + step / 4 for step in range(n % 3 + 1)]} for n in range(60)]


@pytest.fixture(params=["disk", "store", "beside TFRecord"])
def root(request, tmp_path, monkeypatch, engine):
    monkeypatch.setattr(opening, "FORMATS", [HexLines, *opening.FORMATS])
    root = f"memory://{uuid.uuid4().hex}" if request.param == "store" else f"{tmp_path}/data"
    for number in range(3):
        path = write(tmp_path / "plain", RECORDS[20 * number :][:20], FEATURES)
        content = MAGIC + b"".join(map(line_of, ttr.read_records(path)))
        with fsspec.open(f"{root}/part-{number}", "wb", auto_mkdir=True) as stream:
            stream.write(path.read_bytes() if number == 1 and request.param == "beside TFRecord" else content)
    return root


def test_shuffled_and_resumed(root):
    def loader():
        return ttr.Loader(ttr.TFRecordDataset(root, FEATURES).shuffle(seed=0), 8)

    batches = list(loader())
    assert ids_of(batches) != sorted(ids_of(batches)) == list(range(60))
    prices = [row for batch in batches for row in batch["prices"].tolist()]
    assert prices == [RECORDS[n]["prices"] for n in ids_of(batches)]
    first, second = loader(), loader()
    seen = ids_of(islice(first, 3))
    second.load_state_dict(first.state_dict())
    assert seen + ids_of(second) == ids_of(batches)


def test_windowed(root):
    windows = ttr.TFRecordDataset(root, FEATURES).windows({"prices": [0, 1]}, edges="drop").shuffle(seed=0)
    expected = [list(pair) for record in RECORDS for pair in pairwise(record["prices"])]
    assert sorted(row for batch in windows.batch(7) for row in batch["prices"].tolist()) == expected


def test_sidecars_and_tools(root, tmp_path, monkeypatch):
    assert "HexLines" in ttr.tools.inspect(root).format
    assert ttr.tools.verify(root).records == len(list(ttr.read_records(root))) == 60
    assert ttr.tools.index(root, sidecar=True)[0].sidecar.endswith("part-0.index")
    monkeypatch.setenv("TORCH_TFRECORD_CACHE", str(tmp_path / "another machine"))
    monkeypatch.setattr(HexLines, "index", None)
    assert ttr.TFRecordMapDataset(root, FEATURES)[59]["prices"].tolist() == RECORDS[59]["prices"]


def test_damage_is_located_skipped_and_repaired(root, tmp_path):
    with fsspec.open(f"{root}/part-2", "rb") as stream:
        lines = stream.read().splitlines(keepends=True)
    lines[4] = b"00000000" + lines[4][8:]
    with fsspec.open(f"{root}/part-2", "wb") as stream:
        stream.write(b"".join(lines))
    with pytest.raises(ttr.CorruptRecordError, match=r"part-2: record 3 at .* line's CRC"):
        list(ttr.TFRecordDataset(root, FEATURES))
    assert ids_of(ttr.TFRecordDataset(root, FEATURES, on_error="skip")) == [*range(43), *range(44, 60)]
    assert [fault.record for fault in ttr.tools.repair(f"{root}/part-2", tmp_path / "mended").lost] == [3]
    assert ids_of(ttr.TFRecordDataset(tmp_path / "mended", ID)) == [40, 41, 42, *range(44, 60)]
