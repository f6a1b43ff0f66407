"""A worker that cannot start says why, and workers that must not exchange KV never do."""

import contextlib
import json
import socket
import subprocess

import httpx
import pytest

from tests.conformance.hub.mock_hub import REPO, MockHub
from tests.e2e.cluster import wait_for


@pytest.fixture
def model(default_model, tmp_path):
    """A folder of links to the default model, in which a test replaces files."""
    folder = tmp_path / "model"
    folder.mkdir()
    for file in default_model.iterdir():
        (folder / file.name).symlink_to(file)
    return folder


def replace(file, content):
    file.unlink()
    file.write_bytes(content)


def edit_config(model, **fields):
    config = model / "config.json"
    replace(config, json.dumps({**json.loads(config.read_text()), **fields}).encode())


@pytest.fixture(params=["prefill", "decode"])
def refusal(request, build_dir, model):
    """Runs a worker that must exit with an error, not a crash, and returns its last line."""

    def refusal(*flags):
        command = [build_dir / "bin" / f"baton-{request.param}", "--model", model, "--port=0", "--metrics-port=0"]
        result = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=60)
        assert result.returncode == 1, result.stderr
        return result.stderr.strip().splitlines()[-1]

    return refusal


def test_a_truncated_checkpoint(refusal, model):
    weights = model / "model.safetensors"
    with weights.open("rb") as file:
        replace(weights, file.read(1_000_000))
    message = refusal()
    assert "model.safetensors" in message and "truncated" in message


def test_a_checkpoint_of_another_shape(refusal, model):
    edit_config(model, intermediate_size=1024)
    assert "model.layers.0.mlp.gate_proj.weight" in refusal()


def test_an_unsupported_architecture(refusal, model):
    edit_config(model, architectures=["MambaForCausalLM"], model_type="mamba")
    assert "MambaForCausalLM" in refusal()


def test_an_unsupported_quantisation(refusal, model):
    edit_config(model, quantization_config={"quant_method": "bitsandbytes"})
    assert "bitsandbytes" in refusal()


def test_a_quantisation_without_its_settings(refusal, model):
    edit_config(model, quantization_config={"quant_method": "awq"})
    assert "quantization_config.group_size is missing" in refusal()


@pytest.mark.parametrize(
    ("fields", "cause", "downloads"),
    [
        ({"architectures": ["MambaForCausalLM"], "model_type": "mamba"}, "MambaForCausalLM", False),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "bitsandbytes", False),
        ({}, "model.safetensors", True),
    ],
)
def test_only_a_supported_model_has_its_weights_downloaded(build_dir, model, tmp_path, fields, cause, downloads):
    edit_config(model, **fields)
    replace(model / "model.safetensors", b"no weights")
    with contextlib.closing(MockHub()) as hub:
        hub.publish({file.name: file.read_bytes() for file in model.iterdir() if file.is_file()})
        command = [build_dir / "bin/baton-decode", "--model", REPO, "--port=0", "--metrics-port=0"]
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "cache")}
        result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and cause in result.stderr.strip().splitlines()[-1], result.stderr
    assert bool(hub.downloads()) == downloads


def test_a_model_too_large_for_memory(refusal, model, device):
    edit_config(model, hidden_size=36864, intermediate_size=131072, num_hidden_layers=500, head_dim=64)
    assert "too large for memory" in refusal("--load-format=dummy", f"--device={device}")


def test_a_cache_too_large_for_memory(refusal, device):
    assert "--kv-cache-tokens is 2,000,000,000" in refusal("--kv-cache-tokens=2000000000", f"--device={device}")


def test_a_length_beyond_the_models(refusal):
    assert "--max-model-len is 9,000 but the model's config.json allows 8,192" in refusal("--max-model-len=9000")


def test_a_gpu_that_is_not_there(refusal):
    assert "--device cuda:99" in refusal("--device=cuda:99")


@pytest.mark.parametrize("flag", ["--port", "--metrics-port"])
def test_a_busy_port(refusal, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = refusal(f"{flag}={port}")
    assert str(port) in message and flag in message and "in use" in message


def test_workers_with_different_weights_are_never_paired(start_cluster):
    with start_cluster(prefill=[["--load-format=dummy"]]) as cluster:
        body = {"prompt": "The capital of France is", "max_tokens": 2, "temperature": 0, "return_trace": True}
        reply = httpx.post(f"{cluster.url}/v1/completions", json=body, timeout=60).json()
        assert reply["choices"][0]["text"].startswith(" Paris")
        assert reply["trace"]["prefill_worker"] is None
        assert "weights" in cluster.router.log.read_text()


def test_a_client_that_leaves_during_prefill_frees_both_workers(start_cluster):
    with start_cluster(workers=["--device=cpu", "--max-num-batched-tokens=32"]) as cluster:
        body = json.dumps({"prompt": list(range(100, 8000)), "max_tokens": 1})
        with socket.create_connection(("127.0.0.1", cluster.router.ports["port"])) as client:
            head = f"POST /v1/completions HTTP/1.1\r\nHost: test\r\nContent-Length: {len(body)}\r\n\r\n"
            client.sendall((head + body).encode())
            wait_for(lambda: cluster.prefill[0].metrics()("baton_steps_total") > 0, "the first chunk")
        cluster.wait_idle()
        assert cluster.prefill[0].metrics()("baton_computed_tokens_total") < 4000
        assert cluster.decode[0].metrics()("baton_computed_tokens_total") == 0
