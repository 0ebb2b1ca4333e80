"""Install Loopwright outside the checkout, in a new environment for each case, and run smoke.py there.

A case is WAY:PYTHON, where PYTHON is a version that is installed, or a path. The ways are:

  wheel   pip installs the wheel, which is built from the source archive
  git     pip installs the last commit, from the checkout's file:// URL
  lowest  uv installs the wheel, with the lowest versions that pyproject.toml allows

`wheel` and `lowest` then try each extra: it must be refused, and must work after the command that the refusal names.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from uv import find_uv_bin

ROOT = Path(__file__).resolve().parents[2]
WAYS = ("wheel", "git", "lowest")
CASES = [f"{way}:{python}" for python in ("3.11", "3.12", "3.13") for way in ("wheel", "git")] + ["lowest:3.11"]
UV = find_uv_bin()
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "OTEL_"))} | {
    "PATH": os.pathsep.join([os.environ["PATH"], os.path.dirname(UV)]),
    "PIP_NO_COMPILE": "0",  # pip reads this backwards: it skips compiling, which is most of its time
    "UV_PYTHON_DOWNLOADS": "never",
}


def run(command, cwd, *, check=True, **variables):
    done = subprocess.run(
        command,
        shell=isinstance(command, str),
        cwd=cwd,
        env=ENVIRONMENT | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        timeout=1200,
    )
    if check and done.returncode:
        sys.exit(f"This failed: {command}\n{done.stdout}")
    return done.stdout


def install(way, python, wheel, folder):
    """Make an environment in `folder`, and return its Python."""
    run([UV, "venv", "--no-project", "--python", python, *(["--seed"] if way != "lowest" else []), "venv"], folder)
    python = shutil.which("python", path=folder / "venv" / ("Scripts" if os.name == "nt" else "bin"))
    if way == "lowest":
        uv_install = [UV, "pip", "install", "--python", python]
        run([*uv_install, "--resolution", "lowest-direct", "--requirements", ROOT / "pyproject.toml"], folder)
        run([*uv_install, "--no-deps", wheel], folder)
    else:
        commit = way == "git" and run(["git", "rev-parse", "HEAD"], ROOT).strip()
        run([python, "-m", "pip", "install", f"git+{ROOT.as_uri()}@{commit}" if commit else wheel], folder)
    return python


def check(way, python, wheel, folder):
    python = install(way, python, wheel, folder)
    smoke = [python, shutil.copy(Path(__file__).with_name("smoke.py"), folder)]
    run(smoke, folder, LC_ALL="C", PYTHONCOERCECLOCALE="0", PYTHONUTF8="0")  # where text is not UTF-8 by default
    passed = [run([python, "--version"], folder).strip()]
    if way != "git":
        project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        # `otlp` goes first, because other extras would raise the versions of its libraries.
        extras = sorted(project["optional-dependencies"].keys() - {"dev"}, key=lambda name: (name != "otlp", name))
        refusals = {extra: run([*smoke, extra], folder, check=False) for extra in extras}
        for extra, refusal in refusals.items():
            if not (cure := re.search(rf"`{extra}` extra is not installed\. Install it with: (.+)", refusal)):
                sys.exit(f"Without the `{extra}` extra, no install command was named:\n{refusal}")
            run(cure[1], folder, UV_RESOLUTION="lowest-direct")
            run([*smoke, extra], folder)
            passed.append(extra)
    print(f"{way}: passed with {', '.join(passed)}", flush=True)


def case(text):
    way, _, python = text.partition(":")
    if way not in WAYS or not python:
        raise argparse.ArgumentTypeError(f"write WAY:PYTHON, such as wheel:3.12. The ways are {', '.join(WAYS)}")
    return way, os.path.abspath(python) if os.path.exists(python) else python


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", type=case, default=list(map(case, CASES)), help=" ".join(CASES))
    cases = parser.parse_args().cases
    with tempfile.TemporaryDirectory() as dist:
        run([sys.executable, "-m", "build", "--no-isolation", "--outdir", dist, ROOT], dist)
        (wheel,) = Path(dist).glob("*.whl")
        for way, python in cases:
            with tempfile.TemporaryDirectory(prefix="with space ") as folder:
                check(way, python, wheel, Path(folder))


if __name__ == "__main__":
    main()
