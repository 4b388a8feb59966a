"""Fields that depend on each other: an image and the labels that follow it or ought to, and boxes' rows."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from .._base.faults import RowFault
from .._media.images import CenterCrop, Letterbox
from .columns import Column, Columns, Groups, nested, taken
from .coordinate_specs import BoxFeature, Coordinates
from .dtypes import TEXT
from .field_type import FieldType, Role, Schema
from .image_spec import ImageFeature
from .mask_spec import MaskFeature
from .scenes import GEOMETRY_TYPES, Decoding, Levels, Scene, Unmatched
from .slots import Context, Parsed, about, in_part, require_equal_rows
from .spec import Features, Follower, Spec, leaves

_LABEL_NAME = re.compile(r"(?<![a-z])(masks?|segs?|segmentations?|labels?|annotations?|trimaps?)(?![a-z])")

# These match a name whose words are in lower case and joined by underscores: "objects_bbox_x_min".
_SHAPE = r"(b?box(es)?|bndbox|bounding_?box(es)?|key_?points?|kpts|landmarks?|polygons?)"
_FORM = r"(coords?|coordinates|xyxy|yxyx|xywh|cxcywh|xy|yx|2d|px|pixels?|norm|normali[sz]ed|gt|\d+)"
_AXIS = r"([xy]s?|c[xy]|[xy]_?[0-2]|[wh]|width|height|left|top|right|bottom)"
_WHOLE_SHAPES = re.compile(rf"(^|_){_SHAPE}\d*(_{_FORM})*$")
_ONE_COORDINATE = re.compile(rf"(^|_)({_SHAPE}_(\w+_)?{_AXIS}|[xy]_?(min|max)s?)$")
_MASK = re.compile(r"(^|_)(masks?|segs?|segmentations?|panoptic|trimap|depth)(_|$)")
_PICTURE_OF_LABELS = re.compile(r"(^|_)(labels?|annotations?|instances?|semantic)(_|$)")
_CLASSES = re.compile(r"(^|_)(labels?|class(es)?|categor(y|ies))(_(ids?|names?|text))?$")
_SOMETHING_ELSE = re.compile(
    r"(^|_)(num|n|count|has|is|3d|attention|attn|loss|pad|padding|tokens?|text|action|format|file_?name|path)(_|$)"
)


class Links:
    """What a spec says of how its fields relate. A spec that names a wrong field raises `ValueError`.

    The `unseen` fields are images that are read only to place others, and give no column.
    """

    def __init__(self, features: Features, unseen: tuple[str, ...] = ()) -> None:
        self._paths = {"/".join(path): path for path, _ in leaves(features)}
        self._specs = specs = {"/".join(path): spec for path, spec in leaves(features)}
        self.unseen = unseen
        self._items = items = {name: spec._item for name, spec in specs.items()}
        self.followed = {
            name: self._checked_image(name, item)
            for name, item in items.items()
            if isinstance(item, Follower) and item.follows is not None
        }
        """For each follower, its image field."""
        self.rows = self._rows_of_boxes()
        """For each field that loses rows with a box field, that field."""
        alike: dict[tuple, list[str]] = {}
        for name, item in items.items():
            if isinstance(item, ImageFeature) and not item.pil and name not in unseen:
                slots = tuple(specs[name]._slots(specs[name]._stored_key(name)))
                decoded_as = (
                    type(getattr(specs[name], "item", None)),
                    type(specs[name]),
                    slots,
                    item.mode,
                    item.fast,
                    item.missing,
                    item.exif,
                )
                alike.setdefault(decoded_as, []).append(name)
        self._alike = [names for names in alike.values() if len(names) > 1]
        self._added = {
            name: (*self._paths[name][:-1], item.geometry)
            for name, item in items.items()
            if isinstance(item, ImageFeature) and item.geometry is not None and name not in unseen
        }
        """For each image with `geometry=`, the path of the field to add beside it."""
        paths = [*self._paths.values()]
        for added in self._added.values():
            if any(path[: len(added)] == added for path in paths):
                raise ValueError(f"geometry={added[-1]!r} names a field that is there already")
            paths.append(added)
        self._images = {*self.followed.values(), *self._added, *(n for names in self._alike for n in names)}

    def __bool__(self) -> bool:
        return bool(self._images)

    @property
    def schema(self) -> Schema:
        """Of the columns that `decode` gives."""
        types = {name: spec._type for name, spec in self._specs.items()}
        for name, field in types.items():
            if field.role == "mask" and name in self.followed:
                types[name] = self._mask_type(name, self.followed[name])
            elif field.is_image and (field.shape or ())[-3] == 1 and _LABEL_NAME.search(name.lower()):
                types[name] = _with_role(field, "image or mask")
        found: dict = {path: types[name] for name, path in self._paths.items() if name not in self.unseen}
        for name, path in self._added.items():
            views, depth = getattr(self._items[name], "views", None), self._depth(name)
            found[path] = {
                part: _around(types[name], depth, own.stacked(views) if views else own, zeros=True)
                for part, own in GEOMETRY_TYPES.items()
            }
        return nested(found)

    def _depth(self, name: str) -> int:
        """How many sequences a field's items lie in."""
        return self._specs[name]._type.rank - self._items[name]._type.rank

    def _mask_type(self, name: str, image_name: str) -> FieldType:
        image, outer, depth = self._items[image_name], self._specs[name]._type, self._depth(name)
        shape = image._type.shape or getattr(image, "size", None) or (-1, -1)
        if -1 not in shape[-2:]:
            return _around(outer, depth, FieldType(outer.dtype, (*shape[:-3], *shape[-2:]), "mask"))
        # Under `_stacked_by_image`, the innermost sequence is the first axis of one array.
        stacks = int(depth > self._depth(image_name))
        return _around(outer, depth - stacks, FieldType(outer.dtype, (-1,) * (2 + stacks), "mask"))

    def _checked_image(self, name: str, follower: Any) -> str:
        image: Any = self._items.get(follower.follows)
        if image is None or image._type.role != "image":
            images = [other for other, item in self._items.items() if item._type.role == "image"]
            raise ValueError(f"{name!r} follows {follower.follows!r}, but the image fields are {images}")
        if moving := [each for each in getattr(image, "augment", ()) if each._moves_pixels]:
            raise ValueError(
                f"{name!r} cannot follow {follower.follows!r}, since {type(moving[0]).__name__} shears, "
                "shifts and rotates it; leave that out of augment=, where ColorJitter and the others may stay"
            )
        if isinstance(follower, Coordinates) and getattr(image, "views", None):
            raise ValueError(
                f"{name!r} cannot follow several views, which keep different objects; "
                "give each view a field of its own, with the same key= and another draw="
            )
        return follower.follows

    def _rows_of_boxes(self) -> dict[str, str]:
        boxes = {name: item for name, item in self._items.items() if isinstance(item, BoxFeature)}
        owners: dict[str, str] = {}
        for box, item in boxes.items():
            for given in item.rows:
                members = [name for name in self._specs if name.startswith(f"{given}/")]
                if not (named := [given] if given in self._specs else members):
                    raise ValueError(
                        f"the rows of {box!r} name {given!r}, but the fields are {[*self._specs]}"
                    )
                for name in named:
                    if name != box and owners.setdefault(name, box) != box:
                        raise ValueError(f"{name!r} is among the rows of both {owners[name]!r} and {box!r}")
        for name, box in owners.items():
            if box in owners:
                raise ValueError(f"{box!r} is among the rows of {owners[box]!r}, so list {name!r} there")
            if not _has_rows(self._specs[name]):
                found = self._specs[name]._type
                raise ValueError(f"the rows of {box!r} need a length that varies, but {name!r} is {found}")
        return {name: name for name in boxes} | owners

    def decode(self, parsed: Mapping[tuple[str, ...], Parsed], context: Context) -> Columns:
        """From the results for each field's slots, by its path."""
        scenes = {name: Scene(name, needs_pixels=name not in self.unseen) for name in self._images}
        for names in self._alike:
            decoding = Decoding([self._items[name] for name in names])
            for name in names:
                scenes[name].decoding = decoding
        columns: dict[str, Any] = dict.fromkeys(self._specs)
        for name in sorted(self._specs, key=self.followed.__contains__):
            scene = scenes.get(self.followed.get(name, name))
            try:
                columns[name] = self._specs[name]._decode(
                    parsed[self._paths[name]], replace(context, scene=scene)
                )
            except RowFault as fault:
                raise about(name, fault) from None
            except Unmatched as unmatched:
                raise about(name, unmatched.fault) from None
        kept = {box: _with_area(columns[box]) for box in set(self.rows.values())}
        for name, box in self.rows.items():
            try:
                columns[name] = _only_kept(columns[name], *kept[box], box)
            except RowFault as fault:
                raise about(name, fault) from None
        for name, image in self.followed.items():
            if isinstance(self._items[name], MaskFeature) and scenes[image].geometry.size is None:
                shapes, dtype = scenes[image].geometry.shapes, str(self._items[name]._type.dtype)
                columns[name] = _stacked_by_image(columns[name], shapes, dtype, len(scenes[image].levels))
        found = {path: columns[name] for name, path in self._paths.items() if name not in self.unseen}
        for name, path in self._added.items():
            found[path] = {
                part: _within(columns[name], each) for part, each in scenes[name].described().items()
            }
        return nested(found)


