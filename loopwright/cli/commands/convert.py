"""`loopwright convert`: from Google ADK's agent config files to one workflow file of ours."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument

from loopwright.cli import options
from loopwright.cli.output.terminal import Terminal
from loopwright.core.base.errors import UsageError
from loopwright.declarative import adk
from loopwright.declarative.code.references import References
from loopwright.declarative.loading import is_adk_config
from loopwright.declarative.yaml.document import Document


def convert(
    file: Annotated[Path, Argument(metavar="FILE", help="ADK's root file, such as root_agent.yaml.")],
    output: options.Output = None,
    override_model: options.OverrideModel = None,
    allow_import: options.AllowImport = None,
) -> None:
    """Write Google ADK's agent config files as one workflow file.

    It goes to stdout, or to a new file. It names Python files relative to FILE, so keep it in the same folder.
    """
    terminal = Terminal()
    terminal.reserve_stdout()  # the tools' modules are run, and may print
    document, folder = Document(file), file.resolve().parent
    if not is_adk_config(document.top.value):
        raise UsageError(f"{file} is not one of ADK's files, which have `agent_class` or `instruction`, and no `type`")
    references = References(folder, allow_import or [])
    text = adk.converted(document, references, override_model)
    if output is None:
        return terminal.output(text)
    if references.modules.loaded and output.resolve().parent != folder:
        raise UsageError(f"the workflow names Python files in {folder}, so write it to that folder")
    try:
        with output.open("x", encoding="utf-8") as written:
            written.write(text)
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error.strerror}. Choose another --output") from None
    terminal.say(f"Wrote {output}.")
