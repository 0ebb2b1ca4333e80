"""The wheel works when it is installed outside the checkout."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT, cwd=folder)
    (wheel,) = folder.glob("*.whl")
    return wheel


def test_wheel_holds_the_package_its_types_and_its_licence(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    sources = {file.relative_to(ROOT).as_posix() for file in (ROOT / "loopwright").rglob("*.py")}
    assert {*sources, "loopwright/py.typed"} <= names
    assert any(name.endswith("/LICENSE") for name in names)
    assert all(name.startswith("loopwright") for name in names)


def test_installed_wheel_runs_a_yaml_workflow(wheel, tmp_path):
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=sys.platform != "win32")
    paths = sysconfig.get_paths("venv", vars={"base": environment, "platbase": environment})
    python = shutil.which("python", path=paths["scripts"])
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", "--no-deps", wheel, cwd=tmp_path)
    # The dependencies are borrowed, so that the test needs no network. The editable install is not: it is a .pth
    # file, and those are not read from a folder that is added this way.
    borrowed = sysconfig.get_path("purelib"), sysconfig.get_path("platlib")
    Path(paths["purelib"], "borrowed.pth").write_text("\n".join(borrowed))
    shutil.copytree(ROOT / "examples/batch", tmp_path / "batch")

    location = run(python, "-c", "import loopwright; print(loopwright.__file__)", cwd=tmp_path)
    assert Path(location.strip()).is_relative_to(environment)
    command = shutil.which("loopwright", path=paths["scripts"])
    result = json.loads(run(command, "run", "batch/workflow.yaml", "--json", cwd=tmp_path))
    assert result["status"] == "completed"
    assert result["output"]["cents"] == {"Americas": 30124, "Asia": 51250, "Europe": 17888}
