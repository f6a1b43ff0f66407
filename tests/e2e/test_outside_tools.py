"""An evaluation harness and a load generator, unmodified. They are large, so each is skipped unless it is on PATH."""

import json
import shutil
import subprocess

import pytest

QUESTIONS = [
    {"text": "The capital of France is", "choices": ["Paris", "a banana", "Tokyo"], "label": 0},
    {"text": "One, two, three, four,", "choices": ["green", "five", "ninety"], "label": 1},
    {"text": "Water freezes and turns into", "choices": ["music", "Monday", "ice"], "label": 2},
]


def run(program, *arguments, folder):
    if shutil.which(program) is None:
        pytest.skip(f"{program} is not on PATH")
    result = subprocess.run([program, *map(str, arguments)], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_lm_eval_scores_a_local_task_by_log_likelihoods(cluster, tmp_path):
    (tmp_path / "questions.jsonl").write_text("\n".join(map(json.dumps, QUESTIONS)))
    task = {
        "task": "local",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "questions.jsonl"}, "cache_dir": "cache"},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "text",
        "doc_to_choice": "choices",
        "doc_to_target": "label",
        "metric_list": [{"metric": "acc"}],
    }
    (tmp_path / "local.yaml").write_text(json.dumps(task))
    model = ["--model=local-completions", f"--model_args=model={cluster.model},base_url={cluster.url}/v1/completions"]
    run("lm_eval", *model, "--include_path=.", "--tasks=local", "--batch_size=4", "--output_path=out", folder=tmp_path)
    (report,) = tmp_path.glob("out/**/results*.json")
    assert json.loads(report.read_text())["results"]["local"]["acc,none"] == 1


def test_aiperf_streams_chats(cluster, tmp_path):
    server = ["--model", cluster.model, "--url", cluster.url, "--endpoint-type=chat", "--streaming"]
    load = ["--request-count=8", "--concurrency=2", "--isl=32", "--osl=8", "--extra-inputs=ignore_eos:true"]
    output = ["--use-server-token-count", "--no-gpu-telemetry", "--ui-type=none", "--artifact-dir=out"]
    run("aiperf", "profile", *server, *load, *output, folder=tmp_path)
    report = json.loads((tmp_path / "out/profile_export_aiperf.json").read_text())
    assert (report["request_count"]["avg"], report["output_sequence_length"]["avg"]) == (8, 8)
