import math
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from loopwright import LlmAgent, LoopAgent, SequentialAgent
from loopwright.conditions import Convergence
from loopwright.core.base.messages import Thinking
from loopwright.debugger import report
from loopwright.testing import ScriptedModel
from tests.support.views import MARKUP, chromium, watched_page

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser(drafts):
    """After `drafts`, because Playwright holds this thread's event loop."""
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def drafts(tmp_path_factory):
    store = tmp_path_factory.mktemp("drafts") / "runs.db"

    def keep(text, ctx):
        ctx.state[MARKUP] = text
        return text

    model = ScriptedModel([[Thinking(MARKUP), "We is closed."], "We are closed.", *[f"We are shut. {MARKUP}"] * 3])
    agent = LoopAgent(
        SequentialAgent([LlmAgent(name="rewrite"), keep]), name="refine", until=Convergence(tolerance=0.01)
    )
    return report(agent.run_sync(MARKUP, model=model, store=store, run_id=MARKUP).run_id, store=store)


def test_a_report_works_offline_and_by_keyboard(browser, drafts, tmp_path):
    address = drafts.save(tmp_path / "report.html").as_uri()
    with watched_page(browser, address, offline=True, color_scheme="dark") as page:
        page.goto(address)
        expect(page.locator(".lead")).to_contain_text("converged after 5 iterations")
        expect(page.get_by_role("region", name="Convergence").locator("svg").get_by_text("tolerance")).to_be_visible()
        expect(page.get_by_role("region", name="Timeline").locator("svg").get_by_text("refine/keep")).to_be_visible()
        expect(page.get_by_role("row", name="refine/keep")).to_contain_text("5")
        expect(page.get_by_role("region", name="Output")).to_contain_text(MARKUP)

        expect(page.get_by_role("slider")).to_have_attribute("max", "4")
        page.get_by_role("slider").press("Home")
        page.keyboard.press("ArrowRight")
        changes = page.get_by_role("region", name="Step", exact=True)
        expect(changes.locator("del")).to_have_text(["is", "is"])
        expect(changes.locator("ins")).to_have_text(["are", "are"])

        expect(page.locator(".reasoning .prose")).to_be_hidden()
        page.get_by_text("Reasoning").press("Enter")
        expect(page.locator(".reasoning .prose")).to_have_text(MARKUP, use_inner_text=True)


def test_a_run_that_broke_down_says_so(browser, tmp_path):
    agent, store = LoopAgent(lambda x: x, over=[1234567, 0, 0.001, math.nan]), tmp_path / "runs.db"
    with ThreadPoolExecutor() as pool:  # Playwright holds this thread's event loop
        result = pool.submit(agent.run_sync, store=store).result()
    address = report(result.run_id, store=store).save(tmp_path / "report.html").as_uri()
    with watched_page(browser, address, offline=True) as page:
        page.goto(address)
        expect(page.locator(".warning")).to_have_text(
            "output is off the scale in 1 iteration, first as nan in iteration 3."
        )
        expect(page.get_by_role("figure", name="output (log scale)").locator("svg").first).to_be_visible()


def test_a_report_works_in_a_notebooks_frame(browser, drafts, tmp_path):
    (notebook := tmp_path / "notebook.html").write_text(f"<meta charset=utf-8>{drafts._repr_html_()}", "utf-8")
    with watched_page(browser, notebook.as_uri(), offline=True) as page:
        page.goto(notebook.as_uri())
        expect(page.frame_locator("iframe").locator("svg").get_by_text("tolerance")).to_be_visible()
