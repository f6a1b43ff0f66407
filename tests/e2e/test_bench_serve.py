"""`baton bench serve`, against real clusters and against a mock whose chunks are known."""

import contextlib
import json
import os
import pty
import re
import shutil
import signal
import ssl
import statistics
import subprocess
import threading
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.e2e.cluster import wait_for
from tests.e2e.mock_openai import WORD, MockOpenAi
from tests.e2e.traffic import TINY_CONFIG

SMALL = ["--num-prompts=4", "--input-len=8", "--output-len=3"]
KEY = "open sesame"


@pytest.fixture
def start(build_dir, tmp_path):
    """Starts a run in an empty folder, and ends it with the test."""
    with contextlib.ExitStack() as stack:

        def start(url, *flags, env=None, stderr=subprocess.PIPE):
            command = [build_dir / "bin/baton", "bench", "serve", f"--url={url}", *map(str, flags)]
            env = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")} | (env or {})
            process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True, cwd=tmp_path, env=env)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def finish(process, code=0):
    out, err = process.communicate(timeout=200)
    assert process.returncode == code, err
    return out, err


@pytest.fixture
def bench(start):
    """Runs to the end, and returns the JSON."""

    def run(url, *flags, code=0, env=None):
        return json.loads(finish(start(url, "--json", "--save-detailed", *flags, env=env), code)[0])

    return run


@pytest.fixture
def refusal(start):
    def run(url, *flags, code=1, env=None):
        out, err = finish(start(url, *flags, env=env), code)
        assert not out
        return err

    return run


@pytest.fixture(scope="module")
def start_dummy(start_cluster, tmp_path_factory):
    def start(config, files=(), **options):
        model = tmp_path_factory.mktemp("dummy")
        (model / "config.json").write_text(json.dumps(TINY_CONFIG | config))
        for file in files:
            shutil.copy(file, model)
        flags = ["--load-format=dummy", "--device=cpu", "--threads=1", "--block-size=16", "--max-model-len=512"]
        return start_cluster(model, workers=flags, **options)

    return start


@pytest.fixture(scope="module")
def bare(start_dummy):
    """A split cluster with a tiny vocabulary and no tokenizer."""
    with start_dummy({}) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def worded(start_dummy, default_model):
    """One worker with a real tokenizer and chat template, behind a key."""
    vocabulary = json.loads((default_model / "config.json").read_text())["vocab_size"]
    files = default_model.glob("tokenizer*")
    with start_dummy({"vocab_size": vocabulary}, files, prefill=[], router=[f"--api-key={KEY}"]) as cluster:
        yield cluster


@pytest.fixture(params=["http", "grpc"])
def url_of(request):
    return lambda cluster: cluster.url if request.param == "http" else f"grpc://{cluster.grpc_address}"


def column(point, name):
    return [request[name] for request in point["requests"]]


def samples_ms(request):
    """The definitions of docs/benchmarking.md."""
    times, sizes = np.array(request["chunk_times"]) * 1e3, np.array(request["chunk_tokens"])
    sent = request["sent"] * 1e3
    return {
        "ttft": [times[0] - sent],
        "e2el": [times[-1] - sent],
        "tpot": [(times[-1] - times[0]) / (request["output_tokens"] - 1)],
        "itl": np.repeat(np.diff(times) / sizes[1:], sizes[1:]),
        "chunk_gap": np.diff(times),
        "client_queue_time": [sent - request["arrival"] * 1e3],
    }


