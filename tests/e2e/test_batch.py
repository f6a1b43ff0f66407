"""baton batch."""

import json
import signal
import subprocess

import pytest

from tests.e2e.cluster import wait_for

HELLO = {"model": "scripted", "messages": [{"role": "user", "content": "Hi\u2028"}], "temperature": 0}


def line(custom_id, body=HELLO, url="/v1/chat/completions", **fields):
    return json.dumps({"custom_id": custom_id, "method": "POST", "url": url, "body": body} | fields, ensure_ascii=False)


@pytest.fixture
def batch(build_dir, tmp_path):
    """Runs a file's bytes, and returns the process and the results."""

    def run(content, *flags):
        (tmp_path / "in.jsonl").write_bytes(content)
        command = [build_dir / "bin/baton", "batch", "-i", "in.jsonl", "-o", "out/results.jsonl", *flags]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
        results = tmp_path / "out/results.jsonl"
        return process, [*map(json.loads, results.read_text().splitlines())] if results.exists() else None

    return run


def test_a_bad_line_gets_an_error_and_the_rest_go_on(batch, scripted):
    lines = [
        line("chat", HELLO | {"stream": True}),
        "{ not JSON",
        "",
        line("text", {"prompt": "It is", "temperature": 0}, "/v1/completions", method=None),
        line("chat"),
        line("refused", HELLO | {"top_p": 2}),
        line("route", url="/v1/embeddings"),
        line(None),
        line("response", {"input": "Hi", "temperature": 0}, "/v1/responses"),
    ]
    content = "\r\n".join(lines).encode("utf-8-sig") + b'\n{"custom_id": "\xff"}'
    process, results = batch(content, "--url", scripted.url, "--api-key=secret")
    assert process.returncode == 0, process.stderr
    assert "9 of 9 requests" in process.stderr and "6 of them failed" in process.stderr
    assert [result["custom_id"] for result in results] == [
        "chat",
        None,
        "text",
        "chat",
        "refused",
        "route",
        None,
        "response",
        None,
    ]
    assert [result["error"] and result["error"]["line"] for result in results] == [None, 2, None, 5, 6, 7, 8, None, 10]
    assert results[0]["response"]["body"]["choices"][0]["message"]["content"] == "Hello there."
    assert results[2]["response"]["body"]["choices"][0]["text"] == " sunny."
    assert "line 1" in results[3]["error"]["message"]
    assert results[4]["response"]["status_code"] == 400 and "top_p is 2" in results[4]["error"]["message"]


def test_its_own_cluster_waits_out_a_full_queue_and_keeps_the_order(batch, scripted_model):
    lines = [
        line(str(i), {"prompt": "a", "max_tokens": 1 + i % 7, "ignore_eos": True}, "/v1/completions") for i in range(60)
    ]
    process, results = batch(
        "\n".join(lines).encode(),
        "--model",
        scripted_model,
        "--kv-cache-tokens=4096",
        "--max-queued-requests=4",
        "--max-concurrency=16",
    )
    assert process.returncode == 0, process.stderr
    assert [(r["custom_id"], r["response"]["body"]["usage"]["completion_tokens"]) for r in results] == [
        (str(i), 1 + i % 7) for i in range(60)
    ]


def test_what_is_wrong_with_the_run_is_said_before_anything_is_written(batch, scripted, dead_address):
    good = line("a").encode()
    for content, flags, cause in [
        (good, ["--url", dead_address], "cannot connect"),
        (good, ["--url", scripted.url], "needs an API key"),
        (good, ["--url", scripted.url, "--model=other"], "give one"),
        (good, ["--url", scripted.url, "-o", "in.jsonl"], "would be lost"),
        (good, ["--url", scripted.url, "-i", "missing"], "no file missing"),
        (line("a").encode("utf-16"), ["--url", scripted.url], "UTF-16"),
    ]:
        process, results = batch(content, *flags)
        assert process.returncode != 0 and cause in process.stderr
        assert results is None


def test_pipes_and_an_interrupt(build_dir, scripted):
    endless = line("endless", {"prompt": "a", "max_tokens": 8000, "n": 128, "ignore_eos": True}, "/v1/completions")
    command = [build_dir / "bin/baton", "batch", "-i", "-", "-o", "-", "--url", scripted.url, "--api-key=secret"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        print(line("quick"), file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["custom_id"] == "quick"
        # Only now, because it fills the pool.
        print(endless, file=process.stdin)
        process.stdin.close()
        wait_for(lambda: scripted.router.metrics()("vllm:num_requests_running") == 1)
        process.send_signal(signal.SIGINT)
        assert process.stdout.read() == ""
    assert process.returncode == 128 + signal.SIGINT
    scripted.wait_idle()
