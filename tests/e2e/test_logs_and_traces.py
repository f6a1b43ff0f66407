"""The line and the spans with which each request ends, and JSON logs."""

import datetime
import json
import os
import re
import socket
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.certificates import LOOPBACK, SERVER, Authority
from tests.e2e.cluster import HTTP, Service, wait_for
from tests.e2e.otlp_collector import Collector, attributes
from tests.e2e.routers import generate_over_grpc, router_command, running_router
from tests.e2e.traffic import TINY_FLAGS, ask, http_message, new_request

JSON = "--log-format=json"
STAGES = ["queue", "prefill", "transfer", "decode"]
PROMPTLY = {"OTEL_BSP_SCHEDULE_DELAY": "1"}
GRPC_REQUEST = {"prompt_token_ids": [5, 6, 7], "sampling": {"max_tokens": 2, "ignore_eos": True}}
SECRET = "my-diagnosis"


def whole_lines(service):
    return service.log.read_text().split("\n")[:-1]


def request_lines(router):
    return [line for line in map(json.loads, whole_lines(router)) if line["message"] == "request"]


def line_of(router, request_id):
    [line] = wait_for(lambda: [x for x in request_lines(router) if x["request_id"] == request_id], request_id)
    assert sum(line[f"{stage}_seconds"] for stage in STAGES) == pytest.approx(line["total_seconds"], abs=3e-6)
    assert min(line[f"{stage}_seconds"] for stage in STAGES) >= 0
    return line


def send(router, request_id, body=None, **headers):
    return ask(router, body or new_request(40), headers={"X-Request-Id": request_id, **headers})


def has(whole, **part):
    return {key: whole.get(key) for key in part} == part


def wait_for_waiting(router, count):
    wait_for(lambda: router.metrics()("vllm:num_requests_waiting") == count, "the requests to be placed")


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture(scope="module")
def start_traced(start_tiny, collector):
    def start(*flags, **options):
        router = [JSON, f"--otlp-traces-endpoint=grpc://{collector.address}", *flags]
        return start_tiny(JSON, router=router, env=PROMPTLY, **options)

    return start


@pytest.fixture(scope="module")
def tiny(start_traced):
    with start_traced() as cluster:
        yield cluster


@pytest.fixture
def start_router(build_dir, tmp_path):
    def start(cluster, *flags, env=None):
        workers = cluster.prefill + cluster.decode
        command = router_command(build_dir, [cluster.model], workers, *flags)
        return running_router(command, tmp_path / "router", workers, env)

    return start


def test_the_line_agrees_with_what_the_client_saw(tiny):
    body = new_request(100)
    started = time.monotonic()
    reply = send(tiny, "cold", body)
    line = line_of(tiny.router, "cold")
    assert 0 < line["total_seconds"] < time.monotonic() - started
    assert has(line, level="info", route="/v1/completions", model=tiny.model, status=200, finish_reason="length")
    assert has(line, decode_worker=tiny.decode[0].address, prefill_worker=tiny.prefill[0].address)
    assert has(line, prompt_tokens=100, cached_tokens=0, restored_tokens=0, generated_tokens=20)
    transfer = reply.trace["transfer"]
    assert has(line, kv_path=transfer["path"], kv_bytes=transfer["bytes"], preemptions=0, migrations=0)
    assert line["kv_read_seconds"] == pytest.approx(transfer["seconds"], abs=1e-6)

    assert send(tiny, "warm", body).trace["cached_tokens"] == line_of(tiny.router, "warm")["cached_tokens"] == 96


