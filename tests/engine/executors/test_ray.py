"""Real Ray: started by the command, or a cluster that is already up."""

import ast
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
import webdataset

import prep
from prep.engine.executors.ray_executor import RayExecutor
from prep.engine.executors.ray_session import ray_session
from prep.errors import PrepError
from prep.events import Listener
from prep.store import open_store
from tests.engine.conftest import LONG
from tests.engine.processes import (
    HUNG_SECONDS,
    await_shards,
    descendants,
    is_gone,
    run_arguments,
    shards_in,
    started,
)
from tests.shapes import shard_files
from tests.support import PREP, prep_command, require, wait_for

HEADLINE = ["run", "--src", "coco128", "--epochs", "10"]
OWN_LINES = (
    r"Reading |Starting Ray$|Scanning: |train: |val: |80 classes|\d+ × |  "
    r"|Rendering: |The box filter dropped "
)


@pytest.fixture(scope="module")
def coco128(photos_like):
    """The variable by which the command finds its source, and so downloads nothing."""
    return {"PREP_DATA_DIR": str(photos_like("coco128", 128).parent)}


@pytest.fixture(scope="module")
def headline(coco128, tmp_path_factory):
    """The folder in which the command ran, what it printed, and the addresses that it used."""
    require(shutil.which("strace"), "needs strace")
    folder = tmp_path_factory.mktemp("headline")
    (folder / "home").mkdir()
    trace = ["strace", "-fqq", "--seccomp-bpf", "-o", "trace", "-e", "trace=connect,bind,sendto"]
    plain = {name: value for name, value in os.environ.items() if not name.startswith("NO_ALBU")}
    result = subprocess.run(
        [*trace, PREP, *HEADLINE],
        cwd=folder,
        env=plain | coco128 | {"HOME": str(folder / "home")},
        capture_output=True,
        text=True,
        timeout=HUNG_SECONDS,
    )
    assert result.returncode == 0, result.stderr
    calls = (folder / "trace").read_text()
    return folder, result, re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls)


def test_the_headline_command_gives_1280_samples_that_stock_webdataset_reads(headline):
    tars = sorted(map(str, headline[0].glob("shards/coco128/train/*/*.tar")))
    samples = list(webdataset.WebDataset(tars, shardshuffle=False).decode("pil").map(summary))
    assert len({key for key, *_ in samples}) == len(samples) == 1280
    assert {(size, count) for _, size, count in samples} == {((640, 640), 4)}


def summary(sample):
    return sample["__key__"], sample["jpg"].size, len(sample["json"]["sources"])


def test_a_local_run_stays_on_loopback_and_leaves_the_home_folder_alone(headline):
    folder, _, addresses = headline
    assert len(addresses) > 10
    assert set(addresses) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert not (folder / "home/.ray").exists()


def test_the_user_hears_only_prep_and_is_told_what_comes_next(headline):
    folder, result, _ = headline
    assert [line for line in result.stderr.splitlines() if not re.match(OWN_LINES, line)] == []
    assert re.search(r"1,408/1,408 samples, [\d,.]+ samples/s", result.stderr)
    assert (folder / re.search(r"Preview: +(.*)", result.stdout)[1]).is_file()
    assert "prep train --data shards/coco128" in result.stdout


def test_the_headline_command_writes_the_same_shards_to_a_bucket(headline, coco128, bucket):
    prep_command(*HEADLINE, "--out", f"{bucket}/coco", env=coco128)
    dataset = prep.open(f"{bucket}/coco")
    assert sum(1 for epoch in range(10) for _ in dataset.webdataset(epoch)) == 1280
    store = open_store(dataset.url)
    for key, data in shard_files(headline[0] / "shards/coco128").items():
        assert store.read(key) == data, key
    assert "1,408 samples" in prep_command("verify", dataset.url).stdout


def test_one_worker_that_is_killed_changes_no_byte(source, out, long_run):
    with started(run_arguments(source, out, LONG, "--workers", 1)) as process:
        await_shards(process, out, 10)
        workers = [child for child in descendants(process) if is_worker(child)]
        for worker in workers:
            worker.kill()
        assert workers
        assert shards_in(out) < 3 * LONG
        _, said = process.communicate(timeout=HUNG_SECONDS)
    assert process.returncode == 0, said
    assert not re.search(r"raylet|WARNING|Traceback", said)
    assert shard_files(out) == long_run


def is_worker(process):
    return not is_gone(process) and process.name().startswith("ray::")


