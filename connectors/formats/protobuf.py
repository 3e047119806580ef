"""Decodes Protobuf messages by their descriptors."""

import importlib
import re
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from streamkpi.errors import ConfigError, MissingExtra, shown, suggestion

try:
    from google.protobuf import descriptor_pool, json_format, message_factory
    from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
    from google.protobuf.message import DecodeError
except ImportError:
    raise MissingExtra("reading Protobuf", "protobuf") from None

_WELL_KNOWN = re.compile(r"google/protobuf/(\w+)\.proto")

FramedReader = Callable[[list[int] | None, bytes], Any]  # of a frame's indexes, and the message


class ProtobufSchema:
    """Some .proto files, of which the last has the messages. Raises ValueError if invalid."""

    def __init__(self, files: Sequence[Any], wanted: Container[str] | None) -> None:
        """`wanted` are the top-level fields to read, or None for all."""
        self._pool, self._wanted = descriptor_pool.DescriptorPool(), wanted
        self._files, self._main = {file.name: file for file in files}, files[-1]
        self._added: set[str] = set()
        self._readers: dict[str, Callable[[bytes], Any]] = {}
        try:
            for file in files:
                self._add(file)
        except TypeError as error:
            raise ValueError(f"it is not a valid Protobuf schema: {error}") from None

    @classmethod
    def parse(cls, files: Iterable[tuple[str, bytes]], wanted: Container[str] | None) -> Any:
        """From each file's name, as others import it, and its serialized descriptor."""
        parsed = []
        for name, data in files:
            try:
                parsed.append(FileDescriptorProto.FromString(data))
            except DecodeError:
                raise ValueError("it is not a Protobuf descriptor") from None
            parsed[-1].name = name
        return cls(parsed, wanted)

    def at_indexes(self, indexes: Sequence[int]) -> Callable[[bytes], Any]:
        """The reader of the message at this path of positions in the last file."""
        name, listed = self._main.package, self._main.message_type
        for index in indexes:
            if not 0 <= index < len(listed):
                raise ValueError(f"its schema has no message at the indexes {shown(list(indexes))}")
            name, listed = f"{name}.{listed[index].name}", listed[index].nested_type
        return self.reader(name.lstrip("."))

    def indexes_of(self, name: str) -> list[int]:
        """The path of positions by which a frame names this message in its own file."""
        file = self._files[self._pool.FindMessageTypeByName(name).file.name]
        indexes, listed = [], file.message_type
        for part in name.removeprefix(f"{file.package}.").split("."):
            indexes.append([each.name for each in listed].index(part))
            listed = listed[indexes[-1]].nested_type
        return indexes

    def reader(self, name: str) -> Callable[[bytes], Any]:
        if name not in self._readers:
            kind = message_factory.GetMessageClass(self._pool.FindMessageTypeByName(name))
            fields = [
                x for x in kind.DESCRIPTOR.fields if not self._wanted or x.name in self._wanted
            ]

            def read(payload: bytes) -> Any:
                try:
                    message = kind.FromString(payload)
                except DecodeError:
                    raise ValueError(f"not Protobuf of the type {name}") from None
                if payload and not message.ListFields():  # it would read as all zeros
                    raise ValueError(f"not Protobuf of the type {name}: it has none of its fields")
                return _record(message, fields)

            self._readers[name] = read
        return self._readers[name]

    def _add(self, file: Any) -> None:
        """A registry lists no file that comes with Protobuf or with its own serializers."""
        if file.name in self._added:
            return
        self._added.add(file.name)
        imported = [self._files.get(name) or _well_known(name) for name in file.dependency]
        for each in filter(None, imported):
            self._add(each)
        if None in imported:
            file.dependency[:] = [each.name for each in imported if each]
            del file.public_dependency[:]
            _as_bytes(file.message_type, (".confluent.", ".google.type."))
        self._pool.Add(file)


def reader_in_file(
    path: str, message: str | None, wanted: Container[str] | None, side: str
) -> FramedReader:
    """For a descriptor set, as `protoc --include_imports --descriptor_set_out` writes it."""
    try:
        files = FileDescriptorSet.FromString(Path(path).read_bytes()).file
        schema = ProtobufSchema(files, wanted)
    except OSError as error:
        raise ConfigError(f"{side}.descriptor: cannot read {path}: {error.strerror}") from None
    except (DecodeError, IndexError, ValueError):
        raise ConfigError(
            f"{side}.descriptor: {path} is no whole descriptor set. Make one with "
            "protoc --include_imports --descriptor_set_out=FILE"
        ) from None
    names = [f"{files[-1].package}.{each.name}".lstrip(".") for each in files[-1].message_type]
    fitting = [name for name in names if not message or name.endswith(f".{message}")]
    name = fitting[0] if len(fitting) == 1 else message or ""
    try:
        read, own = schema.reader(name), schema.indexes_of(name)
    except KeyError:
        advice = suggestion(message, names)
        raise ConfigError(f"{side}.message: name the type of the messages: {advice}") from None

    def read_own(indexes: list[int] | None, payload: bytes) -> Any:
        if indexes not in (None, own):
            raise ValueError(f"not a {name}: its frame names the type at {indexes}, and not {own}")
        return read(payload)

    return read_own


def _well_known(name: str) -> Any:
    with suppress(ImportError):
        if match := _WELL_KNOWN.fullmatch(name):
            module = importlib.import_module(f"google.protobuf.{match[1]}_pb2")
            return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    return None


def _as_bytes(messages: Any, packages: tuple[str, ...]) -> None:
    """Leaves the fields of these packages' types undecoded."""
    for message in messages:
        _as_bytes(message.nested_type, packages)
        for field in message.field:
            if field.type_name.startswith(packages):
                field.ClearField("type_name")
                field.type = field.TYPE_INT32 if field.type == field.TYPE_ENUM else field.TYPE_BYTES


def _record(message: Any, fields: Iterable[Any]) -> dict[str, Any]:
    """A field without presence is never missing: the wire leaves out its zero."""
    record: dict[str, Any] = {}
    for field in fields:
        value = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            of_values = field.message_type.fields_by_name["value"]
            record[field.name] = {key: _plain(of_values, value[key]) for key in value}
        elif field.is_repeated:
            record[field.name] = [_plain(field, each) for each in value]
        elif not field.has_presence or message.HasField(field.name):
            record[field.name] = _plain(field, value)
    return record


def _plain(field: Any, value: Any) -> Any:
    if enum := field.enum_type:
        return enum.values_by_number[value].name if value in enum.values_by_number else value
    if not (kind := field.message_type):
        return value
    if kind.file.name == "google/protobuf/wrappers.proto":
        return value.value
    if kind.file.name in ("google/protobuf/timestamp.proto", "google/protobuf/struct.proto"):
        with suppress(ValueError, json_format.Error):
            return json_format.MessageToDict(value)
    return _record(value, kind.fields)