def test_the_spans_say_what_the_line_says(tiny, collector):
    before = time.time_ns()
    send(tiny, "spans", new_request(40, temperature=0.7, top_p=0.9, n=2))
    line = line_of(tiny.router, "spans")
    span, children = collector.trace_of("spans")
    assert (span.name, span.kind, span.parent_span_id) == ("llm_request", span.SPAN_KIND_SERVER, b"")
    assert (span.trace_id.hex(), span.status.code) == (line["trace_id"], span.status.STATUS_CODE_UNSET)
    assert before - 10**9 < span.start_time_unix_nano < span.end_time_unix_nano < time.time_ns() + 10**9

    found = attributes(span)
    expected = {"request.n": 2, "request.max_tokens": 20, "request.temperature": 0.7, "request.top_p": 0.9}
    expected |= {"response.model": tiny.model, "usage.prompt_tokens": 40, "usage.completion_tokens": 40}
    assert {name: found[f"gen_ai.{name}"] for name in expected} == expected
    latencies = ["e2e", "time_in_queue", "time_in_model_prefill", "time_in_model_decode"]
    seconds = [line[f"{name}_seconds"] for name in ("total", "queue", "prefill", "decode")]
    assert [found[f"gen_ai.latency.{name}"] for name in latencies] == pytest.approx(seconds, abs=2e-6)
    own = {key.removeprefix("baton."): value for key, value in found.items() if key.startswith("baton.")}
    assert len(own) == 12 and own == pytest.approx({key: line[key] for key in own}, abs=2e-6)

    assert [(child.name, child.trace_id) for child in children] == [(stage, span.trace_id) for stage in STAGES]
    assert len({child.span_id for child in [span, *children]}) == 5
    starts = [child.start_time_unix_nano for child in children]
    ends = [child.end_time_unix_nano for child in children]
    assert [*starts, span.end_time_unix_nano] == [span.start_time_unix_nano, *ends]
    lengths = [(end - start) / 1e9 for start, end in zip(starts, ends, strict=True)]
    assert lengths == pytest.approx([line[f"{stage}_seconds"] for stage in STAGES], abs=1e-6)


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_callers_trace_is_joined_if_it_is_sampled(tiny, collector, protocol):
    trace_id, parent = uuid.uuid4().hex, "00f067aa0ba902b7"

    def call(name, traceparent):
        request_id, headers = f"{protocol}-{name}", {"traceparent": traceparent, "tracestate": "vendor=1"}
        if protocol == "http":
            send(tiny, request_id, **headers)
        else:
            generate_over_grpc(tiny.router, GRPC_REQUEST, headers | {"x-request-id": request_id})
        return line_of(tiny.router, request_id)

    assert has(call("unsampled", f"00-{trace_id}-{parent}-00"), status=200, trace_id=trace_id)
    assert call("malformed", f"00-{trace_id}-{'0' * 16}-01")["trace_id"] != trace_id
    assert call("sampled", f"00-{trace_id}-{parent}-01")["trace_id"] == trace_id
    span, _ = collector.trace_of(f"{protocol}-sampled")
    assert (span.trace_id.hex(), span.parent_span_id.hex(), span.trace_state) == (trace_id, parent, "vendor=1")
    assert collector.trace_of(f"{protocol}-malformed")[0].parent_span_id == b""
    # Spans go out in order, so the first request's would be here by now.
    assert not collector.request_spans(f"{protocol}-unsampled")


def test_refusals_are_explained_without_quoting_the_prompt(tiny, collector):
    assert send(tiny, "long", new_request(600)).status == 400
    line = line_of(tiny.router, "long")
    assert has(line, status=400, finish_reason="error", decode_worker=None) and "--max-model-len" in line["error"]
    span, children = collector.trace_of("long")
    assert (attributes(span)["baton.status"], span.status.code, children) == (400, span.status.STATUS_CODE_UNSET, [])

    generate_over_grpc(tiny.router, GRPC_REQUEST | {"model": 'x"\n' + "é" * 200}, {"x-request-id": "unknown"})
    assert has(line_of(tiny.router, "unknown"), status=404, route="/baton.v1.Inference/Generate")

    broken = HTTP.post(f"{tiny.url}/v1/completions", content=f'{{"prompt": "{SECRET}', headers={"X-Request-Id": "cut"})
    assert line_of(tiny.router, "cut")["error"] == broken.json()["error"]["message"]
    send(tiny, "text", new_request(1, prompt=SECRET))
    assert [line_of(tiny.router, name)["status"] for name in ("cut", "text")] == [400, 400]
    collector.trace_of("cut"), collector.trace_of("text")
    assert SECRET not in tiny.router.log.read_text() + str(collector.exports)


def test_a_templates_error_stays_out_of_the_log(start_router, cluster):
    with start_router(cluster, JSON, "--chat-template={{ raise_exception(messages[0].content) }}") as router:
        body = {"messages": [{"role": "user", "content": SECRET}]}
        assert SECRET in HTTP.post(f"{router.url}/v1/chat/completions", json=body).text
    assert [line["status"] for line in request_lines(router)] == [400] and SECRET not in router.log.read_text()


