"""Several models behind each of two routers, over one fleet."""

import contextlib
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import openai
import pytest

from tests.e2e.cluster import HTTP, Service, wait_for
from tests.e2e.routers import generate_over_grpc, router_command, running_router
from tests.e2e.traffic import TINY_CONFIG, TINY_FLAGS, ask, new_request

# The twin differs from the base as a fine-tune does: in nothing that a router can see.
CONFIGS = {"base": {}, "twin": {}, "wide": {"vocab_size": 1024}, "stray": {"num_hidden_layers": 1}}
SERVED = ["base", "twin", "wide"]


@dataclass
class Fleet:
    folders: dict
    prefill: Service  # The base's.
    decode: dict
    routers: list


def status(router):
    return HTTP.get(f"{router.url}/status").json()


def start_worker(build_dir, stack, role, folder, stem, *flags):
    fixed = [*TINY_FLAGS, "--device=cpu", "--metrics-port=0", "--peer-timeout-seconds=60"]
    worker = Service([build_dir / f"bin/baton-{role}", f"--model={folder}", *fixed, *flags], stem)
    stack.callback(worker.stop)
    return worker


@pytest.fixture(scope="module")
def fleet(build_dir, tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    folders = {name: root / name for name in CONFIGS}
    for name, folder in folders.items():
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(TINY_CONFIG | CONFIGS[name]))
    with contextlib.ExitStack() as stack:
        prefill = start_worker(build_dir, stack, "prefill", folders["base"], root / "prefill")
        decode = {
            name: start_worker(build_dir, stack, "decode", folder, root / name, f"--max-model-len={500 - index}")
            for index, (name, folder) in enumerate(folders.items())
        }
        workers = [worker.wait_ready() for worker in [prefill, *decode.values()]]
        models = [f"{name}={folders[name]}" for name in SERVED] + [f"alias={folders['wide']}"]
        command = router_command(build_dir, models, workers)
        routers = [stack.enter_context(running_router(command, root / f"router{i}", workers[:-1])) for i in range(2)]
        for router in routers:
            wait_for(lambda r=router: r.metrics()("baton_workers") == len(workers), "the stray worker")
            wait_for(lambda r=router: all(model["ready"] for model in status(r)["models"]), "every model")
        yield Fleet(folders, prefill, decode, routers)


def test_each_request_goes_to_its_own_models_workers(fleet):
    def counts():
        scrapes = [router.metrics() for router in fleet.routers]
        return [scrape("vllm:generation_tokens_total", model_name=name) for scrape in scrapes for name in SERVED]

    before = counts()
    bodies = [new_request(40, model=name) for name, count in zip(SERVED, (2, 3, 4), strict=True) for _ in range(count)]
    with ThreadPoolExecutor(8) as pool:
        first, second = [pool.map(ask, [router] * len(bodies), bodies) for router in fleet.routers]
    for one, other in zip(first, second, strict=True):
        assert one.choices == other.choices and one.usage == (40, 20)
        name = one.body["model"]
        assert {reply.trace["decode_worker"] for reply in (one, other)} == {fleet.decode[name].address}
        prefills = {reply.trace["prefill_worker"] for reply in (one, other)} - {None}
        assert prefills == ({fleet.prefill.address} if name == "base" else set())
    assert [after - start for after, start in zip(counts(), before, strict=True)] == [40, 60, 80] * 2

    scrape = fleet.routers[0].metrics()
    assert scrape("baton_prefill_placements_total", model_name="twin", where="local") >= 3
    assert scrape("baton_prefill_placements_total", model_name="twin", where="remote") == 0
    wait_for(lambda: fleet.routers[0].metrics()("baton_prefix_index_blocks", model_name="wide") > 0, "the index")


def test_each_model_has_its_own_names_and_limits(fleet):
    router = fleet.routers[0]
    client = openai.OpenAI(base_url=f"{router.url}/v1", api_key="none")
    listed = [(model.id, model.root, model.max_model_len) for model in client.models.list()]
    limits = [("base", "base", 500), ("twin", "twin", 499), ("wide", "wide", 498), ("alias", "wide", 498)]
    assert listed == [(name, str(fleet.folders[source]), limit) for name, source, limit in limits]
    assert client.models.retrieve("twin").max_model_len == 499
    assert client.completions.create(model="alias", prompt=[1000], max_tokens=1).model == "wide"
    with pytest.raises(openai.BadRequestError, match="1,?000"):
        client.completions.create(model="base", prompt=[1000], max_tokens=1)

    request = {"prompt_token_ids": [5], "sampling": {"max_tokens": 1}, "return_trace": True}
    assert fleet.decode["twin"].address in generate_over_grpc(router, request | {"model": "twin"})


def test_a_request_must_name_a_model(fleet):
    router = fleet.routers[1]
    unnamed, unknown = ask(router, new_request(4)), ask(router, new_request(4, model="stray"))
    assert (unnamed.status, unknown.status) == (400, 404)
    assert all("'base', 'twin', 'wide', 'alias'" in reply.error for reply in (unnamed, unknown))
    assert "InvalidArgument" in generate_over_grpc(router, {"prompt_token_ids": [5]})
    assert "serves several" in HTTP.post(f"{router.url}/tokenize", json={"prompt": "a"}).text
    scrape = router.metrics()
    assert [scrape("baton_requests_total", model_name="", code=code) for code in ("400", "404")] == [2, 1]


def test_each_worker_is_listed_once_and_only_a_stray_is_ignored(fleet):
    router = fleet.routers[0]
    page = status(router)
    expected = [(fleet.prefill.address, str(fleet.folders["base"]), "ready")]
    for name, worker in fleet.decode.items():
        expected.append((worker.address, str(fleet.folders[name]), "ready" if name in SERVED else "ignored"))
    assert sorted((w["address"], w["model"], w["state"]) for w in page["workers"]) == sorted(expected)
    assert (page["model"], page["max_model_len"]) == ("base", 500)
    assert [(m["model"], m["max_model_len"]) for m in page["models"]] == [("base", 500), ("twin", 499), ("wide", 498)]
    scrape = router.metrics()
    assert [scrape("baton_workers", model_name=name, state="ready") for name in SERVED] == [2, 1, 1]
    assert scrape("baton_workers", state="ignored") == 1
    assert "ignored" not in router.log.read_text()


def test_it_is_healthy_while_any_model_can_be_served(build_dir, fleet, tmp_path):
    with contextlib.ExitStack() as stack:
        worker = start_worker(build_dir, stack, "decode", fleet.folders["wide"], tmp_path / "decode").wait_ready()
        command = router_command(build_dir, [fleet.folders["base"], fleet.folders["wide"]], [worker])
        router = stack.enter_context(running_router(command, tmp_path / "router", [worker]))
        assert [model["ready"] for model in status(router)["models"]] == [False, True]
        replies = [ask(router, new_request(4, model=str(fleet.folders[name]))) for name in ("base", "wide")]
        assert [reply.status for reply in replies] == [503, 200]

        worker.kill()
        wait_for(lambda: HTTP.get(f"{router.url}/health").status_code == 503, "an unhealthy router")
        assert router.metrics()("baton_workers", state="lost") == 1


def test_a_flag_for_one_model_is_refused_with_several(build_dir, fleet):
    models = [fleet.folders["base"], fleet.folders["wide"]]
    command = router_command(build_dir, models, [fleet.prefill], "--port=0", "--served-model-name=x")
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1 and "--model NAME=SOURCE" in result.stderr