def _has_rows(spec: Spec) -> bool:
    is_picture = spec is spec._item and spec._type.role in ("image", "mask")
    return spec._type.varies and not is_picture


def _with_role(field: FieldType, role: Role) -> FieldType:
    return replace(field, role=role, item=field.item and _with_role(field.item, role))


def _around(outer: FieldType, depth: int, item: FieldType, zeros: bool = False) -> FieldType:
    """`item` in the first `depth` sequences of `outer`. With `zeros`, those are padded with 0 and no mask."""
    if not depth:
        return item
    pad = replace(outer.pad, value=0, mask=None) if zeros and outer.pad else outer.pad
    return _around(outer.element, depth - 1, item, zeros).sequence(pad, outer.shape[0] if outer.shape else -1)


def _with_area(column: Any) -> tuple[Levels, np.ndarray]:
    """How a box field's boxes are grouped, and which of them have an area."""
    levels: Levels = ()
    while isinstance(column, Groups):
        levels, column = (*levels, column.offsets), column.values
    return levels, (column[:, 2:] > column[:, :2]).all(axis=1)


def _only_kept(column: Column, levels: Levels, kept: np.ndarray, box: str) -> Column:
    offsets, *inner = levels
    what = f"{'steps' if inner else 'boxes'} of {box!r}"
    if not isinstance(column, Groups):
        if inner or not isinstance(column, list) or not all(np.ndim(row) for row in column):
            raise ValueError(f"the rows of {box!r} must lie in the same sequences as its boxes")
        require_equal_rows(offsets, np.cumsum([0, *map(len, column)]), what)
        return [row[kept[start:stop]] for row, (start, stop) in zip(column, pairwise(offsets))]
    require_equal_rows(offsets, column.offsets, what)
    if inner:
        try:
            return replace(column, values=_only_kept(column.values, tuple(inner), kept, box))
        except RowFault as fault:
            raise in_part(fault, offsets, "step") from None
    if kept.all():
        return column
    places = np.flatnonzero(kept)
    return replace(column, values=taken(column.values, places), offsets=places.searchsorted(offsets))


