"""The tokeniser on both cores, over texts that are in memory. Its tokens are thrown away."""

from collections.abc import Callable

from .. import text
from ..workloads import Workload

PACKAGE = "tokenizers"


def tokenise(workload: Workload, folder: str) -> Callable[[], None]:
    tokeniser, texts = text.tokeniser(workload.data, is_parallel=True), text.texts(workload.data)

    def run() -> None:
        for start in range(0, len(texts), workload.batch_size):
            text.tokenise({"text": texts[start : start + workload.batch_size]}, tokeniser)

    return run
