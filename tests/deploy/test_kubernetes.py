"""What kustomize builds, against Kubernetes' own schemas and against prep's command line."""
# ruff: noqa: N815  (KubeRay's own field names)

import copy
import shlex
import shutil
import subprocess
from typing import Literal

import pytest
import yaml
from kubernetes_validate import ValidationError, validate
from pydantic import BaseModel, ConfigDict, field_validator

from benchmarks.service_stack import DEPLOY
from prep.cli import main
from tests.support import require

OLDEST_KUBERNETES = "1.30"


class Strict(BaseModel):
    """In place of KubeRay's CRD: the fields in use, with the types that KubeRay gives them."""

    model_config = ConfigDict(extra="forbid", strict=True)

    @field_validator("template", "submitterPodTemplate", check_fields=False)
    @classmethod
    def is_a_pod_template(cls, template):
        check({"apiVersion": "v1", "kind": "PodTemplate", "template": template})
        return template


class HeadGroup(Strict):
    rayStartParams: dict[str, str]
    template: dict


class WorkerGroup(HeadGroup):
    groupName: str
    replicas: int
    minReplicas: int
    maxReplicas: int


class RayCluster(Strict):
    rayVersion: str
    authOptions: dict[Literal["mode"], Literal["token", "disabled"]]
    enableInTreeAutoscaling: bool
    autoscalerOptions: dict[Literal["securityContext"], dict]
    headGroupSpec: HeadGroup
    workerGroupSpecs: list[WorkerGroup]


class RayJob(Strict):
    entrypoint: str
    backoffLimit: int
    shutdownAfterJobFinishes: bool
    submitterPodTemplate: dict
    rayClusterSpec: RayCluster


def check(resource):
    if (resource["apiVersion"], resource["kind"]) == ("ray.io/v1", "RayJob"):
        RayJob.model_validate(resource["spec"])
    else:
        validate(resource, OLDEST_KUBERNETES, strict=True)


@pytest.fixture(scope="module")
def built():
    require(shutil.which("kustomize"), "needs `kustomize` on the PATH (conda-forge)")
    text = subprocess.check_output(["kustomize", "build", DEPLOY / "kubernetes"])
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text)}


def pods(node):
    if isinstance(node, dict) and "containers" in node:
        yield node
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from pods(child)


def test_every_resource_is_valid_and_a_misspelt_field_would_not_be(built):
    assert {kind for kind, _ in built} >= {"RayJob", "Deployment", "Job"}
    for resource in built.values():
        check(resource)
        misspelt = copy.deepcopy(resource)
        next(pods(misspelt), misspelt["spec"])["containres"] = []
        with pytest.raises(ValidationError, match="containres"):
            check(misspelt)


def test_pods_are_unprivileged_sized_and_given_credentials_only_from_secrets(built):
    found = list(pods(built))
    assert len(found) == 5
    for pod in found:
        [container] = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert container["image"].startswith("registry.example.com/mosaic-prep:")
        assert container["resources"]["requests"].keys() >= {"cpu", "memory"}
        assert not any("value" in variable for variable in container.get("env", ()))
        if container["name"] != "ray-job-submitter":
            assert container["envFrom"] == [{"secretRef": {"name": "store"}}]


def test_the_ranks_can_find_each_other(built):
    job, service = built["Job", "trainer"]["spec"], built["Service", "trainer"]["spec"]
    pod = job["template"]["spec"]
    command = pod["containers"][0]["command"]
    assert {f"--nnodes={job['completions']}", f"--nnodes={job['parallelism']}"} <= set(command)
    assert f"--master-addr=trainer-0.{pod['subdomain']}" in command
    assert (pod["subdomain"], service["clusterIP"]) == ("trainer", "None")
    assert service["selector"].items() <= job["template"]["metadata"]["labels"].items()


def test_the_ray_cluster_can_grow(built):
    cluster = built["RayJob", "prep"]["spec"]["rayClusterSpec"]
    assert cluster["enableInTreeAutoscaling"]
    assert cluster["headGroupSpec"]["template"]["spec"]["automountServiceAccountToken"]


def test_the_trainer_insists_on_cuda_and_has_most_of_the_pods_grace_to_save(built):
    torchrun = pytest.importorskip("torch.distributed.run")
    pod = built["Job", "trainer"]["spec"]["template"]["spec"]
    words = [word.replace("$(NODE_RANK)", "0") for word in pod["containers"][0]["command"][1:]]
    given = torchrun.parse_args(words)
    assert 5 <= pod["terminationGracePeriodSeconds"] - given.shutdown_timeout <= 15
    assert "--device=cuda" in given.training_script_args


def test_prep_knows_every_option_in_the_commands(built, monkeypatch):
    def exit_status(*arguments):
        monkeypatch.setattr("sys.argv", [*arguments, "--help"])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code

    commands = [pod["containers"][0].get("command") for pod in pods(built)]
    commands = [*filter(None, commands), shlex.split(built["RayJob", "prep"]["spec"]["entrypoint"])]
    assert len(commands) == 3
    for command in commands:
        arguments = command[command.index("prep") :]
        assert (exit_status(*arguments), exit_status(*arguments, "--unknown")) == (0, 2)
