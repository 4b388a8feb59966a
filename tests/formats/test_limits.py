import struct
import subprocess
import sys
import tracemalloc
import zlib

import pytest
from support import write

import torch_tfrecord as ttr
from torch_tfrecord._formats.tfrecord.framing import stored_crc


def header(length):
    size = struct.pack("<Q", length)
    return size + stored_crc(size)


def png(width, height):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    start = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return start + chunk(b"IDAT", zlib.compress(bytes(100))) + chunk(b"IEND", b"")


CAPPED = """
import resource, sys, torch_tfrecord as ttr
from torch_tfrecord._torch.datasets import tfrecord
with open("/proc/self/statm") as status:
    cap = int(status.read().split()[0]) * resource.getpagesize() + (1 << 30)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
specs = {"record": None, "gzip": None, "image": ttr.ImageFeature(8), "tensor": ttr.TensorFeature()}
for name, spec in specs.items():
    path = f"{sys.argv[1]}/{name}"
    readers = [lambda: ttr.TFRecordDataset(path, spec and {"x": spec}), lambda: ttr.read_records(path)]
    for read in readers[: 1 if spec else 2]:
        try:
            list(read())
        except ttr.LimitError as error:
            print(error)
try:
    list(ttr.TFRecordDataset(f"{sys.argv[1]}/image", {"x": ttr.RawFeature((10**6, 10**6), "uint8")}))
except ttr.FeatureError as error:
    print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs an address-space limit")
def test_huge_input_is_refused_before_allocating(tmp_path, engine):
    with open(tmp_path / "record", "wb") as sparse:
        sparse.write(header(3 << 30))
        sparse.truncate((3 << 30) + 16)
    (tmp_path / "gzip").write_bytes(zlib.compress(header(1 << 40) + bytes(1 << 20), wbits=31))
    write(tmp_path / "image", [{"x": png(60_000, 60_000)}])
    dimension = b"\x12\x04\x08\x80\x80\x40"
    write(tmp_path / "tensor", [{"x": b"\x08\x01\x12\x0c" + dimension * 2}])
    run = subprocess.run([sys.executable, "-c", CAPPED, tmp_path], capture_output=True, text=True)
    expected = ["record_bytes"] * 4 + ["image_pixels", "tensor_bytes", "expected 1000000000000 bytes"]
    lines = run.stdout.splitlines()
    assert len(lines) == len(expected), run.stdout + run.stderr
    assert all(name in line and "record 0 at byte offset 0" in line for name, line in zip(expected, lines))


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.filterwarnings("ignore:Skipped a record")
def test_limits_are_adjustable(compression, tmp_path, engine):
    path = write(tmp_path / "data", [b"a" * 10, b"b" * 11, b"c"], compression=compression)
    assert len(list(ttr.TFRecordDataset(path, parse=bytes, limits=ttr.Limits(record_bytes=11)))) == 3
    low = ttr.Limits(record_bytes=10)
    with pytest.raises(ttr.LimitError, match=r"record 1 .*Limits\(record_bytes"):
        list(ttr.TFRecordDataset(path, parse=bytes, limits=low))
    with pytest.raises(ttr.LimitError, match="record 1 "):
        list(ttr.read_records(path, limits=low))
    assert list(ttr.TFRecordDataset(path, parse=bytes, limits=low, on_error="skip")) == [b"a" * 10, b"c"]


@pytest.mark.parametrize(("wbits", "cause"), [(31, "declares"), (15, "inflated size")])
def test_a_compressed_file_past_the_limit_is_refused_before_it_is_held(tmp_path, wbits, cause):
    (path := tmp_path / "data").write_bytes(zlib.compress(bytes(100 << 20), 1, wbits))
    tracemalloc.start()
    try:
        with pytest.raises(ttr.LimitError, match=cause):
            ttr.FixedLengthRecordDataset(path, 1024, limits=ttr.Limits(inflated_bytes=99 << 20))
        assert tracemalloc.get_traced_memory()[1] < (8 if cause == "declares" else 48) << 20
    finally:
        tracemalloc.stop()
    assert len(ttr.FixedLengthRecordDataset(path, 1024)) == 100 << 10
