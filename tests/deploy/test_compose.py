"""The compose files: checked by Docker Compose, and their commands run as local processes."""

import json
import shutil

import httpx
import pytest

from benchmarks.service_stack import new_secrets, resolve, running
from tests.support import require, wait_for


@pytest.fixture(autouse=True)
def compose():
    require(shutil.which("docker-compose"), "needs `docker-compose` on the PATH (conda-forge)")


@pytest.mark.parametrize("overrides", [(), ("compose.cuda.yaml",)])
def test_the_files_are_valid_and_publish_only_the_service_on_loopback(overrides):
    services = resolve(new_secrets(), *overrides)
    published = [
        (name, port["host_ip"]) for name, each in services.items() for port in each.get("ports", ())
    ]
    assert published == [("service", "127.0.0.1")]
    built = {each["image"] for each in services.values() if "build" in each}
    assert built == {each["image"] for name, each in services.items() if name != "store"}


def test_the_gpu_trainer_differs_only_in_insisting_on_cuda():
    plain, gpu = (resolve(new_secrets(), *more)["trainer"] for more in ([], ["compose.cuda.yaml"]))
    assert " ".join(gpu["command"]).replace(" --device cuda", "", 1) == " ".join(plain["command"])
    assert gpu["command"] != plain["command"]


def test_a_key_that_is_not_in_the_schema_would_be_refused(tmp_path):
    (tmp_path / "typo.yaml").write_text("services: {prep: {comand: prep}}")
    with pytest.raises(ValueError, match="comand"):
        resolve(new_secrets(), tmp_path / "typo.yaml")


@pytest.mark.parametrize("secret", new_secrets())
def test_no_secret_has_a_default(secret):
    with pytest.raises(ValueError, match=secret):
        resolve(new_secrets() | {secret: ""})


def test_its_commands_run_through_to_a_finished_training():
    require(shutil.which("weed"), "needs `weed` on the PATH (conda-forge's seaweedfs)")
    require(shutil.which("wget"), "needs `wget` on the PATH")
    variables = new_secrets() | {
        "WORKERS": "1",
        "WORKER_CPUS": "1",
        "RUN_OPTIONS": "--epochs 2 --imgsz 64 --shard-size 64",
        "TRAIN_OPTIONS": "--batch-size 32 --val-every 2",
    }
    assert "--num-cpus=0" in resolve(variables)["ray-head"]["command"]  # so a worker must render
    with running(variables) as stack:
        wait_for(lambda: stack.has_ended("prep") and stack.has_ended("trainer"), 400)
        metrics = json.loads((stack.folder / "runs/demo/metrics.json").read_text())
        with httpx.Client(base_url=f"http://127.0.0.1:{stack.ports['8000']}") as client:
            assert client.get("/v1/datasets").status_code == 401
            client.headers["Authorization"] = f"Bearer {variables['PREP_TOKEN']}"
            dataset = client.get("/v1/datasets/demo").json()
            [trainer] = client.get("/v1/datasets/demo/trainers").json()["trainers"]
            picture = client.get("/v1/datasets/demo/samples/train-0001-00000127/image")
    assert (dataset["state"], dataset["samples_done"]) == ("complete", 2 * 128 + 32)
    assert (trainer["state"], trainer["world_size"], trainer["epochs"]) == ("finished", 2, 2)
    assert 0 <= metrics["map50_95"] <= metrics["map50"] <= 1
    assert picture.content.startswith(b"\xff\xd8")
