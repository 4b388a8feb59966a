"""Starts a script's ranks on loopback, and collects what each one reports."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

SCRIPTS = Path(__file__).parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def launch(script, *arguments, folder, ranks=None):
    """Under torchrun if `ranks` is given. Returns the output. A hang fails the test."""
    port = str(free_port())
    torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "MASTER_ADDR": "127.0.0.1",
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(SCRIPTS / "startup"), os.environ.get("PYTHONPATH")])),
        "TORCH_TFRECORD_CACHE": str(folder / "cache"),
    }
    command = [sys.executable, *(torchrun if ranks else []), SCRIPTS / script, *map(str, arguments)]
    with open(folder / "output.txt", "w+") as output:
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | environment, stdout=output, stderr=output, process_group=0
        )
        try:
            process.wait(400)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)
        output.seek(0)
        text = output.read()
    assert process.returncode == 0, text[-8000:]
    return text


def report(name, rank, value):
    Path("reports", name).mkdir(parents=True, exist_ok=True)
    Path("reports", name, str(rank)).write_text(json.dumps(value))


def reports(folder):
    """For each name, the value of each rank."""
    return {
        each.name: [json.loads(path.read_text()) for path in sorted(each.iterdir())]
        for each in (folder / "reports").iterdir()
    }
