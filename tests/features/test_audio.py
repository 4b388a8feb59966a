import io
import subprocess
import sys
import wave

import numpy as np
import pytest
import soundfile
import torch
from support import write
from tfds_support import dimensions, group, make, node, sequence

import torch_tfrecord as ttr

RATE = 16000
LEVELS = (np.sin(np.arange(20000) / 9)[:, None] * [12000, -4000]).astype(np.int16)
SPEC = {"x": ttr.AudioFeature(sample_rate=RATE)}


def encoded(format, levels=LEVELS, rate=RATE, **options):
    if format == "MP3":  # libsndfile garbles int16 stereo as it encodes.
        levels = levels / 32768
    soundfile.write(stream := io.BytesIO(), levels, rate, format=format, **options)
    return stream.getvalue()


def stored(folder, files):
    return write(folder / "sounds", [{"x": file} for file in files])


def decoded(folder, file):
    dataset = ttr.TFRecordMapDataset(stored(folder, [file]), SPEC)
    samples = dataset[0]["x"]
    assert dataset.lengths("x").tolist() == [len(samples)]
    return samples


@pytest.mark.parametrize("has_memfd", [True, False])
@pytest.mark.parametrize(("format", "error"), [("WAV", 0), ("FLAC", 0), ("OGG", 0.02), ("MP3", 0.02)])
def test_each_format_gives_its_samples(tmp_path, engine, monkeypatch, format, error, has_memfd):
    if not has_memfd:
        monkeypatch.delattr("os.memfd_create", raising=False)
    features = {"x": SPEC["x"], "both": ttr.AudioFeature(mono=False, key="x")}
    (sample,) = ttr.TFRecordDataset(stored(tmp_path, [encoded(format)]), features)
    assert sample["x"].dtype == torch.float32
    assert np.abs(sample["both"].numpy() - LEVELS / 32768).mean() <= error
    assert torch.equal(sample["x"], sample["both"].mean(1))


def test_a_wav_from_another_writer(tmp_path):
    with wave.open(stream := io.BytesIO(), "wb") as file:
        file.setparams((1, 1, RATE, 0, "NONE", ""))
        file.writeframes(bytes([0, 128, 192]))
    assert decoded(tmp_path, stream.getvalue()).tolist() == [-1, 0, 0.5]


def test_files_that_were_written_to_a_pipe(tmp_path):
    wav, flac = bytearray(encoded("WAV")), bytearray(encoded("FLAC"))
    wav[4:8] = wav[40:44] = b"\xff" * 4
    flac[22:26] = bytes(4)
    for file in wav, flac:
        assert np.array_equal(decoded(tmp_path, bytes(file)), LEVELS.mean(1) / 32768)
    with pytest.raises(ttr.LimitError):
        list(ttr.TFRecordDataset(tmp_path / "sounds", SPEC, limits=ttr.Limits(audio_samples=100)))


def test_an_mp3_that_states_no_length_is_read_whole_or_refused(tmp_path):
    noise = np.random.default_rng(0).integers(-9000, 9000, 8000, np.int16)

    def without_length(*parts):
        file = encoded("MP3", np.concatenate(parts), bitrate_mode="VARIABLE", compression_level=0.5)
        return file[file.index(file[:2], file.index(b"Xing") + 150) :]

    # libsndfile guesses from the first frame's size: too long for the first file, too short for the second.
    assert 0 <= len(decoded(tmp_path, without_length(noise * 0, noise))) - 16000 < 2000
    with pytest.raises(ttr.FeatureError, match="encoded again"):
        decoded(tmp_path, without_length(noise, noise * 0))


def test_batches_lengths_and_windows(tmp_path):
    path = stored(tmp_path, [encoded("WAV", LEVELS[:n]) for n in (3, 0, 5)])
    dataset = ttr.TFRecordDataset(path, SPEC)
    assert dataset.lengths("x").tolist() == [3, 0, 5]
    (batch,) = dataset.batch(3)
    assert batch["x"].offsets.tolist() == [0, 3, 3, 8]
    padded = dataset.with_features({"x": ttr.AudioFeature(mono=False, pad=ttr.Pad(-1, mask="own"))})
    for batches in padded.batch(3), padded.map(lambda sample: sample).batch(3):
        (batch,) = batches
        assert batch["x"].shape == (3, 5, 2) and batch["own"].sum(1).tolist() == [3, 0, 5]
        assert (batch["x"][~batch["own"]] == -1).all()
    windows = dataset.windows({"x": range(2)}, stride=2, edges="drop")
    expected = (LEVELS[[[0, 1], [0, 1], [2, 3]]].mean(2) / 32768).tolist()
    assert [sample["x"].tolist() for sample in windows] == expected


