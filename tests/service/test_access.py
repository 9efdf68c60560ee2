"""The token, the address, and staying inside ROOT."""

import http.client
import os
import re
import shutil
import signal
import subprocess
import sys

import httpx
import psutil
import pytest

from tests.service.support import edit_manifest, get, serving, serving_process
from tests.support import PREP, prep_command

TOKEN = "a-token-for-tests"


def test_the_token_guards_everything_but_the_health_routes(made):
    with serving(made, token=TOKEN) as client:
        right = {"Authorization": f"Bearer {TOKEN}"}
        routes = client.get("/openapi.json", headers=right).json()["paths"]
        values = {"name": "demo", "epoch": 0, "key": "val-00000000"}
        guarded = {route.format(**values) for route in routes} - {"/healthz", "/readyz"}
        assert len(guarded) > 10
        for path in [*guarded, "/", "/openapi.json"]:
            for wrong in (
                b"",
                b"Bearer",
                TOKEN.encode(),
                b"Bearer \xff",
                f"Basic {TOKEN}".encode(),
            ):
                refused = client.get(path, headers={"Authorization": wrong} if wrong else {})
                assert (refused.status_code, refused.headers["WWW-Authenticate"]) == (401, "Bearer")
                assert str(made) not in refused.text
            expected = 404 if path.endswith("/near-duplicates") else 200  # demo has none
            assert client.get(path, headers=right).status_code == expected
        assert (
            client.get("/v1/datasets", headers={"Authorization": "Bearer a-token"}).status_code
            == 401
        )
        for ask in (client.get, client.head):
            assert [ask(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]


def test_the_open_readiness_route_does_not_give_away_the_root(tmp_path):
    with serving(tmp_path / "private-name", token=TOKEN) as client:
        response = client.get("/readyz")
    assert response.status_code == 503
    assert "private-name" not in response.text


@pytest.mark.parametrize(("any_host", "status"), [(False, 403), (True, 200)])
def test_without_a_token_other_sites_names_are_refused(made, any_host, status):
    with serving(made, any_host=any_host) as client:
        for host in ("localhost:8000", "[::1]:8000", "127.0.0.1"):
            assert client.get("/v1/datasets", headers={"Host": host}).status_code == 200
        assert client.get("/v1/datasets", headers={"Host": "site.example"}).status_code == status


def test_no_name_leads_outside_the_root(root, client):
    outside = shutil.copytree(root / "demo", root.parent / "outside")
    shutil.copy(outside / "manifest.json", root.parent)
    connection = http.client.HTTPConnection(
        "127.0.0.1", client.base_url.port
    )  # sends paths as typed
    for name in (
        "..",
        "%2e%2e",
        "../outside",
        "..%2foutside",
        str(outside).replace("/", "%2f"),
        "%00",
    ):
        connection.request("GET", f"/v1/datasets/{name}")
        response = connection.getresponse()
        assert (response.status, b"shards_done" in response.read()) == (404, False)
    connection.close()


def test_links_are_followed_only_inside_the_root(root, client):
    outside = shutil.copytree(root / "demo", root.parent / "root-sibling")
    (root / "away").symlink_to(outside)
    (root / "latest").symlink_to(root / "demo")
    assert get(client, "/latest")["state"] == "complete"
    assert "leads outside" in get(client, "/away", 409)["detail"]
    assert [each["name"] for each in get(client, "")["unreadable"]] == ["away"]
    for pattern, path in [
        ("val/*.tar", "samples/val-00000000"),
        ("catalog/*/report.json", "report"),
    ]:
        [file] = (root / "demo").glob(pattern)
        file.unlink()
        file.symlink_to(outside / file.relative_to(root / "demo"))
        assert "leads outside" in get(client, f"/demo/{path}", 409)["detail"]


def test_binding_elsewhere_needs_a_token_or_the_flag(made):
    result = prep_command("serve", made, "--host", "0.0.0.0", ok=False, env={"PREP_TOKEN": " "})
    assert "PREP_TOKEN" in result.stderr
    assert "--no-token" in result.stderr


def test_the_command_listens_on_loopback_writes_nothing_and_stops_cleanly(root):
    def files():
        return {path: path.stat().st_mtime_ns for path in root.rglob("*")}

    before, environment = files(), os.environ | {"PREP_TOKEN": f"{TOKEN}\n"}
    command = [PREP, "serve", root, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            address, port = re.search(r"(http://\S+:(\d+))", server.stderr.readline()).groups()
            with httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
                get(client, "", 401)
                client.headers["Authorization"] = f"Bearer {TOKEN}"
                assert len(get(client, "/demo/samples")["samples"]) == 12
            sockets = psutil.Process(server.pid).net_connections()
            assert [s.laddr.ip for s in sockets if s.status == "LISTEN"] == ["127.0.0.1"]
            taken = prep_command("serve", root, "--port", port, ok=False)
            assert "Choose another --port" in taken.stderr
            server.send_signal(signal.SIGINT)
            assert server.wait(60) == 0
            assert server.stderr.read() == ""
        finally:
            server.kill()
    assert files() == before


def test_the_service_imports_neither_torch_nor_ray():
    script = """if True:
        import sys, service.cli
        assert "fastapi" not in sys.modules
        import service.server
        assert not {"torch", "ray", "numba", "cv2"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_calls_that_wait_for_an_epoch_get_a_503_when_the_service_stops(root):
    edit_manifest(root / "demo", epochs=4)
    with serving_process(root) as (server, address):
        calls = [http.client.HTTPConnection(address.removeprefix("http://")) for _ in range(3)]
        for call in calls:
            call.request("GET", "/v1/datasets/demo/epochs/3/ready?timeout=3600")
        httpx.get(f"{address}/v1/datasets/demo", trust_env=False, timeout=120)  # they are in by now
        server.terminate()
        for call in calls:
            answer = call.getresponse()
            assert (answer.status, b"stopping" in answer.read()) == (503, True)
            call.close()
        assert server.stderr.read() == ""
