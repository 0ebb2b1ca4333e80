import difflib
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_public_api_changes_only_on_purpose():
    # In a process of its own, which has none of the types that other tests register.
    done = subprocess.run([sys.executable, "-m", "scripts.public_api"], cwd=ROOT, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    pinned = Path(__file__).with_name("public_api.txt").read_text(encoding="utf-8")
    changes = "\n".join(difflib.unified_diff(pinned.splitlines(), done.stdout.splitlines(), lineterm=""))
    assert not changes, f"The public API changed. If that is meant, run `make api`.\n{changes}"
