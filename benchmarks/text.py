"""The tokeniser of the text workloads, and the function of a batch that every contender calls."""

import os
from itertools import islice
from typing import Any

from .datasets import Dataset


def tokeniser(data: Dataset, is_parallel: bool = False) -> Any:
    """Trained on some of the texts, once. It may use every core, or leave them to worker processes."""
    from tokenizers import ByteLevelBPETokenizer, Tokenizer

    os.environ["TOKENIZERS_PARALLELISM"] = str(is_parallel).lower()
    path = data.folder / "tokenizer.json"
    if not path.exists():
        new = ByteLevelBPETokenizer()
        new.train_from_iterator(texts(data, 5000), 32_000, show_progress=False)
        new.save(str(path))
    return Tokenizer.from_file(str(path))


def texts(data: Dataset, count: int | None = None) -> list[str]:
    return [row["text"].decode() for row in islice(data.rows(), count)]


def tokenise(batch: dict[str, list[str]], tokeniser: Any) -> dict[str, list[list[int]]]:
    return {"tokens": [each.ids for each in tokeniser.encode_batch_fast(batch["text"])]}
