"""Mixes two unlike robots: their actions are relabelled and normalised, and one lacks a wrist camera.

python examples/robot_mixture.py

It makes two small RLDS datasets. To use real ones, describe each in ROBOTS.
"""

import io
import json
import tempfile
from pathlib import Path

import torch
from PIL import Image

import torch_tfrecord as ttr

HISTORY, CHUNK, SIZE = [-1, 0], range(4), 32


def reached_motion(episodes):
    """The arm's commands were not followed exactly, so the label is the motion that each step reached."""
    states = episodes.column("steps/observation/state")
    motion = states.values.roll(-1, 0) - states.values
    motion[states.offsets[1:] - 1] = 0  # An episode's last step has no next one.
    return ttr.Ragged(motion, states.offsets)


def padded_command(episodes):
    """The slider moves along two axes, in millimetres."""
    commands = episodes.column("steps/action")
    return ttr.Ragged(torch.nn.functional.pad(commands.values / 1000, (0, 5)), commands.offsets)


ROBOTS = {
    "arm": {"camera": "image_0", "target": reached_motion, "weight": 3},
    "slider": {"camera": "rgb", "target": padded_command, "weight": 1},
}


def make_data(root):
    def node(kind, **content):
        return {"type": f"tensorflow_datasets.features.{kind}", "content": content}

    def tensor(size):
        return node("Tensor", shape=[size], dtype="float32")

    Image.new("RGB", (48, 48), "teal").save(png := io.BytesIO(), "PNG")
    for name, cameras, axes in ("arm", ["image_0", "wrist_image"], 7), ("slider", ["rgb"], 2):
        images = dict.fromkeys(cameras, node("Image", shape=[48, 48, 3], dtype="uint8"))
        observation = node("FeaturesDict", state=tensor(axes), **images)
        steps = node("Dataset", feature=node("FeaturesDict", observation=observation, action=tensor(axes)))
        (folder := Path(root, name)).mkdir(parents=True)
        (folder / "features.json").write_text(json.dumps(node("FeaturesDict", steps=steps)))
        info = {"name": name, "splits": [{"name": "train", "shardLengths": ["6"]}]}
        (folder / "dataset_info.json").write_text(json.dumps(info))
        with ttr.TFRecordWriter(folder / f"{name}-train.tfrecord-00000-of-00001") as writer:
            for length in range(5, 11):
                actions, frames = torch.randn(length, axes), dict.fromkeys(cameras, [png.getvalue()] * length)
                writer.write(
                    {"steps": {"observation": {"state": actions.cumsum(0), **frames}, "action": actions}}
                )
    return root


def steps_of(folder, camera, target):
    """A sample for each step, with the same fields for every robot."""
    targets = target(ttr.load_tfds(folder))  # Only small fields are read for this, and no image is decoded.
    mean, std = targets.values.mean(0), targets.values.std(0).clamp(min=1e-6)
    cameras = {
        "steps/image": ttr.ImageFeature(SIZE, key=f"steps/observation/{camera}"),
        "steps/wrist": ttr.ImageFeature(SIZE, key="steps/observation/wrist_image", missing="zeros"),
    }
    episodes = ttr.load_tfds(folder, features=[cameras])
    episodes = episodes.with_columns(
        {"steps/target": ttr.Ragged((targets.values - mean) / std, targets.offsets)}
    )
    return episodes.windows({"steps/image": HISTORY, "steps/wrist": HISTORY, "steps/target": CHUNK})


def main():
    with tempfile.TemporaryDirectory() as scratch:
        root = make_data(Path(scratch, "robots"))
        parts = [steps_of(root / name, robot["camera"], robot["target"]) for name, robot in ROBOTS.items()]
        weights = [robot["weight"] for robot in ROBOTS.values()]
        mixture = ttr.mix([part.shuffle(seed=0) for part in parts], weights, num_records=80)

        policy = torch.nn.Linear(2 * len(HISTORY) * 3 * SIZE * SIZE, len(CHUNK) * 7)
        optimizer, blind = torch.optim.Adam(policy.parameters(), 1e-4), 0
        for batch in ttr.Loader(mixture, batch_size=16):
            steps, is_real = batch["steps"], ~batch["is_pad"]["steps/target"]
            seen = torch.cat([steps["image"], steps["wrist"]], dim=1).flatten(1) / 255
            errors = policy(seen).view_as(steps["target"]) - steps["target"]
            optimizer.zero_grad()
            errors[is_real].square().mean().backward()
            optimizer.step()
            blind += int((steps["wrist"].flatten(1).amax(1) == 0).sum())
        print(f"{mixture.num_records} steps, {blind} of them without a wrist camera")


if __name__ == "__main__":
    main()
