"""An outside validator agrees that the schema for tool_choice "required" allows exactly the tools' calls."""

import json

import jsonschema
import pytest


def tool(name, item):
    """Every tool has a definition called Item, and refers to its own root."""
    properties = {"item": {"$ref": "#/$defs/Item"}, "next": {"$ref": "#"}}
    parameters = {"$id": "urn:tool", "properties": properties, "required": ["item"], "$defs": {"Item": item}}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


TOOLS = [tool("text", {"type": "string"}), tool("number", {"type": "integer"}), {"function": {"name": "bare"}}]
TEXT = {"name": "text", "parameters": {"item": "a", "next": {"item": "b"}}}
NUMBER = {"name": "number", "parameters": {"item": 1, "next": {"item": 2}}}
BARE = {"name": "bare", "parameters": {}}


@pytest.mark.parametrize(
    ("calls", "parallel", "valid"),
    [
        ([TEXT, NUMBER, BARE], True, True),
        ([NUMBER], False, True),
        ([TEXT, NUMBER], False, False),
        ([], True, False),
        ([{**TEXT, "name": "number"}], True, False),
        ([{**TEXT, "name": "bare"}], True, False),
        ([{**BARE, "name": "other"}], True, False),
        ([{"name": "text", "parameters": {"item": "a", "next": {"item": 2}}}], True, False),
        ([{"name": "text", "parameters": "a"}], True, False),
        ([{"name": "bare"}], True, False),
    ],
)
def test_the_schema_allows_only_the_tools_calls(ask, calls, parallel, valid):
    schema = json.loads(ask(tools=TOOLS, parallel=parallel)["required_schema"])
    jsonschema.Draft202012Validator.check_schema(schema)
    assert jsonschema.Draft202012Validator(schema).is_valid(calls) == valid
