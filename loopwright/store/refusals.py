"""What either store says when a run is not there, or not the caller's."""

from __future__ import annotations

from loopwright.core.base.errors import RunConflict, StoreError, UnknownRun


def unknown(store: object, run_id: str) -> UnknownRun:
    """The error for an id that the store lacks."""
    return UnknownRun(f"The store {store} has no run {run_id!r}. Check the id and the store's path.")


def taken(store: object, run_id: str) -> RunConflict:
    """The error for a new run whose id is in use."""
    return RunConflict(f"The store {store} already has a run {run_id!r}. Resume it, or choose another run id.")


def owned(run_id: str, *, is_leased: bool = False) -> RunConflict:
    """The error for a run whose owner lives, or may."""
    return RunConflict(
        f"Run {run_id!r} is still running, in this process or another. Wait for it, or cancel it."
        + " If that process has just died, the run is free once its lease runs out." * is_leased
    )


def completed(run_id: str, kind: str) -> RunConflict:
    """The error for mail that comes too late."""
    return RunConflict(f"Run {run_id!r} has completed, so nothing would read this {kind}. Check the id.")


def superseded(run_id: str) -> RunConflict:
    """The error for a former owner's write."""
    return RunConflict(
        f"Run {run_id!r} was taken over or deleted by another process, so this one's write was refused. "
        "Leave the run to its new owner."
    )


def given_up(run_id: str) -> StoreError:
    """The error for a write to a closed log."""
    return StoreError(f"This process does not own run {run_id!r} any more. Resume the run to go on.")
