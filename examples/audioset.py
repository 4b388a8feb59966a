"""AudioSet's SequenceExamples: 128 bytes of embedding for each second of a clip, and its labels.

python examples/audioset.py [FILES]

Without FILES it makes a few clips.
"""

import sys
import tempfile

import numpy as np
import torch

import torch_tfrecord as ttr

CLASSES = 527
FEATURES = {
    "labels": ttr.VarLenFeature("int64"),
    "audio_embedding": ttr.FeatureList(ttr.RawFeature((128,), "uint8")),
}


def make_data(path):
    rng = np.random.default_rng(0)
    with ttr.TFRecordWriter(path, FEATURES) as writer:
        for number in range(20):
            frames = rng.integers(0, 256, (10 - number % 4, 128), np.uint8)
            writer.write({"labels": rng.choice(CLASSES, 1 + number % 2, False), "audio_embedding": frames})
    return path


def to_padded_and_multi_hot(batch):
    frames, labels = batch["audio_embedding"], batch["labels"]  # Both are Ragged.
    targets = torch.zeros(len(labels), CLASSES)
    targets[torch.repeat_interleave(labels.lengths), labels.values] = 1
    return frames.to_padded() / 255, frames.lengths, targets


def main(files=None):
    with tempfile.TemporaryDirectory() as scratch:
        dataset = ttr.TFRecordDataset(files or make_data(f"{scratch}/clips.tfrecord"), FEATURES)
        model = torch.nn.Linear(128, CLASSES)
        clips = seconds = 0
        for frames, lengths, targets in dataset.shuffle().batch(8).map(to_padded_and_multi_hot):
            logits = model(frames.sum(dim=1) / lengths.clamp(min=1)[:, None])
            torch.nn.functional.binary_cross_entropy_with_logits(logits, targets).backward()
            clips, seconds = clips + len(lengths), seconds + int(lengths.sum())
        print(f"{clips} clips with {seconds} seconds")


if __name__ == "__main__":
    main(sys.argv[1:])
