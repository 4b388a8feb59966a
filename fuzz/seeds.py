"""Writes the starting inputs of each target into a folder. Needs only the standard library."""

import random
import struct
import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path

BYTES, FLOAT, INT64, DOUBLE = 1, 2, 3, 4
RAGGED, LIST, DENSE, DENSE_WITH_DEFAULT = range(4)
CLOSED, LOOKED_UP = 8, 128


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number: int, body: bytes) -> bytes:
    return varint(number << 3 | 2) + varint(len(body)) + body


def feature(kind: int, count: int, packed: bool, rng: random.Random) -> bytes:
    if kind == BYTES:
        return field(BYTES, field(1, rng.randbytes(count)))
    if kind == FLOAT or (kind == DOUBLE and rng.random() < 0.5):
        stored, tag, items = FLOAT, b"\x0d", [struct.pack("<f", rng.random()) for _ in range(count)]
    else:
        bits = rng.choice([7, 16, 28, 64])
        stored, tag, items = INT64, b"\x08", [varint(rng.getrandbits(bits)) for _ in range(count)]
    return field(stored, field(1, b"".join(items)) if packed else b"".join(tag + item for item in items))


def parsing_seeds(rng: random.Random) -> Iterator[bytes]:
    for kind, form, count, packed in product((1, 2, 3, 4), range(4), (1, 2, 5, 20, 100), (True, False)):
        value = feature(kind, count, packed, rng)
        entry = field(1, field(1, b"a") + field(2, field(1, value) * 2 if form == LIST else value))
        own = bytes([(kind - 1) << 3 | form << 5 | rng.choice([0, LOOKED_UP]), count - 1])
        absent = bytes([5 | (kind - 1) << 3 | DENSE_WITH_DEFAULT << 5, 0])
        yield (
            bytes([2 | rng.choice([0, CLOSED]) | rng.randrange(16) << 4])
            + own
            + absent
            + field(2 if form == LIST else 1, entry)
        )


def framing_seeds(rng: random.Random) -> Iterator[bytes]:
    """The CRCs are left at zero. The lowest flag has the target fill them in."""
    for flags in range(64):
        sizes = rng.choice([[0], [5, 0, 400], [3100], [3] * 40])
        frames = b"".join(struct.pack("<QI", size, 0) + rng.randbytes(size) + bytes(4) for size in sizes)
        yield bytes([flags]) + (struct.pack("<3q", 0, 24, 16) * 4 if flags & 2 else b"") + frames


def chunk_seeds(rng: random.Random) -> Iterator[bytes]:
    """The hashes are left at zero, like the CRCs above."""
    for flags, codec, size in product(range(12), b"\0z", (0, 5, 200)):
        data = bytes([codec]) + field(1, varint(size))[1:] + varint(size) * bool(codec) + rng.randbytes(size)
        header = struct.pack("<5Q", 0, len(data), 0, 1 << 8 | ord("r"), size)
        yield bytes([flags, rng.randrange(64)]) + header + data


