"""The router's metrics agree with what clients saw, and a real Prometheus can scrape them."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.e2e.cluster import wait_for

PROMETHEUS = Path(sys.executable).with_name("prometheus")
HISTOGRAMS = [
    "vllm:time_to_first_token_seconds",
    "vllm:inter_token_latency_seconds",
    "vllm:request_time_per_output_token_seconds",
    "vllm:e2e_request_latency_seconds",
    "vllm:request_queue_time_seconds",
    "vllm:request_prefill_time_seconds",
    "vllm:request_decode_time_seconds",
    "vllm:request_prompt_tokens",
    "vllm:request_generation_tokens",
    "vllm:request_max_num_generation_tokens",
]
GAUGES = ["vllm:num_requests_running", "vllm:num_requests_waiting", "vllm:kv_cache_usage_perc"]


def growth(cluster, before):
    after = cluster.router.metrics()
    return lambda name, **labels: after(name, **labels) - before(name, **labels)


def complete(cluster, **body):
    return httpx.post(f"{cluster.url}/v1/completions", json={"temperature": 0} | body, timeout=120)


def test_counters_match_what_clients_saw(cluster):
    cluster.wait_idle()
    before = cluster.router.metrics()
    prompt = list(range(2000, 2070))
    replies = [
        complete(cluster, prompt=prompt, max_tokens=4, ignore_eos=True, cache_salt="metrics").json(),
        complete(cluster, prompt=prompt, max_tokens=3, ignore_eos=True, cache_salt="metrics", n=2).json(),
        complete(cluster, prompt="One, two, three, four", max_tokens=12, stop="five").json(),
    ]
    assert complete(cluster, prompt="a", top_p=7).status_code == 400
    assert complete(cluster, prompt="a", model="other").status_code == 404
    grew = growth(cluster, before)

    usages = [reply["usage"] for reply in replies]
    prompt_tokens = sum(usage["prompt_tokens"] for usage in usages)
    generated = sum(usage["completion_tokens"] for usage in usages)
    cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    for name in ("vllm:prompt_tokens_total", "vllm:prefix_cache_queries_total", "vllm:request_prompt_tokens_sum"):
        assert grew(name) == prompt_tokens
    assert grew("vllm:generation_tokens_total") == grew("vllm:request_generation_tokens_sum") == generated
    assert grew("vllm:request_max_num_generation_tokens_sum") == generated - 3
    assert grew("vllm:prefix_cache_hits_total") == cached == 64
    assert [grew("vllm:request_success_total", finished_reason=reason) for reason in ("stop", "length")] == [1, 3]
    assert [grew("baton_requests_total", code=code) for code in ("200", "400", "404")] == [3, 1, 1]
    assert grew("vllm:time_to_first_token_seconds_count") == grew("vllm:e2e_request_latency_seconds_count") == 3
    assert 0 < grew("vllm:inter_token_latency_seconds_count") <= generated - 4
    stages = sum(grew(f"vllm:request_{stage}_time_seconds_sum") for stage in ("queue", "prefill", "decode"))
    assert stages == pytest.approx(grew("vllm:e2e_request_latency_seconds_sum"))


def test_gauges_rise_with_a_stream_and_fall_when_its_client_leaves(cluster):
    cluster.wait_idle()
    before = cluster.router.metrics()
    body = {"prompt": "Hello", "max_tokens": 1500, "ignore_eos": True, "stream": True}
    with httpx.stream("POST", f"{cluster.url}/v1/completions", json=body, timeout=120) as stream:
        lines = stream.iter_lines()
        next(lines)
        during = cluster.router.metrics()
    assert during("vllm:num_requests_running") == 1
    assert 0 < during("vllm:kv_cache_usage_perc") < 1

    cluster.wait_idle()
    after = cluster.router.metrics()
    assert [after(name) for name in GAUGES] == [0, 0, 0]
    grew = growth(cluster, before)
    assert grew("baton_requests_total", code="499") == grew("vllm:request_success_total", finished_reason="abort") == 1


def test_the_pool_and_the_workers_are_described(cluster):
    scrape = cluster.router.metrics()
    (decode,) = [w for w in httpx.get(f"{cluster.url}/status").json()["workers"] if w["role"] == "decode"]
    assert scrape("vllm:cache_config_info", block_size="64", num_gpu_blocks=str(decode["num_blocks"])) == 1
    assert scrape("vllm:cache_config_info") == scrape("baton_build_info") == 1
    assert [scrape("baton_workers", role=role, state="ready") for role in ("prefill", "decode")] == [1, 1]
    assert scrape("baton_workers") == 2


def test_workers_export_none_of_vllms_names(cluster):
    for worker in cluster.prefill + cluster.decode:
        assert {sample.name.split("_")[0] for sample in worker.metrics().samples} == {"baton"}


def test_every_metric_is_documented(cluster):
    page = (Path(__file__).resolve().parents[2] / "docs" / "metrics.md").read_text()
    text = "".join(httpx.get(f"{service.url}/metrics").text for service in cluster.services)
    names = [line.split()[2] for line in text.splitlines() if line.startswith("# TYPE")]
    assert names and [name for name in names if f"`{name}" not in page] == []


@pytest.fixture
def query(cluster, tmp_path):
    """Asks a Prometheus that scrapes the router, once it has an answer."""
    job = {"job_name": "router", "static_configs": [{"targets": [httpx.URL(cluster.url).netloc.decode()]}]}
    config = tmp_path / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = [f"--config.file={config}", f"--storage.tsdb.path={tmp_path / 'data'}", f"--web.listen-address={address}"]

    def ask(expression):
        assert process.poll() is None
        try:
            reply = httpx.get(f"http://{address}/api/v1/query", params={"query": expression})
        except httpx.ConnectError:
            return None
        return reply.is_success and [float(series["value"][1]) for series in reply.json()["data"]["result"]]

    with subprocess.Popen([PROMETHEUS, *flags, "--log.level=warn"]) as process:
        yield lambda expression: wait_for(lambda: ask(expression), expression, seconds=60)
        process.kill()


def test_prometheus_scrapes_the_router(cluster, query):
    complete(cluster, prompt="Hello", max_tokens=3).raise_for_status()
    model = f'{{model_name="{cluster.model}"}}'
    assert query("up == 1") == [1]
    expected = cluster.router.metrics()("vllm:generation_tokens_total")
    assert query(f"vllm:generation_tokens_total{model} == {expected}") == [expected]
    for name in GAUGES:
        assert len(query(name + model)) == 1
    for name in HISTOGRAMS:
        (median,) = query(f"histogram_quantile(0.5, {name}_bucket{model}) > 0")
        assert median < 2500
