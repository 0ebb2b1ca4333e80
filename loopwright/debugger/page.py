"""A report as one HTML file that needs nothing else."""

from __future__ import annotations

import base64
import html
import importlib.util
import itertools
import json
import os
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from loopwright.core.api.opening import StoreLike
from loopwright.core.base.errors import UsageError
from loopwright.core.journal.store import Store
from loopwright.debugger.held import held_steps
from loopwright.debugger.reader import RunReader
from loopwright.debugger.reading import to_json
from loopwright.debugger.steps import Inspector
from loopwright.debugger.summary import summarize
from loopwright.debugger.tree import Step, root_step
from loopwright.store import open_store

STATIC = Path(__file__).with_name("static")
_WORST_CASES = 20

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; img-src data: blob:">
<title>{title}</title>
<link rel="icon" href="data:,">
<style>{style}</style>
<main class="report"><noscript>This report needs JavaScript.</noscript></main>
<script type="application/json" id="data">{data}</script>
<script type="importmap" nonce="{nonce}">{modules}</script>
<script nonce="{nonce}">{charts}</script>
<script type="module" nonce="{nonce}">
import {{ showReport }} from "loopwright/report.js";
const data = JSON.parse(document.getElementById("data").textContent);
showReport(document.querySelector("main"), data);
</script>
</html>
"""


@dataclass(frozen=True)
class Report:
    """A page about one run. A notebook shows it inline."""

    run_id: str
    html: str = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the page to a file, and return its path."""
        file = Path(path).expanduser()
        try:
            file.write_bytes(self.html.encode("utf-8", "replace"))
        except OSError as error:
            raise UsageError(f"cannot write {file}: {error.strerror}. Name a file in a writable folder") from None
        return file

    def _repr_html_(self) -> str:
        settings = 'title="Report" sandbox="allow-scripts" style="width:100%;height:800px;border:0"'
        return f'<iframe {settings} srcdoc="{html.escape(self.html)}"></iframe>'


def report(run_id: str, *, store: StoreLike, case: int | None = None, at: str | Iterable[str] = ()) -> Report:
    """The report on a stored run, whether or not it has ended. None of the run's own code is imported.

    It holds every failure and a spread of the other steps. It holds the steps at the paths in `at` whole, and opens at
    the first. Of an evaluation it shows the scores, or with `case` the run of the case whose path is `eval/CASE`.
    """
    if isinstance(store, str | os.PathLike):
        with open_store(store, create=False) as opened:
            return report(run_id, store=opened, case=case, at=at)
    inspector = Inspector(RunReader(store, run_id, whole=True))
    wanted = [inspector.open(path) for path in ([at] if isinstance(at, str) else at)]
    data = _data(inspector.root, case)
    data |= {"held": held_steps(inspector, inspector.open(data["root"]).step, wanted, _notable(data))}
    data |= {"opens_at": wanted[0].link} if wanted else {}
    page = _PAGE.format(
        nonce=secrets.token_urlsafe(),
        title=html.escape(f"{data['run']['name']} · {run_id}"),
        style=(STATIC / "style.css").read_text(encoding="utf-8"),
        data=to_json(data).decode(),
        modules=json.dumps({"imports": {f"loopwright/{file.name}": _as_url(file) for file in STATIC.glob("*.js")}}),
        charts=chart_library().read_text(encoding="utf-8"),
    )
    return Report(run_id, page)


def live_data(store: Store, run_id: str) -> dict[str, Any]:
    """The data of a report, for a page that asks for each step as it needs it."""
    return _data(root_step(RunReader(store, run_id, whole=True)), None)


def _data(root: Step, case: int | None) -> dict[str, Any]:
    """All that a page shows of a run, apart from its steps."""
    # Imported here, since they bring numpy, which `loopwright show` can do without.
    from loopwright.debugger.evaluation import summarize_case, summarize_evaluation

    if case is not None:
        return summarize_case(root, case)
    return summarize_evaluation(root) if root.type == "evaluation" else summarize(root)


def _notable(data: dict[str, Any]) -> set[str]:
    """The steps that the page points to."""
    paths = {data["opens_at"], *(node["at"] for node in data["tree"] if node["at"])}
    paths.update(case["at"] for case in data.get("evaluation", {}).get("cases", ())[:_WORST_CASES] if case["at"])
    for loop in data["loops"]:
        numbers = [
            *loop["numbers"][:1],
            *loop["peaks"],
            loop["returned"],
            *(number for number, _ in loop["broken"][:1]),
        ]
        paths.update(f"{loop['path']}/{number}" for number in numbers)
    return {above for path in paths for above in itertools.accumulate(path.split("/"), "{}/{}".format)}


def chart_library() -> Path:
    """Plotly's script, found without importing the package."""
    spec = importlib.util.find_spec("plotly")
    if spec is None or spec.origin is None:
        raise UsageError("the charts need Plotly: run `pip install plotly`")
    return Path(spec.origin).with_name("package_data") / "plotly.min.js"


def _as_url(module: Path) -> str:
    # A module in a data URL has no folder, so its imports go through the import map.
    source = module.read_bytes().replace(b' from "./', b' from "loopwright/')
    return f"data:text/javascript;charset=utf-8;base64,{base64.b64encode(source).decode()}"