def png(rng: random.Random, colour_type: int, channels: int, bits: int) -> bytes:
    """Its rows are not deflated, as the target expects."""
    height, width = rng.choice([3, 18, 35]), rng.choice([1, 9, 33])
    rows = b"".join(
        bytes([rng.randrange(5)]) + rng.randbytes(-(-width * channels * bits // 8)) for _ in range(height)
    )
    chunks = [(b"IHDR", struct.pack(">2I5B", width, height, bits, colour_type, 0, 0, 0))]
    chunks += [(b"PLTE", rng.randbytes(768))] * (colour_type == 3)
    chunks += [(b"IDAT", rows[:7]), (b"IDAT", rows[7:]), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        len(body).to_bytes(4) + name + body + bytes(4) for name, body in chunks
    )


def huffman_table(rng: random.Random, symbols: list[int]) -> tuple[bytes, dict[int, str]]:
    """Its definition, and each symbol's bits. The lengths reach from the shortest possible to 16."""
    lengths, room = [], 2**16 - 1
    for left in reversed(range(len(symbols))):
        shortest = next(n for n in range(1, 17) if 2 ** (16 - n) <= (room - left) // 2 or n == 16)
        lengths.append(min(shortest + rng.choice([0, 1, 2, 3, 9]), 16))
        room -= 2 ** (16 - lengths[-1])
    codes, at = {}, 0
    for symbol, length in zip(symbols, sorted(lengths)):
        codes[symbol], at = f"{at:016b}"[:length], at + 2 ** (16 - length)
    return bytes([*map(lengths.count, range(1, 17)), *symbols]), codes


def block(rng: random.Random, dc: dict[int, str], ac: dict[int, str]) -> str:
    def coded(codes: dict[int, str], symbol: int) -> str:
        return codes[symbol] + "".join(rng.choices("01", k=symbol & 15))

    bits, place, ending = coded(dc, rng.choice(list(dc))), 0, rng.choice([0.3, 0.3, 0.1, 0])
    while place < 63:
        symbol = 0 if rng.random() < ending else rng.choice(list(ac)[: rng.choice([5, 99])])
        bits, place = bits + coded(ac, symbol), place + (symbol // 16 + 1 if symbol else 63)
    return bits


def jpeg(rng: random.Random, channels: int, sampling: int) -> bytes:
    """A sound baseline file of random coefficients, under random tables."""
    height, width, interval = rng.randrange(1, 70), rng.randrange(1, 110), rng.choice([0, 0, 1, 5])
    others = [run << 4 | size for run in (0, 1, 2, 7, 15) for size in (1, 2, 3, 6, 10, 15)]
    dc, ac = huffman_table(rng, [2, 0, 1, 3, 5]), huffman_table(rng, [1, 2, 17, 3, 0xF0, 0, *others[7:]])
    components = range(1, channels + 1)
    frame = struct.pack(">B2HB", 8, height, width, channels)
    segments = [
        (0xDB, bytes([0, *[1] * 64])),
        (0xC0, frame + b"".join(bytes([n, sampling if n == 1 else 0x11, 0]) for n in components)),
        (0xC4, b"\0" + dc[0] + b"\x10" + ac[0]),
        (0xDD, interval.to_bytes(2)),
        (0xDA, bytes([channels, *(byte for n in components for byte in (n, 0)), 0, 63, 0])),
    ]
    head = b"".join(bytes([0xFF, marker]) + (len(body) + 2).to_bytes(2) + body for marker, body in segments)
    across, down = divmod(sampling, 16)
    mcus, coded = -(-height // (8 * down)) * -(-width // (8 * across)), b""
    for number, first in enumerate(range(0, mcus, interval or mcus)):
        blocks = min(interval or mcus, mcus - first) * (across * down + channels - 1)
        bits = "".join(block(rng, dc[1], ac[1]) for _ in range(blocks))
        bits += "1" * (-len(bits) % 8)
        coded += int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
        coded += bytes([0xFF, 0xD0 + number % 8])
    return b"\xff\xd8" + head + coded[:-1] + b"\xd9"


def seeking_seeds(rng: random.Random) -> Iterator[bytes]:
    kinds = [(1, 0x11), *((3, sampling) for sampling in (0x11, 0x21, 0x12, 0x22, 0x41))]
    files = (jpeg(rng, *kind) for kind in kinds * 40)
    return (rng.randbytes(16) + file for file in files if len(file) < 8000)


def image_seeds(rng: random.Random) -> Iterator[bytes]:
    kinds = [(0, 1, 8), (0, 1, 16), (2, 3, 8), (3, 1, 2), (3, 1, 8), (4, 2, 8), (6, 4, 8)]
    for _ in range(12):
        yield from (rng.randbytes(12) + png(rng, *kind) for kind in kinds)
        yield from (rng.randbytes(12) + jpeg(rng, *kind) for kind in [(1, 0x11), (3, 0x11), (3, 0x22)])


def edit_seeds(rng: random.Random) -> Iterator[bytes]:
    for operation in range(18):
        for amount in b"\0\3", b"\x0b\x20":  # 3 and 0.32
            yield bytes([rng.randrange(64), 9, 40, operation]) + amount + b"\0\1" * 7 + rng.randbytes(50)


if __name__ == "__main__":
    targets = {
        "framing": framing_seeds,
        "parsing": parsing_seeds,
        "chunks": chunk_seeds,
        "images": image_seeds,
        "seeking": seeking_seeds,
        "edits": edit_seeds,
    }
    for name, seeds in targets.items():
        folder = Path(sys.argv[1], name)
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds(random.Random(0))):
            (folder / str(number)).write_bytes(seed)
