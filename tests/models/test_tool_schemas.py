"""Tool schemas as a server receives them."""

import copy
import itertools
import json
from typing import Literal

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from loopwright.models import ToolSpec
from tests.support.asking import ask

pytestmark = pytest.mark.anyio


class Cat(BaseModel):
    kind: Literal["cat"]
    at: tuple[int, str] | None = None


class Dog(BaseModel):
    model_config = ConfigDict(extra="forbid")
    kind: Literal["dog"]
    friend: Cat = Field(description="Its friend")


class Home(BaseModel):
    pet: Cat | Dog = Field(discriminator="kind")


class Tree(BaseModel):
    pet: Cat | None = None
    friend: "Tree | None" = None


PLACES = [None, [1, "a"], ["a", 1], [1], [1, "a", 2]]
CATS = [{"kind": kind, "at": at} for kind, at in itertools.product(["cat", "dog"], PLACES)]
PETS = [{}, *CATS, *({"kind": kind, "friend": cat} for kind, cat in itertools.product(["cat", "dog"], CATS))]
CALLS = [*PETS, *({"pet": pet} for pet in PETS), *({"friend": {"friend": {"pet": pet}}} for pet in PETS)]


async def sent(server, schema):
    server.add("ok")
    given = copy.deepcopy(schema)
    await ask(server.model(), tools=[ToolSpec("tool", "", given)])
    assert given == schema
    return server.requests[-1].body["tools"][0]["function"]["parameters"]


def accepted(schema):
    Draft202012Validator.check_schema(schema)
    return list(filter(Draft202012Validator(schema).is_valid, CALLS))


@pytest.mark.parametrize("kind", [Cat, Dog, Home, Tree])
async def test_the_same_calls_are_accepted(server, kind):
    schema = kind.model_json_schema()
    portable = await sent(server, schema)
    assert accepted(portable) == accepted(schema)
    assert 0 < len(accepted(schema)) < len(CALLS)
    assert portable["properties"].keys() == kind.model_fields.keys()
    assert ("$defs" in json.dumps(portable)) == (kind is Tree)


async def test_a_tuple_gets_items_and_a_reference_keeps_its_description(server):
    friend = (await sent(server, Dog.model_json_schema()))["properties"]["friend"]
    assert friend["description"] == "Its friend"
    assert friend["properties"]["at"]["anyOf"][0]["items"] == {"anyOf": [{"type": "integer"}, {"type": "string"}]}


async def test_a_union_at_the_root_becomes_an_object_that_takes_every_valid_call(server):
    schema = TypeAdapter(Cat | Dog).json_schema()
    portable = await sent(server, schema)
    assert "anyOf" not in portable and "anyOf" in portable["description"]
    assert (portable["type"], portable["required"]) == ("object", ["kind"])
    assert portable["properties"].keys() == {"kind", "at", "friend"}
    assert accepted(schema) and all(call in accepted(portable) for call in accepted(schema))


async def test_data_that_looks_like_a_schema_is_left_alone(server):
    properties = {"$ref": {"const": {"type": "array"}}, "items": {"default": {"$ref": "#/properties"}}}
    schema = {"type": "object", "properties": properties}
    assert await sent(server, schema) == schema


async def test_references_that_double_at_each_level_stay_small(server):
    levels = {f"n{i}": {"properties": {key: {"$ref": f"#/$defs/n{i + 1}"} for key in "ab"}} for i in range(40)}
    portable = await sent(server, {"$ref": "#/$defs/n0", "$defs": levels | {"n40": {"type": "null"}}})
    assert len(json.dumps(portable)) < 200_000 and portable["$defs"].keys() > levels.keys()
