"""Several API keys at once, and requests from a browser's pages."""

import subprocess

import pytest

from tests.e2e.cluster import HTTP
from tests.e2e.routers import generate_over_grpc, router_command, running_router
from tests.e2e.traffic import new_request

PAGE, OTHER_PAGE = "https://chat.example.com", "https://other.example.com"
ALLOW = "Access-Control-Allow-Origin"


@pytest.fixture
def start_router(build_dir, calm, tmp_path):
    def start(*flags, env=None):
        command = router_command(build_dir, [calm.model], calm.decode, *flags)
        return running_router(command, tmp_path / "router", calm.decode, env)

    return start


def complete(router, key="", origin=PAGE, **fields):
    headers = {"Authorization": f"Bearer {key}".strip(), "Origin": origin}
    return HTTP.post(f"{router.url}/v1/completions", json=new_request(4, **fields), headers=headers)


def preflight(router, origin):
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,content-type"}
    return HTTP.options(f"{router.url}/v1/completions", headers={"Origin": origin, **asked})


@pytest.mark.parametrize(
    ("flags", "variable"),
    [(["--api-key", "old", "new,er", "--api-key=third"], "unused"), ([], "old\r\nnew,er\n\nthird\n")],
    ids=["flag", "variable"],
)
def test_any_key_will_do_and_a_comma_is_part_of_one(start_router, flags, variable):
    with start_router(*flags, env={"BATON_API_KEY": variable}) as router:
        assert {complete(router, key).status_code for key in ("old", "new,er", "third")} == {200}
        assert {complete(router, key).status_code for key in ("new", "er", "unused", "")} == {401}
        request = {"prompt_token_ids": [5], "sampling": {"max_tokens": 1}}
        assert "finish_reason" in generate_over_grpc(router, request, {"authorization": "Bearer new,er"})
        assert "Unauthenticated" in generate_over_grpc(router, request, {"authorization": "Bearer new"})
    log = router.log.read_text()
    assert log.count("status=401") == 5 and "new,er" not in log


def test_no_origin_is_allowed_unless_asked_for(calm):
    assert ALLOW not in complete(calm).headers
    assert preflight(calm, PAGE).status_code == 405


@pytest.mark.parametrize("origins", [f'["http://[::1]:3000", "{PAGE}"]', f"http://[::1]:3000, {PAGE.upper()}/"])
def test_listed_origins_may_read_replies_streams_and_errors(start_router, origins):
    with start_router("--allowed-origins", origins, "--api-key=key") as router:
        answer = preflight(router, PAGE)
        assert (answer.status_code, answer.headers[ALLOW]) == (200, PAGE)
        assert "POST" in answer.headers["Access-Control-Allow-Methods"]
        assert answer.headers["Access-Control-Allow-Headers"] == "authorization,content-type"

        replies = [complete(router, "key"), complete(router, "key", stream=True)]
        replies += [complete(router, "key", top_p=2), complete(router, "wrong")]
        assert [reply.status_code for reply in replies] == [200, 200, 400, 401]
        assert {(reply.headers[ALLOW], reply.headers["Vary"]) for reply in replies} == {(PAGE, "Origin")}
        assert "X-Request-Id" in replies[1].headers["Access-Control-Expose-Headers"]

        refused = preflight(router, OTHER_PAGE)
        assert refused.status_code == 400 and ALLOW not in refused.headers
        assert ALLOW not in complete(router, "key", OTHER_PAGE).headers


def test_a_star_allows_every_origin(start_router):
    with start_router("--allowed-origins", '["*"]') as router:
        assert preflight(router, OTHER_PAGE).headers[ALLOW] == complete(router).headers[ALLOW] == "*"


@pytest.mark.parametrize("origins", ["example.com", "https://example.com/chat", "https://*.example.com", "[1]", '["a'])
def test_what_is_no_origin_is_refused_at_start_up(build_dir, calm, origins):
    command = router_command(build_dir, [calm.model], calm.decode, "--port=0", "--allowed-origins", origins)
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1 and "--allowed-origins" in result.stderr and origins in result.stderr
