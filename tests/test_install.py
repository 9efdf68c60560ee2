"""The package as users install it. Its dependencies are borrowed, so that nothing is downloaded."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.shapes import stored_samples
from tests.support import require

ROOT = Path(__file__).parents[1]
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]


def call(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=280)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("route", ["wheel", "git URL"])
def test_it_runs_its_main_job_outside_the_checkout(tmp_path, route):
    require(shutil.which("git"), "needs git")
    repository, elsewhere, environment = (tmp_path / name for name in ("repo", "work", "venv"))
    for name in ("prep", "service", "trainer"):
        shutil.copytree(ROOT / name, repository / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    venv.create(environment, symlinks=True)
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    if route == "wheel":
        call(sys.executable, "-m", "pip", "wheel", *OFFLINE, repository, cwd=tmp_path)
        [target] = tmp_path.glob("*.whl")
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        for words in (["init"], ["add", "."], [*author, "commit", "-m", "all"]):
            call("git", *words, cwd=repository)
        target = f"git+{repository.as_uri()}"
    python = environment / "bin/python"
    call(python, "-m", "pip", "install", "--ignore-installed", *OFFLINE, target, cwd=tmp_path)
    shutil.rmtree(repository)

    elsewhere.mkdir()
    (elsewhere / "trainer.py").write_text("raise SystemExit('the user has a module of this name')")
    # Ray's workers have to find the package too; one route is enough to show that.
    workers = ["--workers", "1" if route == "wheel" else "0"]
    arguments = ["run", "--src", "demo", "--epochs", "1", "--imgsz", "64", *workers]
    said = call(environment / "bin/prep", *arguments, cwd=elsewhere)
    assert sum(1 for _ in stored_samples(elsewhere / "shards/demo")) == 128
    assert f"{environment}/bin/prep serve shards/demo" in said
    where = call(python, "-c", "import prep; print(prep.__file__)", cwd=elsewhere)
    assert where.startswith(str(packages))
    assert (packages / "service/page/index.html").is_file()
    assert "train" in call(environment / "bin/prep", "--help", cwd=elsewhere)
