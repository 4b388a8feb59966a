"""Refuses boxes, points and masks that would stay where they were stored while their image moves."""

import re
from dataclasses import replace

from .._media.images import CenterCrop, Letterbox
from .dtypes import TEXT
from .spec import Features, Follower, Spec, leaves

# These match a name whose words are in lower case and joined by underscores: "objects_bbox_x_min".
_SHAPE = r"(b?box(es)?|bndbox|bounding_?box(es)?|key_?points?|kpts|landmarks?|polygons?)"
_FORM = r"(coords?|coordinates|xyxy|yxyx|xywh|cxcywh|xy|yx|2d|px|pixels?|norm|normali[sz]ed|gt|\d+)"
_AXIS = r"([xy]s?|c[xy]|[xy]_?[0-2]|[wh]|width|height|left|top|right|bottom)"
_WHOLE_SHAPES = re.compile(rf"(^|_){_SHAPE}\d*(_{_FORM})*$")
_ONE_COORDINATE = re.compile(rf"(^|_)({_SHAPE}_(\w+_)?{_AXIS}|[xy]_?(min|max)s?)$")
_MASK = re.compile(r"(^|_)(masks?|segs?|segmentations?|panoptic|trimap|depth)(_|$)")
_PICTURE_OF_LABELS = re.compile(r"(^|_)(labels?|annotations?|instances?|semantic)(_|$)")
_SOMETHING_ELSE = re.compile(
    r"(^|_)(num|n|count|has|is|3d|attention|attn|loss|pad|padding|tokens?|text|action|format|file_?name|path)(_|$)"
)


def refuse_unmoved_labels(features: Features) -> None:
    """Raises `ValueError` for labels that lack their image's crop or flip, unless it lists them as `unmoved`.

    A `MaskFeature` is known by its spec, and any other label by its name together with its shape.
    """
    specs = {"/".join(path): spec for path, spec in leaves(features)}
    keys = {name: [slot.key for slot in spec._slots(spec._stored_key(name))] for name, spec in specs.items()}
    followed = {key for name in specs if _follows(specs[name]._item) for key in keys[name]}
    images = {name: spec._item for name, spec in specs.items() if spec._type.role == "image"}
    labels = [name for name in specs if _is_label(specs[name], name, keys[name][0])]
    photos = {name: item for name, item in images.items() if name not in labels} or images
    # Labels still fit an image that another field reads without moving it.
    still = {keys[name][0] for name, item in photos.items() if not _motion(item)}
    moving = [
        name
        for name, item in photos.items()
        if _motion(item) and not getattr(item, "geometry", None) and keys[name][0] not in still
    ]
    motions = [_motion(item) for item in photos.values() if _motion(item)]
    exempt = [name for item in images.values() for name in getattr(item, "unmoved", ())]
    left_behind = [
        name
        for name in labels
        if name not in photos
        and keys[name][0] not in followed
        and _motion(specs[name]._item) not in motions
        and not any(f"{name}/".startswith(f"{given}/") for given in exempt)
    ]
    if moving and left_behind:
        image, first = moving[0], left_behind[0]
        raise ValueError(
            f"{image!r} is cropped, flipped or warped, but {left_behind}, which look like boxes, points "
            "or masks in it, would not move with it. Read them with a spec that follows it, such as "
            f"{_following_spec(specs[first], first, keys[first][0], image)}, or leave them out. If they are "
            f"no labels of it, or are meant to stay, give {image!r} unmoved={[*exempt, *left_behind]}"
        )


def _follows(item: Spec) -> bool:
    return isinstance(item, Follower) and item.follows is not None


def _motion(item: Spec) -> tuple[object, ...] | None:
    """What decides where an image's pixels go, apart from its size. None where they stay in place."""
    crop, flip = getattr(item, "crop", None), bool(getattr(item, "flip", False))
    if any(each._moves_pixels for each in getattr(item, "augment", ())):
        return (id(item),)  # Nothing can follow these.
    if crop is None and not flip:
        return None
    draws = getattr(item, "draw", 0), getattr(item, "views", None) or 1
    if isinstance(crop, CenterCrop | Letterbox):
        return type(crop), flip and draws
    return replace(crop, fill=0) if crop and hasattr(crop, "fill") else crop, flip, draws


def _words(name: str) -> str:
    return "_".join(re.findall(r"[a-z\d]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def _is_label(spec: Spec, *names: str) -> bool:
    item = spec._item
    if isinstance(item, Follower):
        return not _follows(item)
    dtype, is_scalar = spec._type.dtype, spec._type.shape == ()
    for name in names:
        words = _words(name)
        if dtype == "str" or _SOMETHING_ELSE.search(_words(name.rpartition("/")[2])):
            continue
        if spec._type.role == "image":
            found = _MASK.search(words) or _PICTURE_OF_LABELS.search(words)
        elif dtype in TEXT:  # Encoded masks, to be decoded in a `map`.
            found = _MASK.search(words) and re.search(r"(^|_)(masks?|segmentations?|encoded|png|raw)$", words)
        else:
            is_plane = _is_plane(item) and _MASK.search(words)
            found = (
                is_plane or _ONE_COORDINATE.search(words) or (not is_scalar and _WHOLE_SHAPES.search(words))
            )
        if found:
            return True
    return False


def _is_plane(item: Spec) -> bool:
    """Whether one item has rows and columns, unlike a mask of tokens or steps."""
    return item._type.shape is None or item._type.rank > 1


def _following_spec(spec: Spec, name: str, key: str, image: str) -> str:
    words = _words(f"{name}/{key}")
    if re.search(r"point|kpts|landmark|polygon", words):
        return f"KeypointFeature({key!r}, follows={image!r}, points=...)"
    if spec._type.role in ("image", "mask") or _MASK.search(words):
        return f"MaskFeature(follows={image!r})"
    stored = "[ymin_key, xmin_key, ymax_key, xmax_key]" if _ONE_COORDINATE.search(words) else repr(key)
    return f"BoxFeature({stored}, follows={image!r})"
