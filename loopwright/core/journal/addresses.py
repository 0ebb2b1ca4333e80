"""Addresses: paths, plus the marks that make them unique in a run. Stored runs depend on how each is spelled."""

import re
from collections.abc import Collection, Iterator

# Whole addresses, of the records about a run.
START = "@start"
OUTLINE = "@outline"
LOOKALIKES = "@lookalikes"
WIRING = "@wiring"
PATCHES = "@patches"
REPORTS = "@reports"
FAILURE = "@failure"
OUTPUT = "@output"
CONTENTS = "@content/"
"""A digest follows it."""

# Segments for a part of a call. Some take a number, as in `@try2`.
TRY = "@try"
FALLBACK = "@fallback"
FORK = "@fork"
CALL = "@call"
AGENT = "@agent"
DECISION = "@decision"
WAIT = "@wait"
OVER = "@over"
AFTER = "@after"

# Suffixes of a call's address or an iteration's. Those with a `/` lie beneath it.
BEFORE = "@before"
ITEMS = "@items"
SAMPLES = "@samples"
PROCESS = "@process"
STARTED = "@started"
CLOCK = "@clock"
APPROVAL = "@approval"
ASKED = "@question"
OUTCOME = "@outcome"
OBSERVED = "@observed"
GUARD = "@guard"
LOOP_GUARD = "@loop-guard"
CHECKPOINT = "/@checkpoint"
END = "/@end"
EXIT = "/@exit"
PASSED = "/@passed"
ERROR = "/@error"
GIVEN = "/@given"
MADE = "/@made"

_NUMBER = re.compile(r"/(\d+)(?=[/@]|$)")
_SEGMENT = re.compile(r"@?[^/@]+(?:@call\d+)?")
_MARKED_SEGMENT = re.compile(r"(/?@?[^/@]+)(?:/@try(\d+))?")
_FAN_OUT = re.compile(r"@fork\d*")
_ATTEMPT = re.compile(r"@try(\d+)|@fallback")
_FORMAT_1_KEYS = re.compile(r"turn|closing|output|arguments\d*|tools\d+")
_OF_A_KEY = re.compile(rf".*/@(record=[^/]*|{_FORMAT_1_KEYS.pattern})")


def path_of(address: str) -> str:
    """An address without the journal's own marks, which start with `@`."""
    return re.sub(r"/?@[^/]*", "", address) if "@" in address else address


def escape(key: object) -> str:
    """A user's key as one segment of a path."""
    if type(key) is int:
        return str(key)
    return str(key).replace("%", "%25").replace("/", "%2F").replace("@", "%40") or "%"


def mark_of_key(key: str) -> str:
    """The suffix for a key of `ctx.records`. Format 1's are bare. Others are set apart from the engine's marks."""
    return f"/@{key}" if _FORMAT_1_KEYS.fullmatch(key) else f"/@record={escape(key)}"


def is_of_a_key(address: str) -> bool:
    """Whether `address` ends in a `mark_of_key`."""
    return _OF_A_KEY.fullmatch(address) is not None


def owner_of(address: str) -> str:
    """The call that a record belongs to. What is tested between iterations belongs to one of them."""
    if "@" not in address:
        return address
    address = re.sub(r"/@(after|before)(\d+)", rf"/{FORK}/\2/@\1", address)  # in a loop of samples
    return re.sub(r"/?@before.*|(?<=[^/])@(?!call\d)[^/]*", "", address)


def is_within(address: str, point: str) -> bool:
    """Whether `address` belongs to the call at `point`."""
    return address.startswith(point) and address[len(point) : len(point) + 1] in ("", "/", "@")


def attempts_in(address: str) -> list[tuple[str, int]]:
    """An address's segments without the marks of attempts, each with the number of the attempt that it is in."""
    return [(segment, int(number or 1)) for segment, number in _MARKED_SEGMENT.findall(address)]


def address_of(attempts: list[tuple[str, int]]) -> str:
    """The reverse of `attempts_in`."""
    return "".join(segment if number == 1 else f"{segment}/@try{number}" for segment, number in attempts)


def visit(address: str, point: str) -> tuple[int, ...] | None:
    """The attempts around `point` that `address` is in, if it is at or beneath that place, then or in a later one."""
    if "/@try" not in address:
        return (1,) * (len(attempts_in(point)) - 1) if is_within(address, point) else None
    wanted = attempts_in(point)
    found = attempts_in(address)[: len(wanted)]
    if [segment for segment, _ in found] != [segment for segment, _ in wanted]:
        return None
    numbers = tuple(number for _, number in found[:-1])  # the point's own attempts all come after the change
    return numbers if numbers >= tuple(number for _, number in wanted[:-1]) else None


def attempt_of(call: str) -> float:
    """Which attempt the call at this address is. The fallback comes after all."""
    attempt = _ATTEMPT.fullmatch(call.rpartition("/")[2])
    return 1 if attempt is None else int(attempt[1]) if attempt[1] else float("inf")


def is_in_later_attempt(address: str, call: str) -> bool:
    """Whether `address`, which is beneath `call`, belongs to a retry of it or to its fallback."""
    return address.startswith((f"/{TRY}", f"/{FALLBACK}"), len(call))


def is_fan_out(call: str) -> bool:
    """Whether the calls just beneath this address run in parallel."""
    return _FAN_OUT.fullmatch(call.rpartition("/")[2]) is not None


def numbers_in(address: str) -> Iterator[tuple[str, int]]:
    """The numbers of the iterations and items that `address` is in, outermost first, each after the address above."""
    return ((address[: match.start()], int(match[1])) for match in _NUMBER.finditer(address))


def up_to(address: str, path: str) -> str:
    """The start of `address` that stands for `path`, which it must be within."""
    starts = (address[: match.end()] for match in re.finditer(r"[^/@]+", address))
    return next(start for start in starts if path_of(start) == path)


def calls_to(address: str, agent: str, composites: Collection[str]) -> tuple[str, ...]:
    """The addresses of the agents' calls, attempts, fan-outs and branches that a record lies in, outermost first."""
    if not agent:
        return ()
    names, named, previous = agent.split("/"), 0, ""
    calls = []
    for match in _SEGMENT.finditer(address):
        segment = match[0]
        is_name = named < len(names) and segment == names[named]
        # An item of a map, or a model's tool call, is one branch however many steps it has.
        is_item = _FAN_OUT.fullmatch(previous) and segment.isdigit() and "/".join(names[:named]) not in composites
        if is_name or is_item or _FAN_OUT.fullmatch(segment) or _ATTEMPT.fullmatch(segment):
            calls.append(address[: match.end()])
        named, previous = named + is_name, segment
    return tuple(calls)
