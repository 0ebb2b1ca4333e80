"""A text as an edit of another: the stretches that it copies from that one, and the new text between them."""

from __future__ import annotations

Edit = list[str | list[int]]
"""New text, or the start and length of a stretch of the old."""

_PROBE = 32
"""The shortest stretch that is worth copying."""
_COPY_COST = 14
_NEARBY = 4096
_FAR_SEARCHES = 32


def apply(edit: Edit, old: str) -> str:
    """The text that `edit` makes of `old`."""
    return "".join([piece if isinstance(piece, str) else old[piece[0] : piece[0] + piece[1]] for piece in edit])


def cost_of(edit: Edit) -> int:
    """About how many characters it takes to store."""
    return sum(len(piece) if isinstance(piece, str) else _COPY_COST for piece in edit)


def between(old: str, new: str) -> Edit | None:
    """An edit that makes `new` of `old`, or None if none is found that saves half. The work is linear in the texts."""
    suffix = _shared(old, len(old), new, len(new), min(len(old), len(new)), backwards=True)
    end = len(new) - (suffix if suffix >= _PROBE else 0)
    edit: Edit = []
    done = expected = skip = 0
    probes, far_searches = 32 + len(new) // 512, _FAR_SEARCHES
    while probes and (at := done + skip) + _PROBE <= end:
        probes -= 1
        probe = new[at : at + _PROBE]
        found = old.find(probe, expected, expected + skip + _NEARBY)
        if found < 0 and far_searches:
            far_searches -= 1
            found = old.find(probe)
        if found < 0:
            skip = 2 * skip or _PROBE // 4
            continue
        before = _shared(old, found, new, at, min(found, skip), backwards=True)
        after = _shared(old, found, new, at, min(len(old) - found, end - at))
        edit += new[done : at - before], [found - before, before + after]
        done, expected, skip = at + after, found + after, 0
    edit.append(new[done:end])
    if end < len(new):
        edit.append([len(old) - suffix, suffix])
    edit = [piece for piece in edit if piece]
    return edit if cost_of(edit) <= len(new) / 2 else None


def _shared(old: str, in_old: int, new: str, in_new: int, most: int, *, backwards: bool = False) -> int:
    """How many characters are the same from these two positions on, or up to them."""
    length, step, is_growing = 0, _PROBE, True
    while step:
        offset = -length - step if backwards else length
        if length + step <= most and new.startswith(old[in_old + offset : in_old + offset + step], in_new + offset):
            length += step
        else:
            is_growing = False
        step = step * 2 if is_growing else step // 2
    return length
