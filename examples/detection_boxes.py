"""Object Detection API records as the (images, targets) that torchvision's detectors take.

python examples/detection_boxes.py [FILES]

Without FILES it makes a few images.
"""

import sys
import tempfile

import torch

import torch_tfrecord as ttr

CORNERS = [f"image/object/bbox/{name}" for name in ("xmin", "ymin", "xmax", "ymax")]
FEATURES = {
    "image/encoded": ttr.ImageFeature(),  # With no size, each image keeps its own.
    "image/object/class/label": ttr.VarLenFeature("int64"),
    **dict.fromkeys(CORNERS, ttr.VarLenFeature("float32")),
}


def make_data(path):
    with ttr.TFRecordWriter(path, FEATURES) as writer:
        for number in range(12):
            count = number % 3  # Some images have no objects.
            record = {key: [corner] * count for key, corner in zip(CORNERS, (0.1, 0.2, 0.6, 0.9))}
            record["image/object/class/label"] = [1] * count
            record["image/encoded"] = torch.full((3, 48 + number, 64), number, dtype=torch.uint8)
            writer.write(record)
    return path


def to_image_and_target(sample):
    image = sample["image/encoded"]
    _, height, width = image.shape
    fractions = torch.stack([sample[key] for key in CORNERS], dim=1)
    boxes = fractions * torch.tensor([width, height, width, height])
    return image / 255, {"boxes": boxes, "labels": sample["image/object/class/label"]}


def as_lists(samples):
    images, targets = zip(*samples)
    return list(images), list(targets)


def main(files=None):
    with tempfile.TemporaryDirectory() as scratch:
        dataset = ttr.TFRecordDataset(files or make_data(f"{scratch}/train.record"), FEATURES)
        loader = ttr.Loader(dataset.shuffle().map(to_image_and_target), batch_size=4, collate_fn=as_lists)
        image_count = box_count = 0
        for images, targets in loader:
            image_count += len(images)
            box_count += sum(len(target["boxes"]) for target in targets)
        print(f"{image_count} images with {box_count} boxes")


if __name__ == "__main__":
    main(sys.argv[1:])