def test_lengths_come_from_the_header_alone(tmp_path):
    dataset = ttr.TFRecordDataset(stored(tmp_path, [encoded("FLAC")[:1000]]), SPEC)
    assert dataset.lengths("x").tolist() == [len(LEVELS)]


def test_files_of_two_rates_are_refused_however_they_are_read(tmp_path):
    path = stored(tmp_path, [encoded("WAV", LEVELS[:3], rate) for rate in (RATE, RATE, 8000)])
    dataset = ttr.TFRecordMapDataset(path, {"x": ttr.AudioFeature()})
    assert dataset.features == SPEC and len(dataset[1]["x"]) == 3
    for read in (lambda: dataset[2], lambda: list(dataset.skip(2).batch(1)), lambda: dataset.lengths("x")):
        with pytest.raises(ttr.FeatureError, match=r"record 2 .*16000 Hz, found 8000 Hz"):
            read()
    with pytest.raises(ttr.FeatureError, match=r"payload 2: .*found 8000 Hz"):
        ttr.parse_examples(ttr.read_records(path), {"x": ttr.AudioFeature()})
    assert len(list(dataset.with_features({"x": ttr.AudioFeature(sample_rate="any")}))) == 3

    slow = write(tmp_path / "slow", [{"x": encoded("WAV", LEVELS[:3], 8000)}])
    parts = [dataset.take(2), ttr.TFRecordMapDataset(slow, {"x": ttr.AudioFeature()})]
    with pytest.raises(ValueError, match="16000 Hz and of 8000 Hz"):
        ttr.concatenate(parts)
    assert len(ttr.concatenate([parts[0], parts[1].map(lambda s: {"x": s["x"].repeat_interleave(2)})])) == 3


def test_files_that_differ_in_channels_share_no_batch(tmp_path):
    path = stored(tmp_path, [encoded("WAV", LEVELS[:3]), encoded("WAV", LEVELS[:4, 0])])
    dataset = ttr.TFRecordDataset(path, {"x": ttr.AudioFeature(mono=False)})
    assert [sample["x"].shape for sample in dataset] == [(3, 2), (4, 1)]
    with pytest.raises(ttr.FeatureError, match="mono=True"):
        list(dataset.batch(2))


