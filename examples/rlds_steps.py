"""RLDS robot episodes as shuffled batches of single steps, decoding one camera only.

python examples/rlds_steps.py [FOLDER] [--camera NAME]

Without FOLDER it makes a few episodes.
"""

import argparse
import io
import json
import tempfile
from pathlib import Path

import torch
from PIL import Image

import torch_tfrecord as ttr


def make_data(folder, camera):
    def node(kind, **content):
        return {"type": f"tensorflow_datasets.features.{kind}", "content": content}

    observation = node("FeaturesDict", **{camera: node("Image", shape=[48, 48, 3], dtype="uint8")})
    step = node("FeaturesDict", observation=observation, action=node("Tensor", shape=[7], dtype="float32"))
    features = node("FeaturesDict", steps=node("Dataset", feature=step, length=None))
    info = {"name": "toy", "splits": [{"name": "train", "shardLengths": ["6"]}]}
    Path(folder, "features.json").write_text(json.dumps(features))
    Path(folder, "dataset_info.json").write_text(json.dumps(info))
    png = io.BytesIO()
    Image.new("RGB", (48, 48), "teal").save(png, "PNG")
    with ttr.TFRecordWriter(Path(folder, "toy-train.tfrecord-00000-of-00001")) as writer:
        for length in range(5, 11):
            frames = [png.getvalue()] * length
            writer.write({"steps": {"observation": {camera: frames}, "action": torch.rand(length, 7)}})
    return folder


def steps_of(episode):
    """An episode holds each feature as one tensor, whose first axis is time."""
    steps = episode["steps"]
    (images,) = steps["observation"].values()
    for image, action in zip(images, steps["action"]):
        # Copies, so that a step waiting in the shuffle buffer does not keep its whole episode in memory.
        yield {"image": image.clone(), "action": action.clone()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--camera", default="image_0")
    args = parser.parse_args()
    # Every frame of an episode gets the same crop.
    camera = ttr.ImageFeature(32, crop=ttr.RandomResizedCrop(scale=(0.8, 1.0)))
    features = ["steps/action", {f"steps/observation/{args.camera}": camera}]
    with tempfile.TemporaryDirectory() as scratch:
        episodes = ttr.load_tfds(args.folder or make_data(scratch, args.camera), "train", features=features)
        count = 0
        for batch in ttr.Loader(episodes.shuffle().flat_map(steps_of).shuffle(1000), batch_size=16):
            count += len(batch["action"])
        print(f"{episodes.num_records} episodes with {count} steps of {list(batch['image'].shape[1:])}")


if __name__ == "__main__":
    main()
