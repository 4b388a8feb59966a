"""The examples that read one kind of dataset each, on their own made-up data and on real files."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torch_tfrecord as ttr

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
pytestmark = pytest.mark.filterwarnings("error::torch_tfrecord.TFRecordWarning")
STEP_SHAPES = {"action": [4, 7], "goal": [3, 32, 32], "image": [2, 3, 32, 32]}


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *args):
        monkeypatch.setattr(sys, "argv", [name, *map(str, args)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out.strip()

    return run


def parsed(files):
    return [ttr.proto.SequenceExample.FromString(payload) for payload in ttr.read_records(files)]


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("imagenet_input", "train: 40 images of [3, 224, 224]\nevaluate: 40 images of [3, 224, 224]"),
        ("detection_boxes", r"12 images with [1-9]\d boxes in view"),
        ("segmentation", r"masks of [64, 64], with (9\d|100)% of the last batch's pixels right"),
        ("video_clips", "train: 6 clips of [3, 8, 32, 32]\ntest: 18 clips of [3, 8, 32, 32]"),
        ("audioset", "20 clips with 170 seconds"),
        ("speech_buckets", r"88 utterances in \d+ batches, with 1?\d% of padding"),
        ("text_buckets", r"padding: 1?\d% by length, (6|7|8)\d% without"),
        ("finetune_packs", r"500 documents in 1\d\d packs; last loss 0\.\d\d"),
        ("rlds_policy", f"78 steps with {STEP_SHAPES}"),
        ("robot_mixture", "80 steps, 20 of them without a wrist camera"),
        ("satellite_patches", r"(9\d|100)% of the pixels are right in [2-9] regions that were held out"),
        ("recommendation", r"(9\d|100)% of 800 held-out clicks right"),
    ],
)
def test_example_makes_its_own_data(run, name, output):
    torch.manual_seed(0)
    assert re.fullmatch(re.sub(r"(\[\d+, [^]]*|\{)", r"\\\1", output), run(name))


@pytest.mark.slow
def test_writing(tmp_path):
    output = subprocess.check_output(
        [sys.executable, EXAMPLES / "write_shards.py", tmp_path / "train"], text=True
    )
    assert output == "3000 records in 4 files, with 0 faults\n"


@pytest.mark.slow
def test_trl_learns_on_packs_and_resumes_to_the_same_loss(run):
    pytest.importorskip("trl")
    before, after, resumed = map(float, re.findall(r"\d+\.\d+", run("finetune_trl").splitlines()[-1]))
    assert after == resumed < before / 1.5


@pytest.mark.slow
def test_pretraining_from_raw_text(run, monkeypatch):
    pytest.importorskip("tokenizers")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
    assert re.fullmatch(r"1000 documents in \d+ packs; last loss [01]\.\d\d", run("pretrain_text"))


def test_imagenet(run, corpus):
    files = corpus / "imagenet-jpeg-mindspore"
    line = f"{len(parsed(files))} images of [3, 224, 224]"
    assert (
        run("imagenet_input", files, "--image=image", "--label=label") == f"train: {line}\nevaluate: {line}"
    )


def test_two_views_learn_to_find_each_other(run):
    torch.manual_seed(0)
    output = run("two_views")
    first, last = map(float, re.findall(r"\d+\.\d", output))
    assert output.startswith("views of [2, 3, 32, 32]") and last < first - 0.5


def test_detection(run, corpus, tmp_path):
    records = parsed(files := corpus / "detection-raccoon")
    boxes = sum(len(record.context.feature["image/object/bbox/xmin"].float_list.value) for record in records)
    images, in_view = map(
        int, re.findall(r"\d+", run("detection_boxes", files, "--preview", tmp_path / "a.png"))
    )
    assert images == len(records) and 0.9 * boxes <= in_view <= boxes


def test_video(run, corpus):
    output = run("video_clips", corpus / "video-sequence-starcraft", "--frames=rgb_screen")
    assert output == "train: 1 clips of [3, 8, 32, 32]\ntest: 3 clips of [3, 8, 32, 32]"


def test_audioset(run, corpus):
    records = parsed(files := corpus / "audioset")
    seconds = sum(len(record.feature_lists.feature_list["audio_embedding"].feature) for record in records)
    assert run("audioset", files) == f"{len(records)} clips with {seconds} seconds"


def test_rlds(run, corpus):
    records = parsed(corpus / "tfds-rlds-octo/bridge_dataset/1.0.0/*-train.*")
    actions = torch.tensor(
        [n for each in records for n in each.context.feature["steps/action"].float_list.value]
    )
    moving = (actions.view(-1, 7)[:, :6].abs() > 1e-3).any(1).sum()
    assert run("rlds_policy", corpus / "tfds-rlds-octo") == f"{moving} steps with {STEP_SHAPES}"
