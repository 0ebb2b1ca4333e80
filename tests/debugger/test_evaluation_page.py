import pytest
from playwright.sync_api import expect

from loopwright import LlmAgent, LoopAgent
from loopwright.debugger import report
from loopwright.evaluation import evaluate_sync
from loopwright.testing import FunctionModel
from tests.support.views import MARKUP, chromium, watched_page

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser(pages):
    """After `pages`, because Playwright holds this thread's event loop."""
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    model = FunctionModel(lambda request: f"{text}!" if (text := request.messages[-1].text) != "bad!" else 1 / 0)
    cases = [{"input": text} for text in (*"abcdefgh", MARKUP, "bad")]
    options = {"scorers": {MARKUP: lambda output: output.endswith("!!")}, "model": model, "store": folder / "runs.db"}
    evaluate_sync(LoopAgent(LlmAgent(name="shout"), name="louder", max_iterations=4), cases, run_id="loop", **options)
    evaluate_sync(LlmAgent(), cases, run_id="plain", **options)
    wanted = {"loop": ("loop", None), "case": ("loop", 1), "plain": ("plain", None)}
    return {
        name: report(run_id, store=options["store"], case=case).save(folder / f"{name}.html").as_uri()
        for name, (run_id, case) in wanted.items()
    }


def test_an_evaluation_shows_its_curve_its_frontier_and_each_cases_steps(browser, pages):
    with watched_page(browser, pages["loop"], offline=True) as page:
        page.goto(pages["loop"])
        expect(page.locator(".lead")).to_have_text("10 cases: 9 completed, 1 failed.")
        expect(page.get_by_role("figure", name="Score, with").locator(".point")).to_have_count(4)
        rules = page.get_by_role("region", name="Stopping rules")
        expect(rules.locator("svg").get_by_text("advised")).to_be_visible()
        expect(rules.locator("pre")).to_have_text(["max_iterations=2", "max_iterations: 2"])

        worst, last = page.locator("details").first, page.locator("details").last
        worst.locator("summary").press("Enter")
        worst.get_by_role("link").press("Enter")
        step = page.get_by_role("region", name="Step", exact=True)
        expect(step.locator(".error")).to_contain_text("louder/1/shout/model: ZeroDivisionError")
        last.locator("summary").click()
        last.get_by_role("link").click()
        expect(step.get_by_role("group", name="Output", exact=True).locator("pre")).to_have_text(f"{MARKUP}!!!!")


def test_a_case_has_a_report_of_its_own(browser, pages):
    with watched_page(browser, pages["case"], offline=True) as page:
        page.goto(pages["case"])
        expect(page.get_by_role("heading", level=1)).to_have_text("Case 1")
        expect(page.get_by_role("region", name="Model turns").locator(".message")).to_have_text(
            ["b!", "b!!", "b!!!", "b!!!!"]
        )


def test_an_evaluation_with_no_loop_says_why_it_has_no_curve(browser, pages):
    with watched_page(browser, pages["plain"], offline=True) as page:
        page.goto(pages["plain"])
        expect(page.get_by_text("There is no curve")).to_be_visible()
        expect(page.locator("details")).to_have_count(10)