def test_a_client_that_leaves_is_logged(tiny):
    tiny.decode[0].freeze()
    try:
        with socket.create_connection(("127.0.0.1", tiny.router.ports["port"])) as client:
            client.sendall(http_message(new_request(30)).replace(b"Host:", b"X-Request-Id: left\r\nHost:"))
            wait_for_waiting(tiny.router, 1)
        line = line_of(tiny.router, "left")
    finally:
        tiny.decode[0].thaw()
    assert has(line, status=499, finish_reason="abort", prompt_tokens=30, generated_tokens=0, error=None)
    assert line["queue_seconds"] == line["total_seconds"] > 0


def test_preemptions_migrations_and_a_lost_cluster(start_traced, collector):
    with start_traced("--routing-policy=round-robin", prefill=[], decode=[(), ()]) as cluster:
        router, (first, second) = cluster.router, cluster.decode
        # Four choices of 200 tokens outgrow a pool of 512.
        send(cluster, "crowded", new_request(16, n=4, max_tokens=200))
        line = line_of(router, "crowded")
        assert line["preemptions"] > 0 and has(line, prefill_worker=None, kv_bytes=0, transfer_seconds=0)
        wait_for(lambda: sum(w.metrics()("baton_preemptions_total") for w in cluster.decode) == line["preemptions"])
        assert [child.name for child in collector.trace_of("crowded")[1]] == ["queue", "prefill", "decode"]

        with ThreadPoolExecutor() as pool:
            first.freeze(), second.freeze()
            pool.map(lambda name: send(cluster, name), ["one", "two"])
            wait_for_waiting(router, 2)
            first.kill(), second.thaw()
            lines = [line_of(router, name) for name in ("one", "two")]
            assert sorted(line["migrations"] for line in lines) == [0, 1]
            assert all(has(line, status=200, decode_worker=second.address) for line in lines)

            second.freeze()
            pool.submit(send, cluster, "lost")
            wait_for_waiting(router, 1)
            second.kill()
        line = line_of(router, "lost")
        assert has(line, level="warning", status=503, finish_reason="error") and second.address in line["error"]
        assert line["decode_worker"] == second.address
        status = collector.trace_of("lost")[0].status
        assert (status.code, status.message) == (status.STATUS_CODE_ERROR, line["error"])
    assert len(request_lines(router)) == 4


def test_text_lines_hold_a_prompt_only_when_asked_and_escape_it(start_router, cluster):
    prompt = 'é "q"\nrouter: forged\x1b[2J\u2028' + "x" * 200
    with start_router(cluster, "--enable-log-requests", "--max-log-len=200") as router:
        for route, body in [
            ("completions", {"prompt": prompt}),
            ("completions", {"prompt": list(range(5, 210))}),
            ("chat/completions", {"messages": [{"role": "user", "content": SECRET}]}),
        ]:
            headers = {"X-Request-Id": "a status=500"}
            HTTP.post(f"{router.url}/v1/{route}", json=body | {"max_tokens": 1}, headers=headers).raise_for_status()
    text, tokens, chat = [line for line in router.log.read_text().splitlines() if " router: request " in line]
    assert re.match(r'\d\d:\d\d:\d\d\.\d{3} router: request request_id="a status=500" route=/v1/completions ', text)
    assert text.isprintable() and json.loads(text.partition(" prompt=")[2]) == prompt[:200]
    assert tokens.partition(" prompt_token_ids=")[2] == ",".join(map(str, range(5, 205)))
    assert f"<|im_start|>user\n{SECRET}" in json.loads(chat.partition(" prompt=")[2])


@pytest.mark.parametrize(("flag", "quiet"), [("--no-access-log", False), ("--log-level=warning", True)])
def test_the_line_can_be_turned_off(start_router, tiny, flag, quiet):
    with start_router(tiny, JSON, flag) as router:
        assert send(router, "unlogged").status == 200
    assert request_lines(router) == []
    assert any(json.loads(line)["level"] == "info" for line in whole_lines(router)) != quiet


def test_a_stderr_that_nobody_reads_stalls_no_stream(start_router, tiny, tmp_path):
    os.mkfifo(tmp_path / "router.log")
    reader = os.open(tmp_path / "router.log", os.O_RDONLY | os.O_NONBLOCK)
    # Escaped, each of these lines has 384 KiB, so they overflow the pipe and then the backlog.
    floods, flood = 60, new_request(1, prompt="\x01" * 65536)
    with (
        open(reader, "rb") as pipe,
        ThreadPoolExecutor() as pool,
        start_router(tiny, JSON, "--enable-log-requests") as router,
    ):
        assert {send(router, "flood", flood).status for _ in range(floods)} == {400}
        assert send(router, "stream").usage == (40, 20)
        # The fleet's thread answers this, after it has logged the stream.
        router.metrics()

        os.set_blocking(reader, True)
        kept = dropped = 0
        while kept + dropped < floods + 1:
            line = json.loads(pipe.readline())
            kept += line["message"] == "request"
            dropped += line.get("dropped_lines", 0)
        pool.submit(pipe.read)
    assert kept > 0 and dropped > 0


