"""`baton bench plan`. How near its times come to real ones is for tests/bench/plan_accuracy.py to show."""

import json
import os
import random
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

EXAMPLE = Path(__file__).parents[2] / "docs/costs/h100-llama-8b.json"
COSTS = f"--costs={EXAMPLE}"
LOAD = ["--request-rate=20", "--num-prompts=200", "--input-len=4000", "--output-len=40", "--kv-cache-tokens=64k"]
KEY = "open sesame"


@pytest.fixture
def run(build_dir, tmp_path):
    def run(*flags, code=0, command="plan"):
        env = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
        arguments = [build_dir / "bin/baton", "bench", command, *map(str, flags)]
        result = subprocess.run(arguments, capture_output=True, text=True, cwd=tmp_path, env=env, timeout=200)
        assert result.returncode == code, result.stderr
        return result

    return run


@pytest.fixture
def plan(run):
    return lambda *flags, **options: json.loads(run("--json", *flags, **options).stdout)


def write_trace(path, rows):
    path.write_text("".join(json.dumps(row) + "\r\n" for row in rows))
    return f"--dataset-path={path}"


def size(fleet):
    return fleet["prefill_workers"] + fleet["decode_workers"]


@pytest.mark.parametrize(("limits", "is_split"), [(["ttft:400", "tpot:60"], False), (["ttft:900", "itl:20"], True)])
def test_the_search_agrees_with_trying_every_fleet(plan, limits, is_split):
    flags = [COSTS, *LOAD, "--disaggregation=always", "--goodput", *limits]
    best = plan(*flags, "--max-workers=8")["recommended"]
    counts = ",".join(map(str, range(1, size(best) + 1)))
    every = plan(*flags, f"--prefill-workers=0,{counts}", f"--decode-workers={counts}")
    assert size(best) == min(size(fleet) for fleet in every["fleets"] if fleet["attainment"] >= 0.9) > 1
    assert best == every["recommended"]
    assert (best["prefill_workers"] > 0) == is_split


def test_every_output_says_that_it_is_simulated_and_keeps_text_as_text(run, tmp_path):
    description = "<script>alert(1)</script> \x1b[2J"
    costs = json.loads(EXAMPLE.read_text()) | {"description": description}
    (tmp_path / "costs.json").write_text("\ufeff" + json.dumps(costs, indent=1), newline="\r\n")
    out = run("--costs=costs.json", *LOAD, "--goodput=ttft:400", "--html=p.html", "--result-filename=p.json").stdout
    assert "simulation" in out.splitlines()[0] and "in simulation" in out.splitlines()[-1]
    assert "derived, not fitted" in out and "\x1b" not in out

    report = json.loads((tmp_path / "p.json").read_text())
    assert report["simulated"] and all(fleet["simulated"] for fleet in report["fleets"])
    assert report["costs"]["description"] == description

    page = ElementTree.fromstring((tmp_path / "p.html").read_text().replace("\x1b", ""))
    assert page.find(".//script") is None and page.findtext(".//h1").startswith("Simulated")
    charts = page.findall(".//svg")
    assert len(charts) == 3 and all("(simulated)" in "".join(chart.itertext()) for chart in charts)
    assert len(charts[0].findall("circle")) == len(report["fleets"])


def test_limits_that_no_fleet_meets_end_in_an_error_after_the_report(run):
    result = run(COSTS, *LOAD, "--goodput=ttft:1", "--max-workers=3", "--json", code=1)
    assert "no fleet of up to 3 workers keeps 90% of the requests within ttft 1 ms" in result.stderr
    assert json.loads(result.stdout)["recommended"] is None


def test_a_trace_is_played_to_its_end_at_the_scaled_rate(plan, tmp_path):
    rows = [{"timestamp": 1000 * i, "input_length": 20, "output_length": 1} for i in range(1201)]
    trace = write_trace(tmp_path / "trace.jsonl", [*rows, {"timestamp": 0, "input_length": 200_000}])
    report = plan(COSTS, trace, "--decode-workers=1", "--rate-scale=4")
    [fleet] = report["fleets"]
    assert fleet["completed"] == 1201
    assert fleet["duration"] == pytest.approx(300, abs=0.1)
    assert any("1 of the trace's rows are skipped" in note for note in report["notes"])


