"""A tiny model, seeded requests for it, and clients whose answers are checked against a calm cluster."""

import itertools
import json
import random
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from tests.e2e.cluster import HTTP, wait_for

VOCABULARY = 512
POOL_TOKENS = 512
TINY_CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_act": "silu",
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 262144,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000,
    "tie_word_embeddings": False,
    "vocab_size": VOCABULARY,
    "eos_token_id": 2,
}
TINY_FLAGS = [
    "--load-format=dummy",
    "--threads=1",
    "--block-size=16",
    f"--kv-cache-tokens={POOL_TOKENS}",
    f"--max-model-len={POOL_TOKENS}",
    "--max-num-batched-tokens=64",
]
OPTIONS = [
    {"temperature": 0},
    {"top_k": 30, "n": 2},
    {"top_p": 0.9, "repetition_penalty": 1.3},
    {"frequency_penalty": 0.7, "presence_penalty": 0.4},
    {"stop_token_ids": list(range(10, 30)), "min_tokens": 2, "n": 3},
    {"prompt_logprobs": 1},
    {"max_tokens": 1},
]

_serial_numbers = itertools.count()


def new_request(length=None, **options):
    """Never the same prompt twice, so stale KV is wrong KV. Without `length`, options vary and some share a prefix."""
    seed = next(_serial_numbers)
    generator = random.Random(seed)
    prompt = [generator.randrange(VOCABULARY) for _ in range(length or generator.randint(1, 100))]
    body = {"prompt": prompt, "seed": seed, "max_tokens": 20, "ignore_eos": True}
    body |= {"logprobs": 0, "return_token_ids": True}
    if length is None:
        body["prompt"] = generator.choice([[], [], [7] * 40]) + prompt
        body |= {"max_tokens": generator.randint(2, 30), **generator.choice(OPTIONS)}
    return body | options


@dataclass
class Reply:
    """A plain reply, or a stream joined. `choices` maps each index to its tokens, logprobs and endings."""

    body: dict
    status: int = 200
    error: str | None = None
    choices: dict = field(default_factory=dict)
    usage: tuple | None = None
    trace: dict | None = None
    left: bool = False

    def add(self, event):
        if "error" in event:
            self.status, self.error = event["error"]["code"], event["error"]["message"]
        for choice in event.get("choices", []):
            joined = self.choices.setdefault(choice["index"], {"tokens": [], "endings": [], "prompt_logprobs": []})
            joined["tokens"] += zip(choice["token_ids"], choice["logprobs"]["token_logprobs"], strict=True)
            joined["prompt_logprobs"] += choice.get("prompt_logprobs") or []
            if choice["finish_reason"]:
                joined["endings"].append((choice["finish_reason"], choice["stop_reason"]))
        if usage := event.get("usage"):
            self.usage = usage["prompt_tokens"], usage["completion_tokens"]
        self.trace = event.get("trace") or self.trace


def streamed(body):
    return body | {"stream": True, "stream_options": {"include_usage": True}, "return_trace": True}


def http_message(body):
    """The request as bytes, for a client that needs its own socket."""
    text = json.dumps(streamed(body))
    return f"POST /v1/completions HTTP/1.1\r\nHost: test\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()


def ask(cluster, body, *, leave=False, headers=None):
    """With `leave`, the client hangs up after the first chunk."""
    reply = Reply(body, left=leave)
    with HTTP.stream("POST", f"{cluster.url}/v1/completions", json=streamed(body), headers=headers) as response:
        if not response.is_success:
            reply.add(json.loads(response.read()))
            return reply
        events = (line.removeprefix("data: ") for line in response.iter_lines() if line.startswith("data: {"))
        for event in itertools.islice(events, 1 if leave else None):
            reply.add(json.loads(event))
    return reply


def assert_same(replies, calm):
    """Each reply is, bit for bit, what its request gives alone on `calm`, or the start of that if its client left."""
    assert [reply.error for reply in replies if reply.error] == []
    for reply in replies:
        expected = Reply(reply.body)
        plain = HTTP.post(f"{calm.url}/v1/completions", json=reply.body)
        expected.add(plain.raise_for_status().json())
        if reply.left:
            [(index, choice)] = reply.choices.items()
            assert choice["tokens"] == expected.choices[index]["tokens"][: len(choice["tokens"])], reply.body
        else:
            assert (reply.choices, reply.usage) == (expected.choices, expected.usage), (reply.body, reply.trace)


class Traffic:
    """Clients in the background. `replies` is whole once the `with` block has ended."""

    def __init__(self, cluster, clients=8):
        self.clients = clients
        self.sent = []
        self._cluster = cluster
        self._pool = ThreadPoolExecutor(clients)

    def send(self, body=None, **options):
        self.sent.append(self._pool.submit(ask, self._cluster, body or new_request(), **options))
        return self.sent[-1]

    def unfinished(self):
        return [future for future in self.sent if not future.done()]

    def wait_until_at_most(self, count):
        while len(unfinished := self.unfinished()) > count:
            wait(unfinished, return_when=FIRST_COMPLETED)

    def top_up(self):
        """Gives every idle client a request."""
        for _ in range(self.clients - len(self.unfinished())):
            self.send()

    def run(self, count):
        """Sends `count` requests, and returns while the last of them keep the clients busy."""
        for _ in range(count):
            self.send()
        self.wait_until_at_most(self.clients)

    def run_until(self, condition, what):
        wait_for(lambda: self.top_up() or condition(), what)

    def run_until_served_by(self, worker):
        """Returns once the worker has had its part in a request that was sent after this call."""
        first = len(self.sent)

        def has_served():
            traces = [future.result().trace for future in self.sent[first:] if future.done()]
            return any(worker.address in trace.values() for trace in traces if trace)

        self.run_until(has_served, f"a request to go through {worker.log.stem}")

    @property
    def replies(self):
        return [future.result() for future in self.sent]

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        # After a failure a worker may still be frozen, and its clients would wait for it.
        self._pool.shutdown(wait=failure is None, cancel_futures=failure is not None)


def dirty(cluster):
    """Leaves every pool full of other requests' KV, and every decode worker paired."""
    workers = cluster.prefill + cluster.decode
    tokens = {worker.address: 0 for worker in workers}
    length = POOL_TOKENS // 2

    def fill():
        trace = ask(cluster, new_request(length, max_tokens=2)).trace
        if trace["prefill_worker"]:
            tokens[trace["prefill_worker"]] += length
            tokens[trace["decode_worker"]] += length
        return min(tokens.values()) >= POOL_TOKENS

    wait_for(fill, "a hand-off through every worker")
    cluster.wait_idle()
