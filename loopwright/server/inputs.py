"""A run's input: reading an uploaded file, and showing what a run was given."""

from __future__ import annotations

import base64
import logging
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from loopwright.core.base.errors import UsageError
from loopwright.core.journal.addresses import PATCHES, START, path_of
from loopwright.core.journal.store import Inbox, Store
from loopwright.debugger.reading import shown
from loopwright.declarative import read_data
from loopwright.server.shapes import Upload
from loopwright.store.codec import plain

_SHOWN = 1_000_000


def read_upload(upload: Upload) -> tuple[Any, list[str]]:
    """The value that `--input-file` would give for the file, and the reader's warnings."""
    name = upload.name
    if not re.fullmatch(r"[^/\\:\x00-\x1f]+", name) or not name.strip(". "):
        raise UsageError(f"file.name is a file's name with no folder, such as orders.csv, not {name!r}")
    if upload.decimal is not None and Path(name).suffix.lower() not in (".csv", ".tsv"):
        raise UsageError(f"file.decimal is for a CSV or TSV file, and {name} is neither: leave it out")
    try:
        content = base64.b64decode(upload.base64, validate=True)
    except ValueError:
        raise UsageError("file.base64 is not base64: encode the file's bytes, with no line breaks") from None
    with tempfile.TemporaryDirectory() as folder, _Warnings(prefix := folder + os.sep) as warnings:
        try:
            (file := Path(folder, name)).write_bytes(content)
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot take a file called {name!r}: {getattr(error, 'strerror', error)}") from None
        try:
            return read_data(file, decimal=upload.decimal), warnings
        except UsageError as error:
            problem = str(error).replace(prefix, "").replace(" with --decimal (in Python, decimal=)", " (`decimal`)")
            raise UsageError(problem) from None


class _Warnings(logging.Handler):
    """Collects what is logged about the files in a folder, which the sender would otherwise never see."""

    def __init__(self, prefix: str) -> None:
        super().__init__(logging.WARNING)
        self._prefix = prefix
        self._found: list[str] = []

    def __enter__(self) -> list[str]:
        logging.getLogger("loopwright").addHandler(self)
        return self._found

    def __exit__(self, *exception: object) -> None:
        logging.getLogger("loopwright").removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        if self._prefix in (message := record.getMessage()):
            self._found.append(message.replace(self._prefix, ""))


def given_to(store: Store, run_id: str) -> dict[str, Any]:
    """A run's input and state as text, and what forks changed in the state."""
    if isinstance(store, Inbox):
        found = [store.record(run_id, address) for address in (START, PATCHES)]
    else:
        found = [record for record in store.records(run_id) if record.address in (START, PATCHES)]
    values = {record.address: plain.read(record.data, store) for record in found if record is not None}
    start, patches = (value if isinstance(value := values.get(address), dict) else {} for address in (START, PATCHES))
    return {
        "input": None if start.get("input") is None else shown(start["input"], _SHOWN),
        "state": shown(start["state"], _SHOWN) if start.get("state") else None,
        "changes": [{"at": path_of(address), "state": shown(state, _SHOWN)} for address, state in patches.items()],
    }