def check_statistics(point, percentiles=(90, 99)):
    samples = [samples_ms(request) for request in point["requests"]]
    for metric in samples[0]:
        values = [float(value) for sample in samples for value in sample[metric]]
        expected = {"mean": statistics.fmean(values), "median": statistics.median(values), "max": max(values)}
        expected |= {"std": statistics.pstdev(values)} | {f"p{p}": np.percentile(values, p) for p in percentiles}
        assert {name: point[f"{name}_{metric}_ms"] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert point["duration"] == max(column(point, "ended"))
    assert point["output_throughput"] == pytest.approx(sum(column(point, "output_tokens")) / point["duration"])
    assert point["request_throughput"] == pytest.approx(len(samples) / point["duration"])


def hang_after_two_tokens(handler, _):
    handler.start_stream()
    handler.tokens(1, 1)
    handler.tokens(1, 2)
    handler.server.closing.wait()


def test_a_sweep_has_exact_lengths_and_agrees_with_the_router(bench, bare, url_of):
    before = bare.router.metrics()
    flags = ["--num-prompts=6", "--random-input-len=50", "--random-output-len=9", "--vocab-size=200"]
    result = bench(url_of(bare), *flags, "--max-concurrency=1,3", "--num-warmups=2")
    assert (result["format_version"], result["prompt_format"], result["interrupted"]) == (1, "ids", False)
    assert [point["max_concurrent_requests"] for point in result["points"]] == [1, 3]
    for point in result["points"]:
        assert column(point, "input_tokens") == [50] * 6
        assert [sum(sizes) for sizes in column(point, "chunk_tokens")] == [9] * 6
        assert (point["completed"], point["failed"], point["total_cached_tokens"]) == (6, 0, 0)

    # Both points, the warm-up and the probe.
    for name, tokens in [("vllm:prompt_tokens_total", 14 * 50 + 1), ("vllm:generation_tokens_total", 14 * 9 + 1)]:
        wait_for(lambda name=name, tokens=tokens: bare.router.metrics()(name) - before(name) >= tokens, name)
        assert bare.router.metrics()(name) - before(name) == tokens


def test_only_a_repeated_seed_finds_its_prompts_in_the_cache(bench, bare):
    def run(*flags):
        return bench(bare.url, "--num-prompts=2", "--input-len=33", "--output-len=1", *flags)["points"][0]

    assert [run()["total_cached_tokens"], run()["total_cached_tokens"], run("--seed=7")["total_cached_tokens"]] == [
        0
    ] * 3
    again = run("--seed=7")
    assert again["total_cached_tokens"] == 64
    assert any("--seed" in warning for warning in again["warnings"])


def test_shared_prefixes_hit_the_cache(bench, bare, url_of):
    shape = [f"--prefix-repetition-{flag}" for flag in ("prefix-len=32", "suffix-len=20", "num-prefixes=2")]
    flags = ["--dataset-name=prefix_repetition", *shape, "--output-len=2", "--num-prompts=6", "--max-concurrency=1"]
    assert sorted(column(bench(url_of(bare), *flags)["points"][0], "cached_tokens")) == [0, 0, 32, 32, 32, 32]


def test_later_turns_quote_the_real_answer(bench, worded, url_of):
    flags = ["--multi-turn", "--num-prompts=1", "--input-len=16", "--per-turn-input-len=15", "--output-len=33"]
    point = bench(url_of(worded), f"--api-key={KEY}", *flags)["points"][0]
    assert column(point, "input_tokens") == [16, 64, 112]
    # Made-up answers would stop each hit at the end of the last prompt.
    assert column(point, "cached_tokens") == [0, 48, 96]


def test_a_trace_keeps_its_lengths_times_and_prefixes(bench, bare, tmp_path):
    rows = [(500, 40, 3, [1, 2, 3]), (510, 600, 1, None), (520, 50, 4, [1, 2, 4, 5]), (600, 20, 5, None)]
    names = ("timestamp", "input_length", "output_length", "hash_ids")
    lines = [json.dumps(dict(zip(names, row, strict=True))) for row in rows]
    (tmp_path / "trace").write_text("\ufeff" + "\r\n".join(lines))
    result = bench(bare.url, "--dataset-path=trace", "--timed-trace-chunk-hash-size=16", "--max-concurrency=1")
    point = result["points"][0]
    assert result["skipped_rows"] == 1
    assert column(point, "arrival") == pytest.approx([0, 0.02, 0.1])
    assert column(point, "input_tokens") == [40, 50, 20]
    assert column(point, "output_tokens") == [3, 4, 5]
    assert column(point, "cached_tokens") == [0, 32, 0]


@pytest.mark.parametrize(
    ("name", "rows"), [("mooncake_conversation_trace.jsonl", 12031), ("AzureLLMInferenceTrace_conv.csv", 19366)]
)
def test_published_traces(bench, shared_data, name, rows):
    with MockOpenAi() as server:
        result = bench(server.url, f"--dataset-path={shared_data}/traces/{name}", "--num-prompts=3", "--no-self-timed")
    assert result["workload"]["rows"] == rows
    assert sorted(len(body["prompt"]) for body in server.bodies) == sorted(column(result["points"][0], "input_tokens"))


def test_text_is_about_a_token_a_word_and_chats_grow(bench, worded, url_of):
    flags = [f"--api-key={KEY}", "--num-prompts=2", "--input-len=100", "--output-len=4"]
    point = bench(url_of(worded), *flags, "--prompt-format=text")["points"][0]
    assert column(point, "input_tokens") == [100, 100]

    backend = "grpc-chat" if url_of(worded).startswith("grpc") else "openai-chat"
    point = bench(url_of(worded), *flags, f"--backend={backend}", "--multi-turn", "--max-concurrency=1")["points"][0]
    assert column(point, "output_tokens") == [4] * 6
    assert all(100 < growth < 150 for growth in np.diff([0, *column(point, "input_tokens")[:3]]))


def test_a_wrong_key_name_or_length_shows_before_the_run(refusal, worded, url_of):
    url, env = url_of(worded), {"BATON_API_KEY": KEY}
    assert "--api-key" in refusal(url, *SMALL)
    assert "nonesuch" in refusal(url, *SMALL, "--model=nonesuch", env=env)
    assert "top_p is 2" in refusal(url, *SMALL, "--top-p=2", env=env)
    assert "1,152 tokens but the model's limit is 512" in refusal(worded.url, env=env)


def test_grpc_explains_failures(bench, bare):
    point = bench(f"grpc://{bare.grpc_address}", "--num-prompts=3", code=1)["points"][0]
    [failure] = point["failures"]
    assert failure["count"] == 3
    assert re.match("gRPC INVALID_ARGUMENT: .*512", failure["example"])


def test_ctrl_c_frees_a_real_cluster(start, bare, url_of):
    process = start(url_of(bare), "--json", "--input-len=8", "--output-len=500", "--max-concurrency=2,4")
    wait_for(lambda: bare.router.metrics()("vllm:num_requests_running") == 2)
    process.send_signal(signal.SIGINT)
    result = json.loads(finish(process, 130)[0])
    assert result["interrupted"]
    assert [point["failed"] for point in result["points"]] == [0]
    bare.wait_idle()


@pytest.mark.parametrize("backend", ["openai", "openai-chat"])
@pytest.mark.parametrize("chunked", [True, False])
def test_statistics_of_known_chunks(bench, backend, chunked):
    with MockOpenAi(chunk_sizes=[2, 1, 5, 3], chunked=chunked) as server:
        flags = ["--num-prompts=20", "--input-len=8", "--output-len=12", "--metric-percentiles=25,99.9"]
        point = bench(server.url, f"--backend={backend}", *flags, "--request-rate=500")["points"][0]
    assert column(point, "chunk_tokens") == [[2, 1, 5, 3, 1]] * 20
    assert column(point, "arrival")[-1] == pytest.approx(20 / 500)
    assert all(request["sent"] >= request["arrival"] for request in point["requests"])
    check_statistics(point, (25, 99.9))


def test_chunk_sizes_are_estimated_where_the_server_gives_none(bench):
    with MockOpenAi(chunk_sizes=[3, 3], running_usage=False) as server:
        point = bench(server.url, *SMALL, "--output-len=6")["points"][0]
    assert column(point, "chunk_tokens") == [[3, 3]] * 4
    assert any("estimate" in warning for warning in point["warnings"])


def test_goodput_counts_requests_within_every_limit(bench):
    def behave(handler, index):
        handler.server.closing.wait(0.1 * (index % 2))
        handler.answer()

    with MockOpenAi(behave) as server:
        point = bench(server.url, *SMALL, "--goodput", "ttft:80", "tpot:1000")["points"][0]
    samples = [samples_ms(request) for request in point["requests"]]
    assert point["good"] == sum(s["ttft"][0] <= 80 and s["tpot"][0] <= 1000 for s in samples)
    assert point["request_goodput"] == pytest.approx(point["good"] / point["duration"])


def test_requests_are_as_asked_distinct_and_on_kept_connections(bench):
    extra = {"priority": 3, "stream_options": {"continuous_usage_stats": None}}
    flags = ["--temperature=0", "--top-k=5", f"--extra-body={json.dumps(extra)}", "--api-key=k", "--header=X-Team=a,b"]
    sweep = ["--sweep-max-concurrency=1,2", "--sweep-num-prompts-factor=3", "--num-warmups=1"]
    both = threading.Barrier(2, timeout=100)

    def behave(handler, index):
        # The second point's first two. Otherwise a slow client could have each answer before its next request.
        if index in (4, 5):
            both.wait()
        handler.answer()

    with MockOpenAi(behave, prefix="/team", models=[{"id": "first"}, {"id": "second"}]) as server:
        result = bench(f"{server.url}/v1/", *flags, *sweep, "--input-len=8", "--output-len=3")
    assert [point["completed"] for point in result["points"]] == [3, 6]
    assert len({tuple(body.pop("prompt")[:2]) for body in server.bodies}) == 10
    fixed = {"model": "first", "stream": True, "stream_options": {"include_usage": True}, "ignore_eos": True}
    assert server.bodies == [fixed | {"max_tokens": 3, "temperature": 0, "top_k": 5, "priority": 3}] * 10
    assert {(headers["Authorization"], headers["X-Team"]) for headers in server.headers} == {("Bearer k", "a,b")}
    assert len(server.connections) == 2


def test_a_chat_quotes_the_answers(bench):
    with MockOpenAi() as server:
        bench(server.url, *SMALL, "--num-prompts=1", "--multi-turn", "--endpoint=/v1/chat/completions")
    first, second, third = (body["messages"] for body in server.bodies)
    assert third[:3] == second
    assert second[:2] == [*first, {"role": "assistant", "content": WORD * 3}]


def test_an_open_loop_holds_hundreds_of_streams_at_once(bench):
    """The server answers nothing until every request has come."""
    everyone = threading.Barrier(300, timeout=100)

    def behave(handler, _):
        everyone.wait()
        handler.answer()

    with MockOpenAi(behave) as server:
        point = bench(server.url, *SMALL, "--num-prompts=300", "--request-rate=1000")["points"][0]
    assert (point["completed"], point["max_concurrent_requests"]) == (300, 300)


@pytest.mark.parametrize(("vocabulary", "note"), [(32000, None), (300, "ids below 256"), (0, "prompts are text")])
def test_prompts_fall_back_to_what_the_server_takes(bench, vocabulary, note):
    with MockOpenAi(vocabulary=vocabulary) as server:
        result = bench(server.url, *SMALL)
    assert result["points"][0]["completed"] == 4
    assert [note in text for text in result["notes"]] == [True] * bool(note)


def test_a_server_with_no_list_of_models_needs_a_name(bench, refusal):
    with MockOpenAi(models=None) as server:
        assert "name the model with --model" in refusal(server.url, *SMALL)
        assert bench(server.url, *SMALL, "--model=a", "--served-model-name=b")["model_id"] == "b"


def test_a_connection_that_was_closed_while_idle_is_no_failure(bench):
    def behave(handler, _):
        handler.answer()
        handler.close_connection = True

    with MockOpenAi(behave) as server:
        assert bench(server.url, *SMALL, "--max-concurrency=1")["points"][0]["completed"] == 4


def test_every_failure_is_counted_and_explained(start, tmp_path):
    def behave(handler, index):
        if index < 2:
            handler.reply(429, {"error": {"message": f"{index + 1000:,} wait \x1b[2J"}})
        elif index == 2:
            handler.reply(200, {"choices": [{"text": "all at once"}]})
        elif index == 3:
            handler.answer()
        elif index == 4:
            hang_after_two_tokens(handler, index)
        elif index == 5:
            handler.wfile.write(b"SSH-2.0-OpenSSH\r\n\r\n")
        else:
            handler.start_stream()
            handler.tokens(1, 1)
            if index == 6:
                handler.event([], error={"message": "worker lost"})
                handler.write(b"")
            handler.close_connection = True

    with MockOpenAi(behave) as server:
        flags = ["--num-prompts=8", "--max-concurrency=1", "--request-timeout-sec=5", "--result-filename=r.json"]
        out, _ = finish(start(server.url, *SMALL, *flags))
    [point] = json.loads((tmp_path / "r.json").read_text())["points"]
    assert (point["completed"], point["failed"], point["total_output_tokens"]) == (1, 7, 3)
    causes = ["HTTP 429: 1,000 wait", "not a stream", "--request-timeout-sec", "not HTTP", "worker lost", "the middle"]
    for failure, count, cause in zip(point["failures"], [2, 1, 1, 1, 1, 1], causes, strict=True):
        assert failure["count"] == count
        assert cause in failure["example"]
        assert cause in out
    assert "\x1b" not in out


def read_until(terminal, pattern):
    shown = b""
    while not re.search(pattern, shown):
        shown += os.read(terminal, 4096)
    return shown


def test_a_terminal_gets_a_bar_and_ctrl_c_reports_what_came(start, tmp_path):
    terminal, other_end = pty.openpty()
    with MockOpenAi(lambda h, i: h.answer() if i < 2 else hang_after_two_tokens(h, i)) as server:
        flags = ["--max-concurrency=1,2", "--result-dir=new/folder", "--save-detailed", "--plot-timeline"]
        process = start(server.url, *SMALL, *flags, stderr=other_end)
        read_until(terminal, rb"\[#{10} {10}\] 2/4, 1 running")
        process.send_signal(signal.SIGINT)
        out, _ = finish(process, 130)
    os.close(terminal)
    os.close(other_end)
    assert "2 completed, 0 failed, 1 unfinished" in out
    assert "Time to first token" in out
    [file] = (tmp_path / "new/folder").glob("openai-*.json")
    assert [column(point, "outcome") for point in json.loads(file.read_text())["points"]] == [
        ["completed", "completed", "unfinished"]
    ]
    assert "interrupted" in file.with_suffix(".html").read_text()


def test_a_pipe_gets_no_bar_and_no_file_appears_unasked(start, tmp_path):
    with MockOpenAi() as server:
        out, err = finish(start(server.url, *SMALL, "--max-concurrency", 1, 2, "--percentile-metrics=e2el"))
    assert "running" not in out + err
    assert (out.count("End to end"), out.count("Between tokens")) == (2, 0)
    assert re.search(r"^Load .* Output tokens/s .*\n1 at once .*\n2 at once ", out, re.MULTILINE)
    assert not list(tmp_path.iterdir())


def test_it_warns_when_it_was_held_up_itself(start):
    held = threading.Event()

    def behave(handler, _):
        held.wait()
        handler.answer()

    with MockOpenAi(behave) as server:
        process = start(server.url, *SMALL, "--json", "--request-rate=100")
        stat = Path(f"/proc/{process.pid}/stat")
        wait_for(lambda: len(server.bodies) == 4 and stat.read_text().split()[2] == "S")
        process.send_signal(signal.SIGSTOP)
        held.wait(0.5)
        process.send_signal(signal.SIGCONT)
        held.set()
        out, err = finish(process)
    assert "warning: the load generator was a bottleneck" in err
    assert json.loads(out)["points"][0]["generator"]["was_bottleneck"]


def test_the_report_stands_alone_and_escapes_text(bench, tmp_path):
    text = "</title><script>alert('&\"')</script>"
    with MockOpenAi(lambda h, i: h.answer() if i else h.reply(500, text.encode()), models=[{"id": text}]) as server:
        bench(server.url, *SMALL, "--max-concurrency=1,2", f"--label={text}", f"--metadata=a={text}", "--html=r.html")
    page = ElementTree.fromstring((tmp_path / "r.html").read_text())
    assert not {element.tag for element in page.iter()} & {"script", "link", "img", "a"}
    assert not any(name in ("src", "href") for element in page.iter() for name in element.attrib)
    assert [text in cell.text for cell in page.iter("td")].count(True) == 3
    assert page.find("head/title").text.endswith(text)

    first_token, between_tokens, *timelines = page.iter("svg")
    assert [len(chart.findall("circle")) for chart in (first_token, between_tokens)] == [4, 4]
    assert [len(timeline.findall("g/rect[@class='streaming']")) for timeline in timelines] == [3, 4]
    assert len(timelines[0].findall("g/rect[@class='failed']")) == 1


@pytest.mark.skipif(not shutil.which("openssl"), reason="there is no openssl to make a certificate")
def test_https_checks_the_certificate(bench, refusal, tmp_path):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", "key", "-out", "cert"], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    trust = dict.fromkeys(["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"], str(tmp_path / "cert"))
    with MockOpenAi(tls=tls) as server:
        assert re.search("certificate verify failed.*--insecure", refusal(server.url, *SMALL))
        assert "certificate verify failed" in refusal(server.url.replace("127.0.0.1", "localhost"), *SMALL, env=trust)
        assert bench(server.url, *SMALL, env=trust)["points"][0]["completed"] == 4
        assert bench(server.url, *SMALL, "--insecure")["points"][0]["completed"] == 4


def test_it_can_wait_for_a_server_to_start(start, refusal):
    class Starting(MockOpenAi):
        def verify_request(self, *_):
            self.connections.append(None)
            return len(self.connections) > 3

    with Starting() as server:
        assert "--ready-check-timeout-sec" in refusal(server.url, *SMALL)
        finish(start(server.url, *SMALL, "--ready-check-timeout-sec=100"))


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_nothing_listens(refusal, dead_address, scheme):
    assert re.search(f"{scheme}://{dead_address}: .*refused.*check --url", refusal(f"{scheme}://{dead_address}"))


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        ("--url=ftp://127.0.0.1", 2, "--url is 'ftp://127.0.0.1' but must be an address"),
        ("--num-prompts=0", 2, "--num-prompts is '0'"),
        ("--extra-body=[]", 2, "must be a JSON object"),
        ('--extra-body={"max_tokens":1}', 2, "must leave max_tokens to the workload"),
        ("--request-rate=1,0", 1, "--request-rate is '0'"),
        ("--max-concurrency=2.5", 1, "--max-concurrency is '2.5'"),
        ("--goodput=ttft", 1, "as in ttft:500"),
        ("--goodput=speed:1", 1, "the metrics are ttft, tpot"),
        ("--metric-percentiles=101", 1, "between 0 and 100"),
        ("--backend=grpc", 1, "needs grpc://"),
        ("--backend=openai --endpoint=/v1/chat/completions", 1, "does not go with"),
        ("--backend=openai-chat --prompt-format=ids", 1, "a chat takes only text"),
        ("--api-key=a\nb", 1, "the API key holds a character"),
        ("--prefix-repetition-prefix-len=5", 1, "is for --dataset-name prefix_repetition"),
        ("--multi-turn-num-turns=2", 1, "needs --multi-turn"),
        ("--dataset-path=absent.csv", 1, "cannot read absent.csv"),
        ("--dataset-path=bad.csv", 1, "bad.csv: line 3: ContextTokens is 'many'"),
        ("--dataset-path=bad.csv --self-timed --request-rate=1", 1, "not both"),
        ("--html=bad.csv/report.html", 1, "cannot write bad.csv/report.html"),
    ],
)
def test_bad_flags_are_refused_before_any_request(refusal, dead_address, tmp_path, flags, code, message):
    (tmp_path / "bad.csv").write_text("TIMESTAMP,ContextTokens,GeneratedTokens\n0,1,1\n1,many,1\n")
    assert message in refusal(f"http://{dead_address}", *flags.split(" "), code=code)
