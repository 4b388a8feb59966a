"""Builds TensorFlow's message classes in private descriptor pools, so that they never clash with its own."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


def build_examples(*, with_maps: bool) -> dict[str, Any]:
    """Without maps, each is the list of entries that it is on the wire.

    That keeps keys in the order written, and keeps entries that a map would silently set aside for
    holding an unknown field.
    """
    file = _new_file()
    types = file.message_type

    def add_map(name: str, field_name: str, value: str) -> None:
        message = _add(types, name, **{field_name: f"{name}.{value}Entry[]"})
        entry = _add(message.nested_type, f"{value}Entry", key="string", value=value)
        entry.options.map_entry = with_maps
        if not with_maps:  # TensorFlow needs even an empty key on the wire, as a oneof's member is.
            entry.oneof_decl.add(name="present")
            entry.field[0].oneof_index = 0

    _add(types, "BytesList", value="bytes[]")
    _add(types, "FloatList", value="float[]")
    _add(types, "Int64List", value="int64[]")
    feature = _add(types, "Feature", bytes_list="BytesList", float_list="FloatList", int64_list="Int64List")
    feature.oneof_decl.add(name="kind")
    for field in feature.field:
        field.oneof_index = 0
    add_map("Features", "feature", "Feature")
    _add(types, "FeatureList", feature="Feature[]")
    add_map("FeatureLists", "feature_list", "FeatureList")
    _add(types, "Example", features="Features")
    _add(types, "SequenceExample", context="Features", feature_lists="FeatureLists")
    return _classes(file)


def build_tensor_proto() -> Any:
    """TensorProto's field numbers and types, under names of our own."""
    file = _new_file()
    _add(file.message_type, "Dimension", size="int64")
    _add(file.message_type, "Shape", unused="bytes", dimensions="Dimension[]", unknown_rank="bool")
    _add(
        file.message_type,
        "Tensor",
        **{"dtype": "int32", "shape": "Shape", "version": "int32", "content": "bytes"},
        **{"floats": "float[]", "doubles": "double[]", "ints": "int32[]", "strings": "bytes[]"},
        **{"float_pairs": "float[]", "longs": "int64[]", "bools": "bool[]", "double_pairs": "double[]"},
        **{"halves": "int32[]", "resources": "bytes[]", "variants": "bytes[]", "uints": "uint32[]"},
        **{"ulongs": "uint64[]", "float8s": "bytes"},
    )
    return _classes(file)["Tensor"]


def build_array_record() -> dict[str, Any]:
    """The messages at the end of an ArrayRecord file.

    The fields of an entry are lists here, so that many entries end to end parse as one message of columns.
    """
    file = _new_file()
    _add(file.message_type, "Postscript", footer_offset="uint64", magic="uint64")
    _add(file.message_type, "Summary", version="uint32", chunks="uint64", records="uint64", options="bytes")
    _add(file.message_type, "Metadata", summary="Summary")
    _add(file.message_type, "Entries", offsets="int64[]", sizes="int64[]", counts="int64[]")
    return _classes(file)


def _new_file() -> descriptor_pb2.FileDescriptorProto:
    return descriptor_pb2.FileDescriptorProto(name="private.proto", package="tensorflow", syntax="proto3")


def _add(parent: Any, name: str, /, **fields: str) -> Any:
    """Fields are numbered from 1. A type in lower case is a scalar, and `[]` marks a repeated one."""
    message = parent.add(name=name)
    for number, (field_name, declared) in enumerate(fields.items(), 1):
        kind = declared.removesuffix("[]")
        label = _Field.LABEL_OPTIONAL if kind == declared else _Field.LABEL_REPEATED
        field = message.field.add(name=field_name, number=number, label=label)
        if kind.islower():
            field.type = getattr(_Field, f"TYPE_{kind.upper()}")
        else:
            field.type, field.type_name = _Field.TYPE_MESSAGE, f".tensorflow.{kind}"
    return message


def _classes(file: descriptor_pb2.FileDescriptorProto) -> dict[str, Any]:
    types = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString()).message_types_by_name
    return {name: message_factory.GetMessageClass(descriptor) for name, descriptor in types.items()}