def test_a_signal_stops_a_long_simulation(build_dir):
    flags = [COSTS, "--decode-workers=1", "--num-prompts=9000", "--output-len=10k", "--max-concurrency=1"]
    with subprocess.Popen([build_dir / "bin/baton", "bench", "plan", *flags], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 128 + signal.SIGINT
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--decode-workers=1"], "there are no costs"),
        (["--costs=absent.json", "--decode-workers=1"], "absent.json"),
        ([f"--costs={EXAMPLE.parents[1] / 'planning.md'}", "--decode-workers=1"], "planning.md"),
        (["--url={dead}"], "--url needs --save-costs"),
        (["--url={dead}", "--save-costs=costs.json"], "check --url"),
        (["--url=grpc://{dead}", "--save-costs=costs.json"], "must be the router's HTTP address"),
        (["--url={dead}", COSTS], "give --costs or --url, not both"),
        (["--costs=costs.json", "--decode-workers=1", "--html=./costs.json"], "would overwrite the costs"),
        ([COSTS], "give latency limits"),
        ([COSTS, "--goodput=ttft:500"], "there is no load to plan for"),
        ([COSTS, "--goodput=ttft:500", "--request-rate=1,2"], "a plan is for one load"),
        ([COSTS, "--prefill-workers=1"], "--prefill-workers needs --decode-workers"),
        ([COSTS, "--decode-workers=2,0"], "--decode-workers holds '0' but each must be a whole number from 1"),
        ([COSTS, "--decode-workers=1", "--rate-scale=2"], "--rate-scale needs"),
        ([COSTS, "--decode-workers=1", "--kv-cache-tokens=2k", "--max-model-len=4k"], "a pool holds 2,000 tokens"),
        ([COSTS, "--decode-workers=1", "--host-cache-tokens=1m"], "--host-tokens-per-second together"),
        ([COSTS, "--decode-workers=1", "--request-rate=1e-9"], "days but at most 30 can be simulated"),
        ([COSTS, "--decode-workers=1", "--output-len=120k"], "120,000,000 output tokens"),
        ([COSTS, "--decode-workers=4000", "--kv-cache-tokens=1000m"], "blocks but at most"),
    ],
)
def test_bad_input_is_explained(run, tmp_path, dead_address, flags, message):
    assert message in run(*(flag.replace("{dead}", dead_address) for flag in flags), code=1).stderr
    assert not list(tmp_path.iterdir())


def test_fitted_costs_simulate_the_cache_of_the_server_that_they_came_from(start_tiny, run, plan, tmp_path):
    with start_tiny("--kv-cache-tokens=65536", "--max-model-len=32768", router=[f"--api-key={KEY}"]) as cluster:
        server = [f"--url={cluster.url}", f"--api-key={KEY}"]
        out = run(*server, "--save-costs=costs.json", "--fit-seconds=0", "--max-num-batched-tokens=64").stdout
        assert "First token after 64" in out and "Step of 8 streams" in out

        generator = random.Random(0)
        rows = [
            {"timestamp": 0, "input_length": 90, "output_length": 3, "hash_ids": [a, 10 * a + generator.randint(1, 3)]}
            for a in generator.choices([1, 2, 3], k=20)
        ]
        workload = [write_trace(tmp_path / "t.jsonl", rows), "--timed-trace-chunk-hash-size=48", "--max-concurrency=1"]
        [real] = json.loads(run(*server, *workload, "--json", command="serve").stdout)["points"]

    costs = json.loads((tmp_path / "costs.json").read_text())
    assert costs["origin"] == "fitted" and costs["transfer"] is not None
    assert {"block_size": 16, "kv_cache_tokens": 65536, "max_model_len": 32768}.items() <= costs["worker"].items()
    fleet = ["--prefill-workers=1", "--decode-workers=1", "--disaggregation=always"]
    [simulated] = plan("--costs=costs.json", *workload, *fleet)["fleets"]
    assert simulated["median_ttft_ms"] > 0 and simulated["handoffs"] == 20
    assert simulated["total_cached_tokens"] == real["total_cached_tokens"] > 0


def test_an_unsplit_server_gives_no_costs_for_split_fleets(start_tiny, run, plan):
    with start_tiny("--kv-cache-tokens=65536", "--max-model-len=32768", prefill=[]) as cluster:
        load = ["--num-prompts=5", "--request-rate=1", "--goodput=ttft:1e9"]
        report = plan(f"--url={cluster.url}", "--save-costs=costs.json", "--fit-seconds=0", *load)
    assert report["costs"]["transfer"] is None and "split fleets are left out" in report["notes"][0]
    assert [size(fleet) for fleet in report["fleets"]] == [1]
    refusal = run("--costs=costs.json", "--prefill-workers=1", "--decode-workers=1", code=1).stderr
    assert "the costs have no transfer" in refusal


def test_a_server_with_two_decode_workers_is_not_measured(start_tiny, run):
    with start_tiny(prefill=[], decode=[(), ()]) as cluster:
        assert "has 2 ready decode workers" in run(f"--url={cluster.url}", "--save-costs=costs.json", code=1).stderr
