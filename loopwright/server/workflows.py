"""The workflows that a server runs, and whether their files have changed since."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from loopwright.core.api.agent import BaseAgent, source_of
from loopwright.core.api.waking import agent_of
from loopwright.core.base.errors import UsageError, hint
from loopwright.core.base.model import ModelLike
from loopwright.core.journal.store import RunInfo

Load = Callable[[Path], BaseAgent]
_Stamp = tuple[int, int] | None


class Workflows:
    """The only agents that a server runs, by their files' names or else their own. `load` reads a file again."""

    def __init__(self, agents: Iterable[BaseAgent], load: Load | None = None) -> None:
        self.by_name: dict[str, BaseAgent] = {}
        self.load = load
        files = [(agent, Path(path) if (path := source_of(agent).file) else None) for agent in agents]
        stems = [file.stem for _, file in files if file]
        for agent, file in files:
            name = file.stem if file else agent.name
            if file and stems.count(name) > 1:
                name = f"{file.parent.name}/{name}"
            if self.by_name.setdefault(name, agent) is not agent:
                raise UsageError(f"two workflows are called {name!r}: rename one")
        self._stamps = {name: _stamps_of(agent) for name, agent in self.by_name.items()}
        self._reloading = threading.Lock()

    def named(self, name: str) -> BaseAgent:
        if name not in self.by_name:
            raise UsageError(f"this server has no workflow {name!r}.{hint(name, self.by_name)}")
        return self.by_name[name]

    def name_of(self, info: RunInfo) -> str | None:
        """The workflow that a run came from, if it is one of these."""
        agents = dict(self.by_name)  # a reload may replace one meanwhile
        agent = agent_of(info, agents.values())
        return next((name for name, each in agents.items() if each is agent), None)

    def of(self, info: RunInfo) -> BaseAgent:
        if (name := self.name_of(info)) is None:
            raise UsageError(f"run {info.run_id} is of a workflow that this server was not started with")
        return self.by_name[name]

    def model_for(self, info: RunInfo, default: ModelLike | None) -> ModelLike | None:
        """The `model` that lets a run keep its own. `default`, the server's, is only for a run that has none."""
        if "model" in info.details:
            return None
        # A name would have been recorded, so the run began without it, on the file's model.
        if source_of(self.of(info)).model is not None:
            return None if isinstance(default, str) else default
        model: ModelLike | None = info.details.get("environment_model", default)
        return model

    def changed(self, name: str) -> list[str]:
        """The names of the workflow's files that differ from what was loaded."""
        known = self._stamps[name]
        now = _stamps_of(self.by_name[name])  # a step may have imported more since
        return sorted(Path(file).name for file, stamp in now.items() if known.setdefault(file, stamp) != stamp)

    def reload(self, name: str) -> None:
        """Load a workflow again if its files have changed. Live runs keep the old one, and so does a failure."""
        with self._reloading:
            agent = self.named(name)
            if not (changed := self.changed(name)):
                return
            if self.load is None or (file := source_of(agent).file) is None:
                raise UsageError(f"this server does not read {', '.join(changed)} again: restart it")
            before = _stamps_of(agent)  # so that an edit during the load still counts as one
            self.by_name[name] = agent = self.load(Path(file))
            self._stamps[name] = _stamps_of(agent) | before


def _stamps_of(agent: BaseAgent) -> dict[str, _Stamp]:
    source = source_of(agent)
    imported = [vars(module).get("__file__") for module in list(source.modules.values())]
    return {file: _stamp(file) for file in (source.file, *source.files, *imported) if file}


def _stamp(file: str) -> _Stamp:
    try:
        facts = os.stat(file)
    except OSError:
        return None
    return facts.st_mtime_ns, facts.st_size
