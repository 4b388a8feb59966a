"""The TensorFlow recipes and the demo."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from PIL import Image

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
pytestmark = pytest.mark.filterwarnings("error::torch_tfrecord.TFRecordWarning")


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_write_example(run):
    assert (
        run("write_example.py")
        == "{'score': tensor(0.5000), 'numbers': tensor([1, 2, 3]), 'text': '測試0'}\n"
    )


def test_read_cifar(run):
    assert re.fullmatch(
        r"torch.float32 \[100, 32, 32, 3\].* record \d+ of .*\.bin\n.*: True\n", run("read_cifar.py")
    )


def test_tensor_slices(run):
    output = run("tensor_slices.py")
    assert "(float64[3], float64[1]), num_records=6" in output
    assert output.endswith("read from disk: [4, 3]\nread from disk: [2, 3]\n")


def test_raw_faces(run):
    assert run("raw_faces.py").count("100 batches of [10, 144, 144, 3]") == 2


@pytest.mark.slow
def test_the_demo_learns(run, tmp_path):
    output = run("demo.py", "--output", tmp_path, "--per-file", 300)
    assert float(re.findall(r"Test accuracy: (.*)%", output)[-1]) > 50
    assert Image.open(tmp_path / "batch.png").size == (832, 480)


def test_the_demo_on_a_users_folder(run, corpus, tmp_path):
    assert "Wrote 10 records" in run("demo.py", "--output", tmp_path, "--data", corpus / "cifar100-fake-tfds")
    with pytest.raises(SystemExit, match=r"error: .*data_batch_1\.bin"):
        run("demo.py", "--output", tmp_path, "--data", tmp_path)
