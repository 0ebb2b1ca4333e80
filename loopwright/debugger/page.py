"""A report as one HTML file that needs nothing else."""

from __future__ import annotations

import base64
import html
import importlib.util
import json
import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from loopwright.core.api.opening import StoreLike
from loopwright.core.base.errors import UsageError
from loopwright.debugger.reading import to_json
from loopwright.debugger.summary import summarize
from loopwright.store import open_store

STATIC = Path(__file__).with_name("static")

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
import {{ showEvaluation }} from "loopwright/evaluation.js";
import {{ showReport }} from "loopwright/report.js";
const data = JSON.parse(document.getElementById("data").textContent);
(data.cases ? showEvaluation : showReport)(document.querySelector("main"), data);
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


def report(run_id: str, *, store: StoreLike, case: int | None = None) -> Report:
    """The report on a stored run, whether or not it has ended. None of the run's own code is imported.

    Of an evaluation it shows the scores, or with `case` the run of the case whose path is `eval/CASE`.
    """
    if isinstance(store, str | os.PathLike):
        with open_store(store, create=False) as opened:
            return report(run_id, store=opened, case=case)
    # Imported here, since they bring numpy, which `loopwright show` can do without.
    from loopwright.debugger.evaluation import summarize_case, summarize_evaluation
    from loopwright.evaluation.running import start_of

    if case is not None:
        data = summarize_case(store, run_id, case)
    else:
        data = summarize_evaluation(store, run_id) if start_of(store, run_id) else summarize(store, run_id)
    page = _PAGE.format(
        nonce=secrets.token_urlsafe(),
        title=html.escape(f"{data['run']['name']} · {run_id}"),
        style=(STATIC / "style.css").read_text(encoding="utf-8"),
        data=to_json(data).decode(),
        modules=json.dumps({"imports": {f"loopwright/{file.name}": _as_url(file) for file in STATIC.glob("*.js")}}),
        charts=chart_library().read_text(encoding="utf-8"),
    )
    return Report(run_id, page)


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
