"""Converting between stored JSON and objects, by an explicit list of fields."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import CoreSchema, SchemaSerializer, SchemaValidator, ValidationError
from pydantic_core import core_schema as cs

from roadscope.errors import RoadscopeError

ANY = cs.any_schema()
BOOL = cs.bool_schema()
INT = cs.int_schema()
FLOAT = cs.float_schema()
STRING = cs.str_schema()
OPTIONAL_INT = cs.nullable_schema(INT)
OPTIONAL_FLOAT = cs.nullable_schema(FLOAT)
OPTIONAL_STRING = cs.nullable_schema(STRING)
FLOAT_PAIR = cs.tuple_schema([FLOAT, FLOAT])
BOX = cs.tuple_schema([FLOAT] * 4)

_MAX_REPORTED_ERRORS = 3
_ERROR_DESCRIPTIONS = {
    "missing": "missing key",
    "extra_forbidden": "unknown key",
    "unexpected_keyword_argument": "unknown key",
}


class SchemaError(ValueError):
    """Stored data does not match its schema. The message names the table and the key."""


class Field(NamedTuple):
    """A stored key. When its attribute is renamed, set `renamed_to` and leave `key` unchanged."""

    key: str
    schema: CoreSchema
    renamed_to: str | None = None
    required: bool = True  # False for a key of a dictionary that a file may omit

    @property
    def attribute(self) -> str:
        return self.renamed_to or self.key


VERSION_FIELD = Field("format_version", INT)


def define_keys(*keys: str, required: bool = True) -> list[Field]:
    """Return fields that accept any value, for keys whose values a pydantic model validates."""
    return [Field(key, ANY, required=required) for key in keys]


def check_attributes(record_type: type, attributes: Sequence[str]) -> None:
    """Raise TypeError unless `attributes` are exactly the fields of the dataclass `record_type`."""
    actual = {field.name for field in dataclasses.fields(record_type)}
    if mismatched := actual.symmetric_difference(attributes):
        raise TypeError(
            f"{record_type.__name__} and its stored schema differ in {sorted(mismatched)}. Set "
            "Field.renamed_to for a renamed attribute. A new key needs a new format version."
        )


def define_dataclass(record_type: type, fields: Sequence[Field]) -> CoreSchema:
    """Return the schema of a dataclass that is stored as an object with exactly these `fields`."""
    attributes = [field.attribute for field in fields]
    check_attributes(record_type, attributes)
    members = [
        cs.dataclass_field(f.attribute, f.schema, validation_alias=f.key, serialization_alias=f.key)
        for f in fields
    ]
    arguments = cs.dataclass_args_schema(record_type.__name__, members, extra_behavior="forbid")
    return cs.dataclass_schema(
        record_type, arguments, attributes, slots="__slots__" in vars(record_type)
    )


def define_dict(fields: Sequence[Field], required: bool = True) -> CoreSchema:
    """Return the schema of a dictionary, keyed by attribute, that is stored with these `fields`."""
    members = {
        f.attribute: cs.typed_dict_field(
            f.schema,
            required=required and f.required,
            validation_alias=f.key,
            serialization_alias=f.key,
        )
        for f in fields
    }

    required_attributes = {f.attribute for f in fields if required and f.required}

    def check_keys(value: dict[str, Any]) -> dict[str, Any]:
        if mismatched := (value.keys() - members.keys()) | (required_attributes - value.keys()):
            raise TypeError(f"A dictionary and its stored schema differ in {sorted(mismatched)}.")
        return value

    # pydantic's serializer does not itself reject a dictionary with other keys.
    schema = cs.typed_dict_schema(members, extra_behavior="forbid")
    serialization = cs.plain_serializer_function_ser_schema(check_keys, return_schema=schema)
    return cs.typed_dict_schema(members, extra_behavior="forbid", serialization=serialization)


def define_model(
    model_type: type[BaseModel], fields: Sequence[Field], exclude_none: bool = False
) -> CoreSchema:
    """Return the schema of a pydantic model that is stored as an object with these `fields`.

    Describe a nested model with `define_dict`. An absent optional key takes the model's default.
    """
    stored = define_dict(fields)
    serialization = cs.plain_serializer_function_ser_schema(
        lambda model: model.model_dump(mode="json", exclude_none=exclude_none), return_schema=stored
    )
    return cs.no_info_after_validator_function(
        model_type.model_validate, stored, serialization=serialization
    )


def define_named_tuple(record_type: Any, items: Mapping[str, CoreSchema]) -> CoreSchema:
    """Return the schema of a named tuple that is stored as an array of `items`, by attribute."""
    if tuple(items) != record_type._fields:
        raise TypeError(
            f"{record_type.__name__} has the fields {record_type._fields}, and is stored as "
            f"{tuple(items)}. A new order needs a new format version."
        )
    array = cs.tuple_schema(list(items.values()))
    return cs.no_info_after_validator_function(record_type._make, array)


class Codec[Value]:
    """Encodes and decodes values by `schema`. `name` identifies the stored data in errors."""

    def __init__(self, name: str, schema: CoreSchema) -> None:
        self._name = name
        self._validator, self._serializer = SchemaValidator(schema), SchemaSerializer(schema)

    def encode(self, value: Value) -> Any:
        """Return `value` as lists and dictionaries with the stored keys."""
        return self._serializer.to_python(value, by_alias=True)

    def decode(self, data: Any) -> Value:
        """Return the value of parsed JSON `data`, or raise `SchemaError`."""
        return self._validate(self._validator.validate_python, data)

    def encode_json(self, value: Value) -> str:
        """Return JSON in ASCII, which can also hold file names that are not valid UTF-8."""
        return json.dumps(self.encode(value))

    def decode_json(self, text: str | bytes) -> Value:
        return self.decode(_parse_json(text, self._name))

    def encode_bytes(self, value: Value) -> bytes:
        """Return compact JSON. This is faster than `encode_json`, but needs valid UTF-8 text."""
        return self._serializer.to_json(value, by_alias=True)

    def decode_bytes(self, content: bytes) -> Value:
        """Return the value that `encode_bytes` wrote, or raise `SchemaError`."""
        return self._validate(self._validator.validate_json, content)

    def _validate(self, validate: Callable[[Any], Value], data: Any) -> Value:
        try:
            return validate(data)
        except ValidationError as error:
            raise SchemaError(self._format_error(error)) from None

    def _format_error(self, error: ValidationError) -> str:
        descriptions = [
            f"{_ERROR_DESCRIPTIONS.get(item['type'], item['msg'] + ' at')} "
            f"{'.'.join(map(str, item['loc']))!r}"
            for item in error.errors(include_input=False)[:_MAX_REPORTED_ERRORS]
        ]
        if remaining_count := error.error_count() - len(descriptions):
            descriptions.append(f"and {remaining_count:,} more")
        return f"{self._name}: {', '.join(descriptions)}"


def _parse_json(text: str | bytes, name: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise SchemaError(f"{name} is not valid JSON: {error}") from None


@contextmanager
def report_schema_errors(path: object) -> Iterator[None]:
    """Convert a `SchemaError` into a `RoadscopeError` that names the file at `path`."""
    try:
        yield
    except SchemaError as error:
        raise RoadscopeError(f"{path} is damaged: {error}.") from None


class VersionedCodec[Value](Codec[Value]):
    """Encodes the format `version`, and decodes each format from 1 to `version`.

    `define_schema` returns the schema of a given version, which must include `VERSION_FIELD`.
    """

    def __init__(self, name: str, version: int, define_schema: Callable[[int], CoreSchema]) -> None:
        super().__init__(name, define_schema(version))
        self._version, self._define_schema = version, define_schema

    def decode_file(
        self, text: str | bytes, path: object, defaults: Mapping[str, Any] | None = None
    ) -> Value:
        """Return the value of the JSON `text` from `path`, or raise `RoadscopeError`.

        `defaults` supplies the top-level keys that are absent, by stored key.
        """
        with report_schema_errors(path):
            data = _parse_json(text, self._name)
            if not isinstance(data, dict):
                raise SchemaError(f"{self._name} is not a JSON object")
            data = data | {key: value for key, value in (defaults or {}).items() if key not in data}
            version = data.get(VERSION_FIELD.key)
            if not isinstance(version, int) or version < 1:
                raise SchemaError(f"format_version must be a positive integer, got {version!r}")
            if version > self._version:
                raise RoadscopeError(
                    f"{path} has {self._name} format {version}, and this roadscope reads up to "
                    f"{self._version}. Upgrade roadscope."
                )
            codec = Codec[Value](f"{self._name} format {version}", self._define_schema(version))
            return codec.decode(data)