def _stacked_by_image(column: Column, shapes: np.ndarray, dtype: str, depth: int) -> Column:
    """Where images keep their own sizes, the masks of one image's objects still make one `[n, H, W]`.

    The images lie in `depth` sequences, and have these `shapes`.
    """
    if not isinstance(column, Groups):
        return column
    if depth or isinstance(column.values, Groups):
        shapes = shapes if depth else shapes.repeat(np.diff(column.offsets), axis=0)
        return replace(column, values=_stacked_by_image(column.values, shapes, dtype, max(0, depth - 1)))
    masks = column.values
    return [
        np.array(masks[start:stop], masks[0].dtype if masks else dtype).reshape(stop - start, *shape)
        for (start, stop), shape in zip(pairwise(column.offsets.tolist()), shapes.tolist())
    ]


def _within(like: Column, values: np.ndarray) -> Column:
    """`values`, grouped as the images of `like` are."""
    if not isinstance(like, Groups):
        return values
    return Groups(_within(like.values, values), like.offsets)


def refuse_unmoved_labels(features: Features, box_keys: Collection[str] = ()) -> None:
    """Raises `ValueError` for labels that lack their image's crop or flip, unless it lists them as `unmoved`.

    A `MaskFeature` is known by its spec, a box by `box_keys`, and any other label by its name and its shape.
    """
    specs = {"/".join(path): spec for path, spec in leaves(features)}
    keys = {name: [slot.key for slot in spec._slots(spec._stored_key(name))] for name, spec in specs.items()}
    followed = {key for name in specs if _follows(specs[name]._item) for key in keys[name]}
    images = {name: spec._item for name, spec in specs.items() if spec._type.role == "image"}
    labels = [name for name in specs if _is_label(specs[name], name, keys[name][0], box_keys)]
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
        and not _is_among(name, exempt)
    ]
    if moving and left_behind:
        image, first = moving[0], left_behind[0]
        raise ValueError(
            f"{image!r} is cropped, flipped or warped, but {left_behind}, which look like boxes, points "
            "or masks in it, would not move with it. Read them with a spec that follows it, such as "
            f"{_following_spec(specs[first], first, keys[first][0], image)}, or leave them out. If they are "
            f"no labels of it, or are meant to stay, give {image!r} unmoved={[*exempt, *left_behind]}"
        )
    _refuse_unlinked_classes(
        {name: spec for name, spec in specs.items() if not _is_among(name, exempt)}, images
    )


