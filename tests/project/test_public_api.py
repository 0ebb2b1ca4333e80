"""`public_api.txt` is today's API. `released_api.txt` is what was released: it never loses a fact."""

import difflib
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RELEASED = Path(__file__).with_name("released_api.txt").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def today():
    # In a process of its own, which has none of the types that other tests register.
    done = subprocess.run([sys.executable, "-m", "scripts.public_api"], cwd=ROOT, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


def parse(text):
    lines = [line.partition(": ") for line in text.splitlines() if not line.startswith("#")]
    return {subject: set(facts.split(" | ")) - {""} for subject, _, facts in lines}


def find_breaks(released, today):
    """What would stop a program that was written against `released`."""
    old, new = parse(released), parse(today)
    bases = {}
    for subject, facts in list(new.items()):
        name = re.sub(r"^loopwright(\.[a-z_]+)*\.", "", subject)
        bases.setdefault(name, set()).update(fact.removeprefix("is a ") for fact in facts if fact.startswith("is a "))
        if f"unexported.{name}" in old:  # it may have been exported since
            new.setdefault(f"unexported.{name}", facts)

    def holds(fact, facts):
        verb, _, what = fact.partition(" ")
        wider = ["anything", *bases.get(what, ()), *["str"] * what.startswith("'")]
        return fact in facts or (verb in ("takes", "accepts") and any(f"{verb} {each}" in facts for each in wider))

    for subject, facts in old.items():
        if subject not in new:
            yield f"{subject} is gone"
            continue
        # A type in place of Any, or a check of what nothing could use, stops no program that worked.
        promised = facts - {"required", "takes anything", "accepts anything"}
        yield from (f"{subject} lost: {fact}" for fact in sorted(promised) if not holds(fact, new[subject]))
    for subject, facts in new.items():
        owner = subject.partition("(")[0] if "(" in subject else subject.rpartition(".")[0]
        if "required" in facts and owner in old and "required" not in old.get(subject, ()):
            yield f"{subject} is newly required"


@pytest.mark.slow
def test_the_public_api_changes_only_on_purpose(today):
    pinned = Path(__file__).with_name("public_api.txt").read_text(encoding="utf-8")
    changes = "\n".join(difflib.unified_diff(pinned.splitlines(), today.splitlines(), lineterm="", n=0))
    assert not changes, f"The public API changed. If that is meant, run `make api`.\n{changes}"


def test_nothing_that_was_released_is_gone(today):
    breaks = "\n".join(find_breaks(RELEASED, today))
    assert not breaks, f"These changes break programs that work with the release. Make them additive.\n{breaks}"


@pytest.mark.parametrize(
    ("subject", "fact"),
    [
        ("loopwright.guards.Budget(action)", "takes 'warn'"),
        ("loopwright.LoopAgent(timeout)", "reads '30s' as 30"),
        ("provider ollama", None),
        ("loopwright.conditions.Fixed.__or__", None),
        ("loopwright.RunStream.__aiter__", None),
        ("variable LOOPWRIGHT_MODEL", "names the default model"),
    ],
)
def test_the_pin_holds_more_than_signatures(subject, fact):
    api = parse(RELEASED)
    api[subject].remove(fact) if fact else api.pop(subject)
    without = "\n".join(f"{name}: {' | '.join(facts)}" for name, facts in api.items())
    assert list(find_breaks(RELEASED, without)) == [f"{subject} lost: {fact}" if fact else f"{subject} is gone"]


BEFORE = """
loopwright.A: class
loopwright.f: def
loopwright.f(x): position 0 | required | takes A
loopwright.f(y): default 'a' | position 1 | takes 'a' | takes 'b'
unexported.State: class
""".strip()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("def", "def\nloopwright.f(z): position 2", []),
        ("def", "def\nloopwright.g: def\nloopwright.g(z): required", []),
        ("required", "default None", []),
        ("takes 'b'", "takes 'b' | takes 'c'", []),
        ("takes 'a' | takes 'b'", "takes str", []),
        ("takes A", "takes anything", []),
        ("takes A", "takes Base\nloopwright.A: class | is a Base", []),
        ("unexported.State", "loopwright.State", []),
        ("def", "def\nloopwright.f(z): required", ["loopwright.f(z) is newly required"]),
        ("def", "def\nloopwright.A.method: required", ["loopwright.A.method is newly required"]),
        ("def", "async def", ["loopwright.f lost: def"]),
        ("(y)", "(z)", ["loopwright.f(y) is gone"]),
        ("position 1", "position 2", ["loopwright.f(y) lost: position 1"]),
        ("default 'a'", "default 'b'", ["loopwright.f(y) lost: default 'a'"]),
        ("takes A", "takes int", ["loopwright.f(x) lost: takes A"]),
    ],
)
def test_additions_pass_and_breaks_do_not(old, new, expected):
    assert list(find_breaks(BEFORE, BEFORE.replace(old, new, 1))) == expected