@pytest.mark.parametrize(
    "format", sorted(soundfile.available_formats().keys() - {"RAW", "SD2", "MP3", "OGG"})
)
@pytest.mark.parametrize("endian", ["FILE", "BIG", "LITTLE"])
def test_no_container_that_states_its_length_passes_cut(tmp_path, format, endian):
    if not soundfile.check_format(format, "PCM_16", endian):
        pytest.skip("the format has no such form")
    file = encoded(format, LEVELS[:, 0], endian=endian, subtype="PCM_16")
    if format in ("AVR", "HTK", "MAT4", "MAT5", "MPC2K", "SDS", "SVX", "VOC"):
        with pytest.raises(ttr.FeatureError, match="convert it to FLAC"):
            decoded(tmp_path, file)
        return
    assert np.array_equal(decoded(tmp_path, file), LEVELS[:, 0] / 32768)
    for size in () if format in ("IRCAM", "PAF", "PVF") else (len(file) // 2, len(file) - 2):
        with pytest.raises(ttr.FeatureError, match=r"cut|other bytes"):
            decoded(tmp_path, file[:size])


BAD = {
    **{f"cut {name}": (encoded(name)[:-300], "cut") for name in ("WAV", "FLAC", "OGG", "MP3")},
    "two Ogg streams": (encoded("OGG") * 2, "several"),
    "two MP3s": (encoded("MP3") * 2, "encoded again"),
    "another rate": (encoded("WAV", rate=8000), "16000 Hz, found 8000 Hz"),
    "raw samples": (LEVELS.tobytes(), "RawFeature"),
    "empty": (b"", "0 other bytes"),
    "absent": (None, "found none"),
}


@pytest.mark.filterwarnings("ignore:Skipped a record")
@pytest.mark.parametrize("fault", BAD)
def test_bad_audio_is_located_and_can_be_skipped(tmp_path, fault):
    file, message = BAD[fault]
    path = stored(tmp_path, [encoded("WAV", LEVELS[:1]), file, encoded("WAV", LEVELS[:2])])
    with pytest.raises(ttr.FeatureError, match=f"sounds: record 1 .*feature 'x': .*{message}"):
        list(ttr.TFRecordDataset(path, SPEC))
    assert [len(sample["x"]) for sample in ttr.TFRecordDataset(path, SPEC, on_error="skip")] == [1, 2]


def test_damage_anywhere_in_a_header_is_a_fault_of_the_record():
    for format in "WAV", "FLAC", "OGG", "MP3":
        file, refused = encoded(format, LEVELS[:2000]), 0
        for at in range(64):
            for damaged in file[:at], file[:at] + bytes([file[at] ^ 0x7F]) + file[at + 1 :]:
                example = ttr.proto.Example()
                example.features.feature["x"].bytes_list.value.append(damaged)
                try:
                    ttr.parse_examples([example.SerializeToString()], SPEC)
                except (ttr.FeatureError, ttr.LimitError):
                    refused += 1
        assert refused >= 64


def test_the_limit_is_checked_from_the_header(tmp_path):
    flac = bytearray(encoded("FLAC"))
    flac[21:26] = bytes([flac[21] | 15]) + b"\xff" * 4
    with pytest.raises(ttr.LimitError, match=r"record 0 .*137,438,953,470.*audio_samples="):
        list(ttr.TFRecordDataset(stored(tmp_path, [bytes(flac)]), SPEC))


def test_written_samples_come_back_exactly(tmp_path):
    features = {"x": ttr.AudioFeature(sample_rate=RATE, mono=False)}
    floats = torch.randn(50, 2, generator=torch.Generator().manual_seed(0))
    given = [LEVELS, LEVELS / 32768, floats, np.zeros((0, 2)), encoded("WAV")]
    path = write(tmp_path / "sounds", [{"x": each} for each in given], features)
    for sample, expected in zip(
        ttr.TFRecordDataset(path, features), [given[1], *given[1:4], given[1]], strict=True
    ):
        assert np.array_equal(sample["x"], expected)
    assert [each["x"][:4] for each in ttr.TFRecordDataset(path)] == [b"fLaC"] * 2 + [b"RIFF"] * 3


@pytest.mark.parametrize(
    ("value", "rate", "message"),
    [
        ([0.5], None, "give a sample_rate"),
        (np.zeros((2, 100)), RATE, "found the shape"),
        ([1, 2], RATE, "float or int16"),
        ([np.nan], RATE, "finite"),
        (b"text", RATE, "other bytes"),
        (encoded("WAV", LEVELS[:1]), 8000, "found 16000 Hz"),
    ],
)
def test_the_writer_refuses_what_would_not_read_back(tmp_path, value, rate, message):
    with pytest.raises(ttr.FeatureError, match=message):
        write(tmp_path / "sounds", [{"x": value}], {"x": ttr.AudioFeature(sample_rate=rate)})


@pytest.mark.parametrize("outer", [ttr.RepeatedFeature, ttr.FeatureList])
def test_several_sounds_in_a_record(tmp_path, outer):
    features = {"x": outer(SPEC["x"], pad=0)}
    path = write(tmp_path / "sounds", [{"x": [[0.5], [0.25, -1.0]]}, {"x": []}], features)
    (batch,) = (dataset := ttr.TFRecordDataset(path, features)).batch(2)
    assert batch["x"].tolist() == [[[0.5, 0], [0.25, -1]], [[0, 0], [0, 0]]]
    assert dataset.lengths("x").tolist() == [2, 0]
    assert [[row.tolist() for row in sample["x"]] for sample in dataset] == [[[0.5], [0.25, -1]], []]


def test_tfds_audio_is_decoded_on_request(tmp_path):
    lazy, eager = (node("Audio", "audio", shape=dimensions((-1,)), lazyDecode=each) for each in (True, False))
    file = encoded("FLAC", LEVELS[:3, 0])
    records = [{"one": file, "many": [file, file], "plain": [1, 2]}]
    folder = make(tmp_path / "toy", group(one=lazy, many=sequence(lazy), plain=eager), records)
    assert next(iter(ttr.load_tfds(folder, "train")))["one"] == file
    dataset = ttr.load_tfds(folder, "train", features={"one": SPEC["x"], "many": SPEC["x"]})
    (sample,), expected = dataset, (LEVELS[:3, 0] / 32768).tolist()
    assert sample["one"].tolist() == expected and sample["many"].tolist() == [expected] * 2
    assert dataset.lengths("one").tolist() == [3]
    with pytest.raises(ValueError, match="needs no AudioFeature"):
        ttr.load_tfds(folder, "train", features={"plain": SPEC["x"]})


@pytest.mark.slow
def test_without_the_extra_the_error_says_what_to_install():
    code = "import sys; sys.modules['soundfile'] = None; import torch_tfrecord as t; t.AudioFeature()"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install soundfile" in run.stderr