def test_two_workers_survive_ctrl_c_and_a_killed_driver_and_leave_no_process(source, out, long_run):
    def never_ending(ahead):  # with no trainer, a window makes its first epochs and then waits
        return started(run_arguments(source, out, LONG, "--workers", 2, "--ahead", ahead))

    with never_ending(40) as process:
        await_shards(process, out, 10)
        children = descendants(process)
        # Ray gives an agent 15 s to start, and one outlives a killed Ray by a minute.
        assert not [child for child in children if is_worker(child) and "Agent" in child.name()]
        os.killpg(process.pid, signal.SIGINT)
        _, said = process.communicate(timeout=HUNG_SECONDS)
    assert (process.returncode, said.splitlines()[-1][:8]) == (130, "Stopped."), said
    assert "Traceback" not in said
    wait_for(lambda: all(map(is_gone, children)), HUNG_SECONDS)
    assert prep.open(out).status().state == "stalled"
    before = shards_in(out)
    with never_ending(90) as process:
        await_shards(process, out, before + 10)
        children = descendants(process)
        process.kill()
    wait_for(lambda: all(map(is_gone, children)), HUNG_SECONDS)
    prep.run(source, out, epochs=LONG, imgsz=64, shard_size=5, workers=0)
    assert shard_files(out) == long_run


@pytest.mark.parametrize("hook", ["node.Node.start_api_server", "ray_constants.ENABLE_RAY_CLUSTER"])
def test_a_missing_hook_that_keeps_ray_off_the_network_is_named(monkeypatch, hook):
    ray = pytest.importorskip("ray")
    monkeypatch.setattr(ray, "init", lambda **_: pytest.fail("Ray was started"))
    monkeypatch.delattr(f"ray._private.{hook}")
    with pytest.raises(PrepError, match=f"has no .*{hook}.*--workers 0"):
        ray_session(None, 1).__enter__()


def test_the_other_hooks_are_done_without(monkeypatch):
    ray, started_with = pytest.importorskip("ray"), {}
    monkeypatch.setattr(ray, "init", lambda **options: started_with.update(options))
    monkeypatch.delattr("ray._private.worker.print_to_stdstream")
    monkeypatch.delattr("ray._raylet.AuthenticationTokenLoader")
    monkeypatch.delattr("ray._private.node.Node.start_monitor")
    monkeypatch.delattr("ray._private.node.Node.start_log_monitor")
    monkeypatch.delattr("ray._private.services.start_ray_process")
    with ray_session(None, 1):
        assert started_with["num_cpus"] == 1


@pytest.mark.parametrize(
    ("version", "variable", "has_agents"),
    [
        ("2.61.3", "UNUSED", False),
        ("2.99.0", "UNUSED", True),
        ("2.61.3", "RAY_RUNTIME_ENV_HOOK", True),
    ],
)
def test_agents_are_left_out_only_where_that_is_known_to_work(
    monkeypatch, version, variable, has_agents
):
    ray, commands = pytest.importorskip("ray"), []
    services = ray._private.services
    monkeypatch.setenv(variable, "set")
    monkeypatch.setattr(ray, "__version__", version)
    monkeypatch.setattr(services, "start_ray_process", lambda words, _: commands.append(words))
    monkeypatch.setattr(ray, "init", lambda **_: services.start_ray_process(["raylet"], "raylet"))
    with ray_session(None, 1):
        assert (commands == [["raylet"]]) == has_agents


def test_the_compiler_runs_beside_the_scan_and_ends_before_the_workers_paint(
    source, out, monkeypatch
):
    events = []

    @contextlib.contextmanager
    def warming_up():
        events.append("compiler started")
        yield lambda: events.append("compiler awaited")

    def in_this_process(_, function, items):
        events.append(function.__name__)
        return map(function, items)

    monkeypatch.setattr("prep.engine.executors.ray_executor.warming_up", warming_up)
    monkeypatch.setattr(RayExecutor, "_worker_nodes", lambda _: [])
    monkeypatch.setattr(RayExecutor, "map", in_this_process)
    prep.run(source, out, epochs=1, imgsz=64)
    assert events == ["compiler started", "run_scan_task", "compiler awaited", "render"]


IN_ONE_PROCESS = """
import sys
import numpy as np
import prep
from prep.engine.executors import open_executor
from prep.events import Listener

with open_executor(1, None, Listener()) as executor:
    executor.workers()  # or the task would run here, while Ray starts
    (array,) = executor.map(np.ones, [1_000_000])
    print(array.flags.owndata)
print(prep.run(*sys.argv[1:], epochs=1, imgsz=64, workers=1).status().state)
"""


def test_a_process_can_start_ray_twice_and_keeps_nothing_in_its_object_store(source, out):
    command = [sys.executable, "-c", IN_ONE_PROCESS, source, out]
    environment = os.environ | {"RAY_ADDRESS": "127.0.0.1:9"}
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=HUNG_SECONDS, env=environment
    )
    assert result.stdout.split() == ["True", "complete"], result.stderr
    assert "RAY_ADDRESS is set to 127.0.0.1:9, but a local Ray is used" in result.stderr


