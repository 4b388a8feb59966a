"""Pre-trains a tiny language model on a mixture of corpora, and changes the mixture at a checkpoint.

python examples/pretrain_mixture.py

The second stage drops the forums, adds code and gives books more weight. Each corpus goes on where it
stopped, so no pack comes twice before its corpus is used up.
"""

import tempfile
from itertools import islice

import numpy as np
import torch
from torch import nn

import torch_tfrecord as ttr

VOCABULARY, LENGTH = 50, 32
FEATURES = {"input_ids": ttr.VarLenFeature("int64")}
STAGES = [{"web": 7, "books": 1, "forums": 2}, {"web": 4, "books": 4, "code": 2}]


def make_corpus(path, documents, step):
    rng = np.random.default_rng(step)
    counting = ((rng.integers(VOCABULARY) + step * np.arange(40)) % VOCABULARY for _ in range(documents))
    return ttr.write_dataset(({"input_ids": tokens} for tokens in counting), path, compression="gzip")


def make_loader(corpora, weights):
    # A source is known by its files, selection and seed. So shuffle each one, and not the mixture.
    packs = [
        ttr.TFRecordDataset(corpora[name], FEATURES)
        .pack({"input_ids": LENGTH}, method="concat")
        .shuffle(seed=0)
        for name in weights
    ]
    return ttr.Loader(ttr.mix(packs, list(weights.values()), seed=0).repeat(), batch_size=10)


def train(model, loader, steps):
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for batch in islice(loader, steps):
        tokens = batch["input_ids"]
        loss = nn.functional.cross_entropy(model(tokens[:, :-1]).transpose(1, 2), tokens[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


def main():
    with tempfile.TemporaryDirectory() as folder:
        sizes = {"web": 800, "books": 160, "forums": 240, "code": 240}
        corpora = {
            name: make_corpus(f"{folder}/{name}", size, step)
            for step, (name, size) in enumerate(sizes.items(), 1)
        }
        model = nn.Sequential(nn.Embedding(VOCABULARY, 16), nn.Linear(16, VOCABULARY))
        for stage, weights in enumerate(STAGES):
            loader = make_loader(corpora, weights)
            if stage:
                checkpoint = torch.load(f"{folder}/checkpoint.pt")
                model.load_state_dict(checkpoint["model"])
                loader.load_state_dict(checkpoint["loader"], strict=False)
            loss = train(model, loader, steps=50)
            torch.save(
                {"model": model.state_dict(), "loader": loader.state_dict()}, f"{folder}/checkpoint.pt"
            )
            passes = (f"{name} {source.passes:.1f}" for name, source in zip(weights, loader.stats().sources))
            print(f"stage {stage}: loss {loss:.1f}; passes over {', '.join(passes)}")


if __name__ == "__main__":
    main()
