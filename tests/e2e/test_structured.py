"""Structured output. A model of random weights writes whatever its masks let it, and jsonschema judges that."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import openai
import pytest
from tokenizers import Tokenizer

from tests.e2e.cluster import HTTP, wait_for
from tests.e2e.schemas import SCHEMAS, STRING, Owner, record
from tests.e2e.stubs import connect
from tests.e2e.traffic import TINY_CONFIG

SAMPLES = 12


@pytest.fixture(scope="module")
def start_random(start_cluster, default_model, device, tmp_path_factory):
    """Like start_cluster, for a tiny model with the default model's tokenizer."""
    model = tmp_path_factory.mktemp("random")
    shutil.copy(default_model / "tokenizer.json", model)
    vocabulary = json.loads((default_model / "config.json").read_text())["vocab_size"]
    (model / "config.json").write_text(
        json.dumps(TINY_CONFIG | {"hidden_size": 64, "head_dim": 64, "vocab_size": vocabulary + 40})
    )
    workers = ["--load-format=dummy", "--threads=1", f"--device={device}", "--max-model-len=4096"]
    return lambda **options: start_cluster(model, workers=workers, **options)


@pytest.fixture(scope="module")
def split(start_random):
    with start_random() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def bias(default_model):
    """Favours what ends a value, and the characters that JSON must escape."""
    tokenizer = Tokenizer.from_file(str(default_model / "tokenizer.json"))
    favours = {'"': 9, "}": 4, "]": 4, ",": 3, "\\": 7, "\t": 2, "\x1b": 8, "<|im_end|>": 4}
    return {tokenizer.encode(text).ids[0]: value for text, value in favours.items()}


def complete(cluster, outputs, **body):
    body = {"prompt": "Go on:", "seed": 1, "max_tokens": 300, "structured_outputs": outputs} | body
    return HTTP.post(f"{cluster.url}/v1/completions", json=body)


def choices(cluster, outputs, **body):
    reply = complete(cluster, outputs, **body)
    assert reply.status_code == 200, reply.text
    return reply.json()["choices"]


def test_500_generations_over_50_schemas_validate(split, bias):
    def count_valid(schema):
        ended = [
            c["text"]
            for c in choices(split, {"json": schema}, n=SAMPLES, logit_bias=bias)
            if c["finish_reason"] == "stop"
        ]
        for text in ended:
            try:
                jsonschema.validate(json.loads(text), schema)
            except (ValueError, jsonschema.ValidationError) as error:
                pytest.fail(f"{schema} gave {text!r}: {error}")
        assert ended, schema
        return len(ended)

    with ThreadPoolExecutor(4) as pool:
        counts = list(pool.map(count_valid, SCHEMAS))
    assert len(counts) >= 50
    assert sum(counts) >= 500