def _refuse_unlinked_classes(specs: dict[str, Spec], images: dict[str, Spec]) -> None:
    """A crop drops the boxes that it cuts away, and a list of their classes would then be out of step."""
    boxes = {name: spec._item for name, spec in specs.items() if isinstance(spec._item, BoxFeature)}
    if any(box.rows for box in boxes.values()):
        return  # Whoever names some rows has chosen them.
    classes = [
        name for name, spec in specs.items() if spec._type.shape == (-1,) and _CLASSES.search(_words(name))
    ]
    for name, box in boxes.items():
        if classes and not isinstance(getattr(images.get(box.follows), "crop", None), Letterbox | None):
            raise ValueError(
                f"{name!r} loses the boxes that the crop cuts away, but {classes}, which look like their "
                f"classes, would keep every row. Give it rows={classes}. If they are not one for each box, "
                f"give {box.follows!r} unmoved={classes}"
            )


def _is_among(name: str, fields_or_groups: list[str]) -> bool:
    return any(f"{name}/".startswith(f"{given}/") for given in fields_or_groups)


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


def _is_label(spec: Spec, field: str, key: str, box_keys: Collection[str]) -> bool:
    item = spec._item
    if isinstance(item, Follower):
        return not _follows(item)
    if key.removesuffix("/ragged_flat_values") in box_keys:
        return True
    found: object
    dtype, is_scalar = spec._type.dtype, spec._type.shape == ()
    for name in (field, key):
        words = _words(name)
        if dtype == "str" or _SOMETHING_ELSE.search(_words(name.rpartition("/")[2])):
            continue
        if spec._type.role == "image":
            found = _MASK.search(words) or _PICTURE_OF_LABELS.search(words)
        elif dtype in TEXT:  # Encoded masks, to be decoded in a `map`.
            found = _MASK.search(words) and re.search(r"(^|_)(masks?|segmentations?|encoded|png|raw)$", words)
        else:
            is_plane = _MASK.search(words) if _is_plane(item) else None
            found = (
                is_plane
                or _ONE_COORDINATE.search(words)
                or (None if is_scalar else _WHOLE_SHAPES.search(words))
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