CLUSTER = """
import sys
from unittest import mock
from ray.cluster_utils import Cluster

mock.patch("ray._private.node.Node.start_api_server").start()  # it asks cloud metadata servers
small = {"object_store_memory": 100 << 20, "num_gpus": 0}
watchful = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
head = {"num_cpus": 0, "include_dashboard": False, "_system_config": watchful, **small}
cluster = Cluster(initialize_head=True, head_node_args=head)
try:
    nodes = [cluster.add_node(num_cpus=1, **small) for _ in range(2)]
    print(cluster.address, flush=True)
    for _ in sys.stdin:
        cluster.remove_node(nodes.pop(), allow_graceful=False)
finally:
    cluster.shutdown()
"""
OFFLINE_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": "for the tests",
}


@pytest.fixture(scope="module")
def cluster():
    """Its address, and a way to kill one of its two worker nodes."""
    with subprocess.Popen(
        [sys.executable, "-c", CLUSTER],
        env=os.environ | OFFLINE_RAY,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        yield process.stdout.readline().strip(), lambda: print(file=process.stdin, flush=True)


def test_workers_that_cannot_see_the_drivers_folder_say_so_at_the_start(cluster, source, tmp_path):
    require(os.path.isdir("/proc/self/fd"), "needs /proc")
    # A path through one of its open files means something to the driver alone.
    private = os.open(tmp_path, os.O_RDONLY)
    arguments = run_arguments(
        source, f"/proc/self/fd/{private}/out", 1, "--ray-address", cluster[0]
    )
    try:
        said = prep_command(*arguments, ok=False, env=OFFLINE_RAY, pass_fds=[private]).stderr
    finally:
        os.close(private)
    assert re.search(r"cannot see .* Use a bucket, or a mount", said.splitlines()[-1])
    assert "Rendering" not in said
    assert (
        json.loads(prep_command("status", tmp_path / "out", "--json").stdout)["state"] == "failed"
    )


ASKED_FOR = """
import sys
import ray
from prep.engine.executors import open_executor
from prep.events import Listener

with open_executor(None, sys.argv[1], Listener()) as executor:
    print(*executor.map(lambda _: ray.get_runtime_context().get_assigned_resources(), [0]))
"""


def test_each_task_asks_for_memory(cluster):
    command = [sys.executable, "-c", ASKED_FOR, cluster[0]]
    asked = subprocess.check_output(command, env=os.environ | OFFLINE_RAY, timeout=HUNG_SECONDS)
    assert ast.literal_eval(asked.decode()) == {"CPU": 1, "memory": 1.2e9}


@pytest.mark.parametrize(
    ("nodes", "limit", "workers", "in_flight", "memory"),
    [
        ([(8, 5e9)], None, 4, 8, 1.2e9),  # the four that wait show an autoscaler the demand
        ([(1, 9e8)], None, 1, 2, 9e8),
        ([(8, 4e9)], 8, 8, 16, 5e8),
        ([(8, 32e9)], 3, 3, 3, 1.2e9),
        ([(0, 4e9)], None, 1, 2, 1.2e9),
    ],
)
def test_a_cluster_is_asked_for_more_than_it_has(nodes, limit, workers, in_flight, memory):
    executor = RayExecutor(limit, "auto", Listener(), contextlib.ExitStack())
    listed = [{"Alive": True, "Resources": {"CPU": cpus, "memory": has}} for cpus, has in nodes]
    executor._session = SimpleNamespace(nodes=lambda: listed)
    found = executor.workers(), executor._max_in_flight(), executor._task_memory()
    assert found == (workers, in_flight, memory)


def test_joining_from_a_machine_with_no_raylet_says_so(cluster, source, out):
    hiding = ["unshare", "-rpf", "--mount-proc"]  # Ray looks for one among the processes
    probe = shutil.which("unshare") and subprocess.run([*hiding, "true"]).returncode == 0
    require(probe, "needs `unshare`, to hide the cluster's processes")
    result = subprocess.run(
        [*hiding, PREP, *run_arguments(source, out, 1, "--ray-address", cluster[0])],
        env=os.environ | OFFLINE_RAY | {"RAY_gcs_server_request_timeout_seconds": "2"},
        capture_output=True,
        text=True,
        timeout=HUNG_SECONDS,
    )
    assert re.search(r"needs a raylet .*ray start --address", result.stderr.splitlines()[-1])


def test_a_node_lost_from_a_cluster_changes_no_byte(cluster, source, out, long_run):
    address, lose_a_node = cluster
    with started(
        run_arguments(source, out, LONG, "--ray-address", address), OFFLINE_RAY
    ) as process:
        await_shards(process, out, 10)
        lose_a_node()
        assert shards_in(out) < 2 * LONG
        _, said = process.communicate(timeout=HUNG_SECONDS)
    assert process.returncode == 0, said
    assert not re.search(r"raylet|WARNING|Traceback", said)
    assert shard_files(out) == long_run
