"""Hugging Face `datasets`: a batched `map` from one Arrow file on the disk to another."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}  # Read on import.

import datasets

from .. import text
from ..workloads import Workload

PACKAGE = "datasets"

CHOICES = {"workers": [0, 2], "batch_size": [1000, 250, 4000]}
SETTINGS: dict[str, dict[str, Any]] = {}


def tokenise(workload: Workload, folder: str, workers: int = 0, batch_size: int = 1000) -> Callable[[], Any]:
    datasets.disable_progress_bars()
    datasets.Dataset.from_dict({"text": text.texts(workload.data)}).save_to_disk(f"{folder}/texts")
    function = partial(text.tokenise, tokeniser=text.tokeniser(workload.data, is_parallel=not workers))
    return lambda: datasets.load_from_disk(f"{folder}/texts").map(
        function, batched=True, batch_size=batch_size, remove_columns="text", num_proc=workers or None
    )