@pytest.mark.parametrize(
    ("outputs", "pattern"),
    [
        ({"regex": r"\d{3}-[a-f]{2}(é|😀)"}, r"\d{3}-[a-f]{2}(é|😀)"),
        ({"choice": ['say "no"', "a\\b\nc", "naïve"]}, r'say "no"|a\\b\nc|naïve'),
        ({"grammar": 'root ::= "(" root ")" | "x"'}, r"\(*x\)*"),
        ({"grammar": 'start: "to " PLACE\r\nPLACE: "Rome" | "Oslo"\r\n'}, "to (Rome|Oslo)"),
        ({"json": '{"type": "boolean"}'}, "true|false"),
        ({"json_object": True}, r"(?s)\{.*\}"),
    ],
)
def test_each_kind_over_http_and_grpc(split, pb, bias, outputs, pattern):
    texts = [choice["text"] for choice in choices(split, outputs, n=4, logit_bias=bias)]
    assert [text for text in texts if not re.fullmatch(pattern, text)] == []

    ((kind, value),) = outputs.items()
    guided = choices(split, None, n=4, logit_bias=bias, **{f"guided_{kind}": value})
    assert [choice["text"] for choice in guided] == texts
    sampling = {"seed": 1, "max_tokens": 300, "logit_bias": bias}
    request = pb.GenerateRequest(
        prompt="Go on:", sampling=sampling, structured_outputs={kind: {"values": value} if kind == "choice" else value}
    )
    with connect(split) as channel:
        assert "".join(reply.text for reply in pb.Stub(channel).Generate(request, timeout=120)) == texts[0]


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"properties": {"tags": {"type": "array", "uniqueItems": True}}}, "'uniqueItems' at #/properties/tags"),
        ({"not": {"type": "null"}}, "'not'"),
        ({"if": {"type": "string"}, "then": {"minLength": 1}}, "'if'"),
        ({"contains": {"const": 1}}, "'contains'"),
        ({"dependentRequired": {"a": ["b"]}}, "'dependentRequired'"),
        ({"type": "number", "multipleOf": 0.1}, "'multipleOf'"),
        ({"type": "integer", "multipleOf": 7, "minimum": 3}, "multipleOf"),
        ({"pattern": "a+", "maxLength": 3}, "'maxLength'"),
        ({"enum": ["a", "bb"], "minLength": 2}, "'minLength'"),
        ({"format": "iri"}, "'format'"),
        ({"type": "object", "minProperties": 2}, "'minProperties'"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "oneOf"),
        ({"oneOf": [{"required": ["a"]}, {"type": "string"}]}, "'oneOf'"),
        ({"oneOf": [record(a=STRING, b=STRING), record(a=STRING)]}, "'oneOf'"),
        ({"oneOf": [{"enum": [1, 2]}, {"const": 2.0}]}, "'oneOf'"),
        ({"oneOf": [{"enum": [1, "a"]}, STRING]}, "'oneOf'"),
        ({"pattern": 'say "no"'}, "'pattern'"),
        ({"$ref": "other.json"}, "'$ref'"),
        ({"$ref": "#/$defs/missing"}, "points to nothing"),
        ({"$ref": "#"}, "$ref"),
        ({"allOf": [{"$ref": "#"}]}, "circle"),
        ({"type": "text"}, "'type'"),
        ({"allOf": [{"type": "string"}, {"type": "null"}]}, "no value satisfies it"),
        ({"enum": ["x" * 300_000]}, "'enum'"),
        ("{", "the schema"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_schema_that_cannot_be_enforced_is_refused(split, schema, cause):
    reply = complete(split, {"json": schema}, stream=True)
    assert reply.status_code == 400
    assert cause in reply.json()["error"]["message"]


@pytest.mark.parametrize(
    ("outputs", "body", "cause"),
    [
        ({"regex": "(a"}, {}, "the regex cannot be enforced"),
        ({"grammar": "root ::= root"}, {}, "no token can continue"),
        ({"grammar": "root ::= root root | [a-z ]"}, {"logit_bias": {2: -100}}, "ambiguous"),
        ({"regex": "a" * 300_000}, {}, "the limit is 256"),
        ({"regex": "a"}, {"ignore_eos": True}, "ignore_eos"),
        ({"regex": "a"}, {"min_tokens": 2}, "min_tokens"),
        ({"regex": "a", "choice": ["a"]}, {}, "give one"),
        ({"structural_tag": "{}"}, {}, "structural_tag"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_refusals_harm_nothing(split, outputs, body, cause):
    reply = complete(split, outputs, **body)
    assert reply.status_code == 400
    assert cause in reply.json()["error"]["message"]
    assert choices(split, {"choice": ["fine"]})[0]["text"] == "fine"
    split.wait_idle()


def test_the_answer_is_the_same_unsplit_and_after_a_worker_dies(split, start_random, bias):
    outputs = {"json": {"type": "array", "items": Owner.model_json_schema()["$defs"]["Cat"], "minItems": 500}}
    body = {"prompt": "Go on:", "seed": 1, "max_tokens": 1500, "logit_bias": bias, "return_token_ids": True}
    expected = choices(split, outputs, **body)[0]["token_ids"]
    with start_random(prefill=[], decode=[[], []]) as cluster:
        body |= {"structured_outputs": outputs, "stream": True, "return_trace": True}
        with HTTP.stream("POST", f"{cluster.url}/v1/completions", json=body) as stream:
            busy = wait_for(
                lambda: [w for w in cluster.decode if cluster.status_of(w)["computed_generated_tokens"] > 5]
            )
            busy[0].kill()
            chunks = [json.loads(line[6:]) for line in stream.iter_lines() if line.startswith("data: {")]
    assert chunks[-1]["trace"]["migrations"] == 1
    assert [token for chunk in chunks for token in chunk["choices"][0]["token_ids"]] == expected


def test_the_openai_client_parses_a_real_model_s_answer(cluster):
    client = openai.OpenAI(base_url=f"{cluster.url}/v1", api_key="none")
    messages = [{"role": "user", "content": "Ada has a cat with 7 lives. Describe her as JSON."}]
    reply = client.chat.completions.parse(
        model=cluster.model, messages=messages, response_format=Owner, temperature=0, max_tokens=200
    )
    assert isinstance(reply.choices[0].message.parsed, Owner)
