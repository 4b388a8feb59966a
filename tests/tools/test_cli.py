import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner
from support import write, write_ids

import torch_tfrecord as ttr
from torch_tfrecord._cli import main


def run(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_inspect_prints_a_table_and_json(tmp_path):
    path = write(tmp_path / "a", [{"x": [1.5, float("inf")], "name": "é"}, {"x": [-2.0], "n": 7}])
    assert "x float 1..2 0% -2..inf 1.5, 'Infinity'" in " ".join(run("inspect", path).split())
    report = json.loads(run("inspect", path, "--json"))
    assert (report["records"], report["sampled"], report["payload"]) == (2, 2, "Example")
    assert [(f["name"], f["missing"]) for f in report["features"]] == [("n", 0.5), ("name", 0.5), ("x", 0)]


@pytest.mark.slow
def test_no_command_imports_torch_and_functions_need_no_click(tmp_path):
    script = (
        "import sys, torch_tfrecord.tools, torch_tfrecord.compat; assert 'click' not in sys.modules\n"
        "from torch_tfrecord._cli import main\n"
        "for words in ['inspect a', 'head a', 'verify a', 'index a', 'repair a b', 'convert a c']:\n"
        "    main(words.split(), standalone_mode=False)\n"
        "print(sorted({'torch', 'pyarrow', 'dask', 'fsspec'} & sys.modules.keys()))"
    )
    write(tmp_path / "a", [{"x": 1}])
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines()[-1] == "[]" and done.stderr == ""


def test_head_shortens_long_lists(tmp_path):
    features = {
        "band": ttr.VarLenFeature("int64"),
        "tokens": ttr.VarLenFeature("int64"),
        "steps": ttr.FeatureList(ttr.VarLenFeature("int64")),
    }
    record = {"band": list(range(65536)), "tokens": [1] * 2048, "steps": [[1, 2, 3]] * 1000}
    path = write(tmp_path / "a", [record], features)
    assert json.loads(run("head", path)) == {
        "band": {"length": 65536, "first": list(range(8))},
        "tokens": record["tokens"],
        "steps": {"length": 1000, "first": [[1, 2, 3]]},
    }
    assert json.loads(run("head", path, "--full")) == record


def test_head_prints_json_lines(tmp_path):
    path = write(tmp_path / "a", ({"id": n, "f": 0.1, "b": b"\xff", "big": bytes(99)} for n in range(9)))
    assert json.loads(run("head", path, "-n", 1)) == {
        "id": [0], "f": [0.1], "b": [{"base64": "/w=="}], "big": [{"bytes": 99, "looks_like": "binary"}]
    }  # fmt: skip
    assert run("head", path, "-n", 2, "--at", 3, "--features", "id") == '{"id": [3]}\n{"id": [4]}\n'
    assert run("head", path, "--at", -1, "--features", "id,f") == '{"id": [8], "f": [0.1]}\n'
    assert "AAAA" in run("head", path, "--full")
    assert "no record 9" in run("head", path, "--at", 9, status=2)
    assert "'nope'" in run("head", path, "--features", "nope", status=2)


@pytest.mark.parametrize("command", [["inspect"], ["inspect", "--json"], ["head"], ["index", "--sidecar"]])
@pytest.mark.posix
def test_control_characters_are_escaped(tmp_path, command):
    odd = "\x1b[2J\x9b\x7f\u202e\r"
    output = run(*command, write(tmp_path / f"a{odd}", [{odd: odd}]))
    assert output.replace("\n", "").isprintable() and "[2J" in output
    if command == ["head"]:
        assert json.loads(output) == {odd: [odd]}


@pytest.mark.slow
def test_every_command_ends_cleanly_on_every_case(cases, tmp_path):
    for number, case in enumerate(json.loads((cases / "cases.json").read_text())):
        path, status = cases / case["file"], int("error" in case)
        for words in (["inspect"], ["head", "-n", 10**6], ["verify"]):
            run(*words, path, status=status)
        run(
            "index", path, status=0 if "flipped_payload" in case["file"] else status
        )  # It reads only headers.
        run("convert", path, tmp_path / str(number), status=status)
        run("preview", path, "-o", tmp_path / "p.png", status=1)


def test_bad_usage_names_the_flag(tmp_path):
    path = write(tmp_path / "a", [{"x": bytes(100)}])
    assert "no data files match" in run("verify", tmp_path / "none", status=2)
    run("convert", path, tmp_path / "b")
    assert "pass --force" in run("convert", path, tmp_path / "b", status=2)
    assert "--to" in run("convert", path, tmp_path / "b.parquet", status=2)
    assert "--limit record_bytes=N" in run("head", path, "--limit", "record_bytes=50", status=1)
    run("head", path, "--limit", "record_bytes=4G")
    assert "record_bytes" in run("head", path, "--limit", "size=1", status=2)
    assert "hunter22" not in run("head", path, "--storage-option", "hunter22", status=2)


def test_urls_are_sources_and_destinations(tmp_path):
    url, option = f"memory://{tmp_path.name}", ("--storage-option", "secret=hunter22")
    write_ids(tmp_path, [30, 20])
    output = run("convert", tmp_path, f"{url}/a/x", "--shards", 3, "--compression", "gzip", *option)
    assert "pass --force" in run("convert", tmp_path, f"{url}/a/x", *option, status=2)
    output += run("convert", tmp_path, f"{url}/a/x", "--shards", 2, "--force", *option)
    output += run("index", f"{url}/a", "--sidecar", *option)
    output += run("repair", f"{url}/a/x-00000-of-00002", f"{url}/b", *option)
    output += run("inspect", f"{url}/a", *option) + run("verify", f"{url}/a/x@2", *option)
    output += run("convert", f"{url}/a", f"{url}/c/y", "--shuffle", *option)
    assert "2 files, 50 intact records, 0 faults" in output and "hunter22" not in output
    original = list(ttr.read_records(tmp_path))
    assert list(ttr.read_records(f"{url}/a")) == original
    assert list(ttr.read_records(f"{url}/b")) == original[:25]
    assert sorted(ttr.read_records(f"{url}/c")) == sorted(original)
    files = pytest.importorskip("fsspec").filesystem("memory").find(f"/{tmp_path.name}/a")
    assert [os.path.basename(name) for name in files] == [
        f"x-0000{n}-of-00002{suffix}" for n in range(2) for suffix in ("", ".idx")
    ]


def test_progress_shows_on_a_terminal(tmp_path):
    pty, termios = pytest.importorskip("pty"), pytest.importorskip("termios")
    terminal, child = pty.openpty()
    termios.tcsetwinsize(child, (24, 80))
    subprocess.run(
        [sys.executable, "-m", "torch_tfrecord", "verify", write_ids(tmp_path, 5)], stderr=child, check=True
    )
    assert b"Verifying" in os.read(terminal, 4096)
    os.close(terminal), os.close(child)


@pytest.mark.slow
def test_bench_prints_rates_and_code_that_runs(tmp_path):
    path = write(tmp_path / "a", [{"id": n, "x": [0.5] * (n % 3)} for n in range(300)])
    table, advice, code = run("bench", path, "--seconds", 0.05, "--batch-size", 100).split("\n\n", 2)
    rates = [float(line.split()[0].replace(",", "")) for line in table.splitlines()[1:]]
    assert len(rates) >= 4 and min(rates) > 0
    assert "waited" in advice
    exec(code, names := {})
    assert sum(len(batch["id"]) for batch in names["loader"]) == 300