def test_every_line_of_a_local_cluster_is_json(build_dir, tiny, tmp_path):
    command = [build_dir / "bin/baton", "serve", tiny.model, *TINY_FLAGS, "--device=cpu", "--grpc-port=0", JSON]
    serve = Service(["sh", "-c", 'exec "$@" >/dev/null', "sh", *command], tmp_path / "serve")
    try:
        assert send(serve.wait_ready(), "relayed").status == 200
    finally:
        assert serve.stop() == 0
    assert line_of(serve, "relayed")["service"] == "router"
    lines = list(map(json.loads, whole_lines(serve)))
    assert {line["service"] for line in lines} == {"baton", "router", "prefill", "decode"}
    assert all(datetime.datetime.fromisoformat(line["time"]).tzinfo == datetime.UTC for line in lines)


@pytest.mark.parametrize("program", ["baton-router", "baton-decode"])
def test_an_error_at_start_up_is_json(build_dir, tmp_path, dead_address, program):
    own = [f"--workers={dead_address}"] if program == "baton-router" else ["--metrics-port=0"]
    command = [build_dir / "bin" / program, f"--model={tmp_path}/ab\nsent", "--port=0", JSON, *own]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    *_, last = map(json.loads, result.stderr.splitlines())
    assert (result.returncode, last["level"]) == (1, "fatal") and "ab\nsent" in last["message"]


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_each_protocol_carries_headers_and_the_services_name(start_router, tiny, tmp_path, protocol, scheme):
    authority = Authority(tmp_path, "collectors")
    env = PROMPTLY | {"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": protocol, "OTEL_SERVICE_NAME": "chat"}
    env |= {"OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Basic%20a%2Cb==, x-team = ml"}
    env |= {"OTEL_EXPORTER_OTLP_CERTIFICATE": str(authority.pem), "OTEL_RESOURCE_ATTRIBUTES": "k8s.pod.name=r0"}
    with (
        Collector(protocol, authority.issue(SERVER, host=LOOPBACK) if scheme == "https" else None) as collector,
        start_router(tiny, f"--otlp-traces-endpoint={scheme}://{collector.address}", env=env) as router,
    ):
        collector.rejects = 2
        send(router, "sent")
        wait_for(lambda: router.metrics()("baton_dropped_spans_total") == 2, "the rejected spans to be counted")
    [(headers, message)] = collector.exports
    assert (headers["authorization"], headers["x-team"]) == ("Basic a,b==", "ml")
    assert attributes(message.resource_spans[0].resource) == {"service.name": "chat", "k8s.pod.name": "r0"}
    assert [span.name for span in collector.spans()] == ["llm_request", *STAGES]


def test_a_drain_sends_the_last_spans_in_one_batch(start_router, tiny):
    with Collector() as collector:
        env = {"OTEL_BSP_SCHEDULE_DELAY": "3600000"}
        with start_router(tiny, f"--otlp-traces-endpoint={collector.address}", env=env) as router:
            send(router, "first"), send(router, "last")
            assert collector.exports == []
        assert collector.trace_of("first") and collector.trace_of("last") and len(collector.exports) == 1


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_a_collector_that_hangs_stalls_neither_streams_nor_a_drain(start_router, tiny, protocol):
    env = PROMPTLY | {"OTEL_EXPORTER_OTLP_PROTOCOL": protocol, "OTEL_BSP_MAX_QUEUE_SIZE": "10"}
    with Collector(protocol) as collector:
        collector.answering.clear()
        flags = [f"--otlp-traces-endpoint={collector.address}", "--drain-timeout-seconds=0"]
        with start_router(tiny, *flags, env=env) as router:
            assert {send(router, "held").usage for _ in range(6)} == {(40, 20)}
            # Each has five spans, and the queue has room for two.
            wait_for(lambda: router.metrics()("baton_dropped_spans_total") >= 20, "the drops")
    assert "dropped" in router.log.read_text()
