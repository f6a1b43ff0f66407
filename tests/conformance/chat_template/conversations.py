"""The conversations and tools that whole prompts are compared on."""

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": 'It\'s <today> in "Zürich" & 東京',
            "parameters": {
                "type": "object",
                "properties": {
                    "city": {"type": "string", "description": "Where", "enum": ["Zürich", "東京"]},
                    "days": {"type": "array", "description": "When", "items": {"type": "number", "minimum": 0.5}},
                },
                "required": ["city"],
            },
        },
    }
]


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def tool_turns(content, arguments):
    call = {"id": "abc123def", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    result = say("tool", '{"celsius": 21}', tool_call_id="abc123def")
    return [say("user", "Weather?"), say("assistant", content, tool_calls=[call, call]), result, result]


CONVERSATIONS = [
    [say("user", "Hello")],
    [say("user", "")],
    [say("user", " héllo 世界 🙂\r\n\u00a0"), say("assistant", "\n مرحبا \n"), say("user", "e\u0301\x00")],
    [say("user", "{{ 7 * 7 }} {% endfor %} {# x #} {0} %s <|im_end|>"), say("assistant", "{{ messages }} ")],
    [say("user", "a"), say("assistant", "<think>\nhm\n</think>\n\nb"), say("user", "c")],
    [say("user", "a"), say("assistant", "<think>\nhm\n</think>\n\nb")],
    [say("user", "a"), say("assistant", "b", reasoning_content="\nhm\n")],
    [say("user", [{"type": "text", "text": "a"}]), say("assistant", [{"type": "text", "text": "b"}])],
    [say("user", "a"), say("assistant", "b")] * 20,
    tool_turns("", {"city": "東京", "days": [1, 2.5], "exact": True, "note": None}),
    tool_turns(None, '{"city": "Zürich"}'),
    [*tool_turns("Looking.", '{"city": "Zürich"}'), say("assistant", "Warm."), say("user", "Thanks")],
]

# A tool with no parameters, and one with much of JSON Schema, which several templates turn into their own syntax.
MORE_TOOLS = [
    *TOOLS,
    {
        "type": "function",
        "function": {"name": "now", "description": "", "parameters": {"type": "object", "properties": {}}},
    },
    {
        "type": "function",
        "function": {
            "name": "book",
            "description": "Books a trip.\n  Costs {{ 7 * 7 }}.",
            "strict": True,
            "parameters": {
                "type": "object",
                "properties": {
                    "seats": {"type": "integer", "description": "How many", "default": 1, "maximum": 9},
                    "meal": {"type": "boolean", "description": "Food", "default": False},
                    "note": {"type": "string", "description": "Anything", "nullable": True, "default": "none"},
                    "Legs": {
                        "type": "array",
                        "description": "Flights",
                        "items": {
                            "type": "object",
                            "properties": {"to": {"type": "string", "description": "Airport", "enum": ["ZRH"]}},
                            "required": ["to"],
                        },
                    },
                    "payer": {
                        "type": "object",
                        "description": "Who",
                        "properties": {"name": {"type": "string", "description": "In full"}},
                        "additionalProperties": False,
                    },
                },
                "required": ["seats", "Legs"],
            },
        },
    },
]

# Schemas as generators write them, without the members that a template may take for granted.
LOOSE_TOOLS = [
    {"type": "function", "function": {"name": "now"}},
    {
        "type": "function",
        "function": {
            "name": "book",
            "description": "Books.",
            "parameters": {
                "$defs": {"Leg": {"type": "object"}},
                "type": "object",
                "properties": {
                    "type": {"type": ["string", "null"], "default": None},
                    "items": {"anyOf": [{"$ref": "#/$defs/Leg"}, {"type": "null"}]},
                    "size": {"oneOf": [{"type": "number", "description": "In m"}, {"enum": [1, "big"]}]},
                    "tags": {"type": "array"},
                },
            },
        },
    },
]


def agent_turns(*calls, content="", **reasoning):
    """An assistant's turn with these calls, each an id, a name and arguments, and then their results."""
    made = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": given}} for id_, name, given in calls
    ]
    results = [say("tool", f"result of {name} <&>", tool_call_id=id_, name=name) for id_, name, _ in calls]
    return [say("assistant", content, tool_calls=made, **reasoning), *results]


def thought(text):
    """Templates differ in the member that they read reasoning from."""
    return {"reasoning_content": text, "reasoning": text, "thinking": text}


WEATHER = ("call00001", "weather", {"city": "Zürich"})
NOW = ("call00002", "now", {})
BOOK = ("call00003", "book", {"seats": 2, "meal": True, "note": 'a "b"\n{{ c }}', "Legs": [{"to": "ZRH", "fee": 1e-7}]})
ASK = say("user", "Plan a trip.")

AGENT_CONVERSATIONS = [
    [ASK, *agent_turns(WEATHER)],
    [ASK, *agent_turns(WEATHER, NOW, BOOK, content="On it.")],
    [ASK, *agent_turns(NOW, **thought("First the time.")), *agent_turns(BOOK, **thought("Now to book."))],
    [ASK, *agent_turns(BOOK, **thought("Book.")), say("assistant", "Done.", **thought("Tell.")), say("user", "More")],
    [ASK, {key: value for key, value in agent_turns(WEATHER)[0].items() if key != "content"}],
    [say("developer", "Use metric units."), ASK],
    [ASK, say("system", "A late rule."), ASK, ASK],
]
