"""What the chart renders, and what it refuses."""

import json
import re

import pytest

from tests.deploy.chart import CHART, EXAMPLES, NAMESPACE, RELEASE, ROOT, flags, helm, render, selects


@pytest.fixture(scope="module")
def default():
    return render()


@pytest.fixture(scope="module")
def hardened():
    return render("hardened")


@pytest.mark.parametrize("example", EXAMPLES)
def test_lints(example):
    helm("lint", "--strict", CHART, example=example)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"decode": {"replica": 3}}, ["/decode", "replica"]),
        ({"decode": {"replicas": -1}}, ["/decode/replicas"]),
        ({"decode": {"autoscaling": {"targetKvUsage": 70}}}, ["/decode/autoscaling/targetKvUsage"]),
        ({"model": {"name": ""}}, ["/model/name"]),
        ({"model": {"servedNames": ["a,b"]}}, ["/model/servedNames/0"]),
        ({"image": {"tag": 1.10}}, ["/image/tag", "string"]),
        ({"router": {"routingPolicy": "random"}}, ["/router/routingPolicy", "cache-aware"]),
        ({"router": {"extraEnv": [{"name": "A", "value": 1}]}}, ["/router/extraEnv/0/value"]),
        ({"workers": {"device": "gpu"}}, ["/workers/device"]),
        ({"workers": {"kvTransport": "nccl"}}, ["workers.kvTransport", "cpu"]),
        ({"tls": {"client": {"secretName": "a"}}}, ["tls.server.secretName"]),
        ({"decode": {"resources": {"limits": {"nvidia.com/gpu": 1}}}}, ["decode.resources", "workers.device"]),
        ({"decode": {"autoscaling": {"enabled": True, "minReplicas": 9}}}, ["minReplicas is 9", "is 8"]),
        ({"decode": {"tensorParallelSize": 3, "nodes": 2}}, ["decode.tensorParallelSize is 3", "decode.nodes"]),
        (
            {"workers": {"device": "cuda"}, "prefill": {"tensorParallelSize": 2}},
            ["prefill has 2 ranks", "nvidia.com/gpu"],
        ),
        (
            {
                "workers": {"device": "cuda", "kvTransport": "nccl"},
                "decode": {"tensorParallelSize": 2, "nodes": 2, "resources": {"limits": {"nvidia.com/gpu": 1}}},
            },
            ["only workers of one rank"],
        ),
        ({"sharedPod": {"enabled": True}, "decode": {"tensorParallelSize": 2, "nodes": 2}}, ["on one node"]),
        ({"fullnameOverride": "x" * 40, "decode": {"tensorParallelSize": 2, "nodes": 2}}, ["fullnameOverride"]),
        ({"sharedPod": {"gpus": 2}}, ["sharedPod.enabled"]),
        ({"sharedPod": {"enabled": True, "gpus": 2}}, ["workers.device"]),
        ({"sharedPod": {"enabled": True}, "prefill": {"enabled": False}}, ["prefill.enabled"]),
        ({"sharedPod": {"enabled": True}, "prefill": {"autoscaling": {"enabled": True}}}, ["decode.autoscaling"]),
        ({"serviceMonitor": {"enabled": True}, "networkPolicy": {"clientsFrom": [{}]}}, ["metricsFrom"]),
        ({"prometheusRule": {"enabled": True, "disabledAlerts": ["Slow"]}}, ['"Slow"', "BatonSlowTransferPath"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_names_a_bad_value(values, words):
    result = helm("template", CHART, values=values, check=False)
    assert result.returncode != 0
    assert [word for word in words if word not in result.stderr] == [], result.stderr


def test_has_the_products_version():
    (version,) = re.findall(r"project\(baton VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())
    tags = {render(example).pod("decode")["spec"]["containers"][0]["image"] for example in EXAMPLES}
    assert tags == {f"baton:{version}", f"baton:{version}-cuda"}


def test_needs_nothing_but_kubernetes_by_default(default):
    kinds = {"ConfigMap", "Deployment", "NetworkPolicy", "Pod", "PodDisruptionBudget", "Service", "ServiceAccount"}
    assert {item["kind"] for item in default.objects} == kinds
    assert not re.search("secret|claim", json.dumps(default.all("Deployment") + default.all("Pod")), re.IGNORECASE)


def test_a_users_text_stays_text():
    text = 'a: "b" #c\n- {{ .Release.Name }} $(HF_TOKEN) $1'
    values = {
        "model": {"name": text, "revision": "1e3", "servedNames": ["true", text]},
        "router": {"podAnnotations": {"note": text}, "extraArgs": [text], "otlpTracesEndpoint": text},
        "decode": {"kvCacheTokens": 2_000_000, "kvOffloadingGiB": 0.5},
    }
    manifests = render(values=values, release="123")
    router = manifests.pod("router")
    args = router["spec"]["containers"][0]["args"]
    escaped = text.replace("$", "$$")
    for flag in ("--model", "--served-model-name", "--otlp-traces-endpoint"):
        assert f"{flag}={escaped}" in args
    assert {"--revision=1e3", "--served-model-name=true", text} <= set(args)
    assert router["metadata"]["annotations"] == {"note": text}
    assert router["metadata"]["labels"]["app.kubernetes.io/instance"] == "123"
    decode = flags(manifests.pod("decode")["spec"]["containers"][0])
    assert (decode["--kv-cache-tokens"], decode["--kv-offloading-size"]) == ("2000000", "0.5")


def test_a_rollout_outlasts_the_drain_and_keeps_its_capacity():
    router = {"drainDelaySeconds": 70, "drainTimeoutSeconds": 900}
    manifests = render(values={"router": router, "workers": {"drainTimeoutSeconds": 2000}})
    for component, drain in [("router", 970), ("prefill", 2000), ("decode", 2000)]:
        spec = manifests.one("Deployment", component)["spec"]
        given = flags(spec["template"]["spec"]["containers"][0])
        assert int(given.get("--drain-delay-seconds", 0)) + int(given["--drain-timeout-seconds"]) == drain
        assert spec["template"]["spec"]["terminationGracePeriodSeconds"] > drain
        assert spec["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    for role in ("prefill", "decode"):
        service = manifests.one("Service", role)["spec"]
        assert service["clusterIP"] == "None" and service["publishNotReadyAddresses"]


def test_a_change_to_one_component_restarts_no_other(default):
    changed = render(values={"router": {"routingPolicy": "round-robin"}, "prefill": {"replicas": 5}})
    assert [changed.pod(name) == default.pod(name) for name in ("router", "prefill", "decode")] == [False, True, True]


def test_each_budget_covers_its_own_deployment(default):
    pods = {item["metadata"]["name"]: item["spec"]["template"] for item in default.all("Deployment")}
    pods["test"] = default.one("Pod")
    for name in pods.keys() - {"test"}:
        selector = default.one("PodDisruptionBudget", name)["spec"]["selector"]
        assert [other for other, pod in pods.items() if selects(selector, pod["metadata"]["labels"])] == [name]


def test_containers_are_read_only_with_somewhere_to_write(hardened):
    for component in ("router", "prefill", "decode"):
        (container,) = hardened.pod(component)["spec"]["containers"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        writable = {mount["mountPath"] for mount in container["volumeMounts"] if not mount.get("readOnly")}
        env = {variable["name"]: variable.get("value") for variable in container["env"]}
        assert writable == {"/tmp", env["HF_HOME"]} | ({"/dev/shm"} if component != "router" else set())


def test_autoscalers_own_the_replica_counts(hardened):
    assert ["replicas" in hardened.one("Deployment", name)["spec"] for name in ("router", "decode")] == [True, False]
    for role, target in [("prefill", "4096"), ("decode", "700m")]:
        spec = hardened.one("HorizontalPodAutoscaler", role)["spec"]
        assert spec["scaleTargetRef"]["name"] == hardened.one("Deployment", role)["metadata"]["name"]
        assert spec["metrics"][0]["pods"]["target"]["averageValue"] == target


def test_a_shared_pod_gives_both_workers_both_gpus():
    manifests = render("shared-pod")
    pod = manifests.pod("decode")["spec"]
    assert pod["shareProcessNamespace"] and len(manifests.all("Deployment")) == 2
    (claim,) = pod["resourceClaims"]
    assert claim["resourceClaimTemplateName"] == manifests.one("ResourceClaimTemplate")["metadata"]["name"]
    assert [container["resources"]["claims"] for container in pod["containers"]] == [[{"name": claim["name"]}]] * 2
    assert sorted(flags(container)["--device"] for container in pod["containers"]) == ["cuda:0", "cuda:1"]

    one_gpu = render("shared-pod", {"sharedPod": {"gpus": 1}}).pod("decode")["spec"]
    assert [flags(container)["--colocated-workers"] for container in one_gpu["containers"]] == ["2", "2"]
    assert one_gpu["resourceClaims"] != [claim]


def test_without_prefill_workers_routers_look_for_none():
    manifests = render(values={"prefill": {"enabled": False}})
    assert [item["kind"] for item in manifests.objects if item["metadata"]["name"].endswith("prefill")] == []
    args = manifests.pod("router")["spec"]["containers"][0]["args"]
    assert [arg for arg in args if "--workers" in arg] == [f"--workers={RELEASE}-baton-decode.{NAMESPACE}.svc:8200"]


def open_ports(manifests, namespace, labels, component):
    """Which of a component's ports a pod may reach. "ucx" stands for those that the system picks."""

    def is_peer(peer):
        if "namespaceSelector" in peer:
            return selects(peer["namespaceSelector"], {"kubernetes.io/metadata.name": namespace})
        return namespace == NAMESPACE and selects(peer["podSelector"], labels)

    pod = manifests.pod(component)
    ports = {port["containerPort"]: port["name"].split("-")[-1] for port in pod["spec"]["containers"][0]["ports"]}
    ports[40000] = "ucx"
    policies = [item["spec"] for item in manifests.all("NetworkPolicy")]
    (policy,) = [spec for spec in policies if selects(spec["podSelector"], pod["metadata"]["labels"])]
    rules = [rule for rule in policy["ingress"] if "from" not in rule or any(map(is_peer, rule["from"]))]
    return {
        name for port, name in ports.items() for rule in rules if {"port": port} in rule.get("ports", [{"port": port}])
    }


@pytest.mark.parametrize("role", ["prefill", "decode"])
def test_only_the_release_reaches_its_workers(default, hardened, role):
    labels = {name: default.pod(name)["metadata"]["labels"] for name in ("router", "prefill", "decode")}
    neighbour = labels["decode"] | {"app.kubernetes.io/instance": "another"}
    for worker in ("prefill", "decode"):
        assert open_ports(hardened, NAMESPACE, labels[worker], role) == {"grpc", "http", "ucx"}
    assert open_ports(hardened, NAMESPACE, labels["router"], role) == {"grpc"}
    assert open_ports(hardened, "monitoring", {}, role) == {"http"}
    for namespace, stranger in [(NAMESPACE, neighbour), ("gateway", labels["decode"])]:
        assert open_ports(hardened, namespace, stranger, role) == set()
        assert open_ports(default, namespace, stranger, role) == {"http"}


def test_a_workers_further_pods_are_closed_off_and_are_neither_dialled_nor_scaled_alone():
    manifests = render("multi-node", {"decode": {"autoscaling": {"enabled": True}}})
    group = manifests.one("LeaderWorkerSet")
    leader, follower = (manifests.pod(name)["metadata"]["labels"] for name in ("decode", "decode-follower"))
    assert "ucx" in open_ports(manifests, NAMESPACE, follower, "decode")
    assert selects(manifests.one("NetworkPolicy", "-workers")["spec"]["podSelector"], follower)
    selector = {"matchLabels": manifests.one("Service", "-decode")["spec"]["selector"]}
    assert selects(selector, leader) and not selects(selector, follower)
    assert group["metadata"]["name"] not in [service["metadata"]["name"] for service in manifests.all("Service")]
    target = manifests.one("HorizontalPodAutoscaler")["spec"]["scaleTargetRef"]
    assert target == {"apiVersion": group["apiVersion"], "kind": group["kind"], "name": group["metadata"]["name"]}
    assert "replicas" not in group["spec"]


def test_ranks_on_gpus_need_a_gpu_each_in_their_own_pod():
    gpus = {role: {"resources": {"limits": {"nvidia.com/gpu": n}}} for role, n in (("prefill", 2), ("decode", 1))}
    manifests = render("multi-node", {"workers": {"device": "cuda"}, **gpus})
    [container] = manifests.pod("decode-follower")["spec"]["containers"]
    assert {"--device=cuda", "--tensor-parallel-size=2"} <= set(container["args"])


def test_only_the_named_clients_reach_the_routers(default, hardened):
    test = hardened.one("Pod")["metadata"]["labels"]
    assert open_ports(default, "any", {}, "router") == {"http", "grpc"}
    assert open_ports(hardened, "any", {}, "router") == set()
    assert open_ports(hardened, "monitoring", {}, "router") == {"http"}
    assert open_ports(hardened, "gateway", {}, "router") == open_ports(hardened, NAMESPACE, test, "router") != set()


def test_ships_each_dashboard_for_grafanas_sidecar(default):
    assert all(item["metadata"]["labels"]["grafana_dashboard"] == "1" for item in default.all("ConfigMap"))
    shipped = {name: json.loads(text) for item in default.all("ConfigMap") for name, text in item["data"].items()}
    files = {f"baton-{path.name}": json.loads(path.read_text()) for path in CHART.glob("files/dashboards/*")}
    assert shipped == files and len({dashboard["uid"] for dashboard in files.values()}) == 3


def test_a_releases_alerts_see_only_that_release():
    values = {"prometheusRule": {"enabled": True, "disabledAlerts": ["BatonSlowTransferPath"]}}
    (group,) = render(values=values).one("PrometheusRule")["spec"]["groups"]
    names = [rule["alert"] for rule in group["rules"]]
    assert "BatonWorkerStuck" in names and "BatonSlowTransferPath" not in names
    for rule in group["rules"]:
        selected = re.findall(r"\b(?:baton_\w+|vllm:\w+|up)\b(\{[^}]*)?", rule["expr"])
        assert selected and all(f'namespace="{NAMESPACE}", job="{RELEASE}-baton"' in labels for labels in selected)
