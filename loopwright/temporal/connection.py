"""Reaching a Temporal server."""

from __future__ import annotations

import asyncio
import dataclasses
import hashlib
import os
import re
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.converter import DataConverter, ExternalStorage, StorageDriver, StorageDriverClaim
from temporalio.envconfig import ClientConfig

from loopwright.core.base.errors import LoopwrightError, StoreError, UsageError


async def connect(
    address: str | None = None, *, payloads: str | os.PathLike[str] | None = None, **options: Any
) -> Client:
    """A client, set up from Temporal's own profile file and TEMPORAL_* variables. `options` go to `Client.connect`.

    `payloads` is a folder that every client and worker shares. Large values go there, and Temporal carries their names.
    """
    try:
        config: dict[str, Any] = {**ClientConfig.load_client_connect_config(), **options}
    except RuntimeError as error:
        raise UsageError(f"Temporal's settings cannot be read: {error}") from None
    config["target_host"] = address or config.get("target_host")
    if not config["target_host"]:
        raise UsageError("no Temporal server is named: give its HOST:PORT, or set TEMPORAL_ADDRESS")
    if payloads is not None:
        if not Path(payloads).is_dir():
            raise UsageError(f"{payloads} is not a folder: create one that every client and worker can reach")
        storage = ExternalStorage(drivers=[_Folder(Path(payloads).absolute())])
        converter = config.get("data_converter", DataConverter.default)
        config["data_converter"] = dataclasses.replace(converter, external_storage=storage)
    try:
        return await Client.connect(**config)
    except (RuntimeError, ValueError) as error:
        cure = "Check the address, TEMPORAL_TLS and TEMPORAL_API_KEY"
        raise LoopwrightError(f"cannot reach Temporal at {config['target_host']}. {cure}. ({error})") from None


class _Folder(StorageDriver):
    """Keeps each payload in a file that is named by its digest."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def name(self) -> str:
        return "loopwright-folder"

    async def store(self, context: Any, payloads: Sequence[Payload]) -> list[StorageDriverClaim]:
        names = [await asyncio.to_thread(self._write, payload.SerializeToString()) for payload in payloads]
        return [StorageDriverClaim(claim_data={"sha256": name}) for name in names]

    async def retrieve(self, context: Any, claims: Sequence[StorageDriverClaim]) -> list[Payload]:
        return [Payload.FromString(await asyncio.to_thread(self._read, c.claim_data["sha256"])) for c in claims]

    def _write(self, data: bytes) -> str:
        name = hashlib.sha256(data).hexdigest()
        draft = self._folder / f"{name}.{uuid.uuid4().hex}"
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._folder / name)
        return name

    def _read(self, name: str) -> bytes:
        data = (self._folder / name).read_bytes() if re.fullmatch("[0-9a-f]{64}", name) else b""
        if hashlib.sha256(data).hexdigest() != name:
            raise StoreError(f"the payload {name!r} in {self._folder} is damaged: restore it from a backup")
        return data
