"""Installs the package outside the checkout. These need pip's package index, so `.ci/run` asks for them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(
    not os.environ.get("TEST_INSTALLS"), reason="set TEST_INSTALLS=1 to build and install"
)

ROOT = Path(__file__).resolve().parents[2]
SNIPPET = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.S)[0]
USE = f"""
import sys
{SNIPPET}
assert ttr.__file__.startswith(sys.argv[1]), ttr.__file__
print(ttr.engine(), dataset.num_records)
"""


def install_and_use(source, folder, **environment):
    target = folder / "site"
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-cache-dir", "--target", target, source]
    subprocess.run(pip, check=True, env=os.environ | environment)
    assert (target / "torch_tfrecord" / "py.typed").exists()
    # Without site's start-up hooks, the checkout's editable install cannot lend its C core.
    paths = os.pathsep.join([str(target), *(path for path in sys.path if path.endswith("-packages"))])
    environment = {**os.environ, "PYTHONPATH": paths, "TORCH_TFRECORD_ENGINE": ""}
    command = [sys.executable, "-S", "-c", USE, target]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_from_a_wheel_built_from_the_source_archive(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*-cp311-abi3-*.whl")
    run = install_and_use(wheel, tmp_path)
    assert run.stdout == "native 1000\n", run.stderr


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no git checkout")
@pytest.mark.parametrize(
    ("environment", "engine"), [({}, "native"), ({"CC": "no-such-compiler"}, "portable")]
)
def test_from_git(environment, engine, tmp_path):
    run = install_and_use(f"git+{ROOT.as_uri()}", tmp_path, **environment)
    assert run.stdout == f"{engine} 1000\n", run.stderr
    assert run.stderr.count("slower portable engine") == (engine == "portable")
