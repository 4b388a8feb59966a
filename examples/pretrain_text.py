"""Pre-trains a tiny language model from raw text: tokenised once into a cache, and then packed.

python examples/pretrain_text.py [FILES] [--folder FOLDER]

FILES hold one string under "text", as C4's do. Without them it makes a few. FOLDER keeps the tokeniser and
the tokens, so that a second run begins to train at once.
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from tokenizers import ByteLevelBPETokenizer, Tokenizer

import torch_tfrecord as ttr

LENGTH, VOCABULARY, END = 64, 320, "<end>"


def make_data(path):
    def record(rng):
        animals = rng.choice(["cat", "dog", "heron", "señor fox"], (rng.integers(2, 20), 2))
        return {"text": " ".join(f"The {one} sees the {other}." for one, other in animals)}

    return ttr.write_dataset(map(record, np.random.default_rng(0).spawn(1000)), path)


def trained_tokenizer(texts, path):
    """Trained on a sample of the texts, unless an earlier run has saved one."""
    if not path.exists():
        tokenizer = ByteLevelBPETokenizer()
        sample = (each["text"] for each in texts.shuffle(seed=0).take(10_000))
        tokenizer.train_from_iterator(sample, VOCABULARY, special_tokens=[END], show_progress=False)
        path.parent.mkdir(parents=True, exist_ok=True)
        tokenizer.save(str(path))
    return Tokenizer.from_file(str(path))


def tokenise(batch, tokenizer):
    return {"input_ids": [each.ids for each in tokenizer.encode_batch(batch["text"])]}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*")
    parser.add_argument("--folder")
    args = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # The workers of `cache` use the cores instead.
    with tempfile.TemporaryDirectory() as scratch:
        folder, files = Path(args.folder or scratch), args.files or make_data(f"{scratch}/text.tfrecord")
        texts = ttr.TFRecordDataset(files, {"text": ttr.FixedLenFeature((), "str")})
        tokenizer = trained_tokenizer(texts, folder / "tokenizer.json")

        documents = (
            texts.batch(250)
            .map(partial(tokenise, tokenizer=tokenizer))
            .cache(folder / "tokens", {"input_ids": ttr.RawFeature((-1,), "uint16")}, num_workers=2)
        )
        packs = documents.pack({"input_ids": LENGTH}, method="concat", separator=tokenizer.token_to_id(END))

        model = torch.nn.Embedding(VOCABULARY, VOCABULARY)  # The next token's logits, from this token alone.
        optimizer = torch.optim.Adam(model.parameters(), 0.3)
        for batch in ttr.Loader(packs.shuffle(seed=0), batch_size=16):
            tokens, segments = batch["input_ids"].long(), batch["input_ids_segment_ids"]
            goes_on = (segments[:, 1:] == segments[:, :-1]) & (segments[:, 1:] > 0)
            loss = torch.nn.functional.cross_entropy(model(tokens[:, :-1])[goes_on], tokens[:, 1:][goes_on])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"{len(documents)} documents in {len(packs)} packs; last loss {loss.item():.2f}")


if __name__ == "__main__":
    main()
