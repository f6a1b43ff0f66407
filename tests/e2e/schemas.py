"""Varied JSON Schemas, some written by pydantic."""

import datetime
import enum
import uuid
from typing import Annotated, Literal

from pydantic import BaseModel, Field


class Colour(enum.Enum):
    RED = "red"
    TEAL = "teal"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    colour: Colour = Colour.RED


class Owner(BaseModel):
    name: str = Field(min_length=1, max_length=12, description="What {{ they }} are called")
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]


class Tree(BaseModel):
    value: float
    left: "Tree | None" = None


class Booking(BaseModel):
    id: uuid.UUID
    day: datetime.date
    seats: tuple[int, bool]
    extras: dict[str, Colour]


def record(required=True, **properties):
    return {"type": "object", "properties": properties, "required": list(properties) if required else []}


STRING, INTEGER, BOOLEAN = ({"type": name} for name in ["string", "integer", "boolean"])
SCHEMAS = [
    *(model.model_json_schema() for model in [Cat, Dog, Owner, Tree, Booking]),
    *({"type": name} for name in ["string", "integer", "number", "boolean", "null", "object", "array"]),
    *(STRING | {"format": name} for name in ["date-time", "ipv4", "duration", "password"]),
    {},
    {"type": ["string", "null"], "maxLength": 4},
    STRING | {"minLength": 3, "maxLength": 6},
    STRING | {"pattern": "^[A-Z]{2}\\-\\d{3}$"},
    STRING | {"pattern": "^.{1,4}é$"},
    STRING | {"pattern": "^[^,é]{2}$"},
    {"enum": ['a "quoted" \\ word', "naïve 😀", "line\nbreak", 1.5, None, {"a": [1]}]},
    STRING | {"enum": ["a", 1]},
    {"const": {"title": "kept"}},
    INTEGER | {"minimum": -17, "exclusiveMaximum": 4.5},
    INTEGER | {"multipleOf": 7, "minimum": 10, "maximum": 99},
    {"type": "number", "exclusiveMinimum": 0, "maximum": 1},
    {"type": "number", "minimum": -2.75, "maximum": -2.5},
    {"type": "number", "multipleOf": 5},
    {"type": "array", "items": INTEGER, "minItems": 2, "maxItems": 4, "uniqueItems": False},
    {"type": "array", "items": {"type": "array", "items": BOOLEAN, "minItems": 1}, "minItems": 1},
    {"prefixItems": [STRING, INTEGER], "items": False},
    {"type": "array", "prefixItems": [BOOLEAN], "minItems": 2},
    {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "items": [INTEGER],
        "additionalItems": BOOLEAN,
        "minItems": 2,
    },
    record(name=STRING, age=INTEGER) | {"additionalProperties": False},
    record(False, a=BOOLEAN, b=INTEGER, c=STRING) | {"minProperties": 2},
    record(False, a=BOOLEAN, b=INTEGER, c=False) | {"maxProperties": 1},
    record(**{'a "key"': BOOLEAN, "ключ": INTEGER, "$ref": BOOLEAN, "not": {"type": "null"}, "": BOOLEAN}),
    record(a=BOOLEAN) | {"additionalProperties": INTEGER},
    {"required": ["undeclared"], "additionalProperties": BOOLEAN},
    {"type": "object", "patternProperties": {"^x[0-9]$": INTEGER}, "additionalProperties": False, "minProperties": 1},
    {"type": "object", "propertyNames": {"enum": ["north", "south"]}, "additionalProperties": BOOLEAN},
    {"anyOf": [STRING, record(a=INTEGER), {"type": "null"}]},
    record(False, a=BOOLEAN, b=INTEGER) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
    {"oneOf": [STRING, INTEGER, {"type": "array", "items": BOOLEAN}]},
    {"oneOf": [record(a=INTEGER), record(b=INTEGER), {"enum": ["a", 2]}, {"const": "b"}]},
    {"allOf": [record(a=INTEGER | {"minimum": 3}), record(a={"maximum": 5}, b=BOOLEAN)]},
    {"$ref": "#/definitions/small", "minimum": 5, "definitions": {"small": INTEGER | {"minimum": 0, "maximum": 9}}},
    record(a={"$ref": "#/parts/a~1b%20c"}) | {"parts": {"a/b c": BOOLEAN}},
    record(False, next={"$ref": "#"}, last=BOOLEAN),
]
