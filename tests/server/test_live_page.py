import pytest
from playwright.sync_api import expect

from loopwright import HumanAgent, SequentialAgent, WaitAgent
from loopwright.tools import ArtifactStore
from tests.support.views import MARKUP, TOKEN, in_thread, press, served, watched_page

pytestmark = pytest.mark.slow


@pytest.fixture
def page(browser, client):
    with watched_page(browser, client.home) as page:
        page.goto(f"{client.home}/#token={TOKEN}")
        yield page


def status(page):
    return expect(page.locator(".title .badge"))


def test_a_run_is_stopped_resumed_and_forked(page, world):
    page.get_by_label("Workflow").select_option("count")
    page.get_by_label("Input").fill("0")
    press(page, "Run")
    expect(page.get_by_role("region", name="Activity")).to_contain_text("3 of 6")
    press(page, "Stop")
    status(page).to_have_text("cancelled")
    world.go.set()
    press(page, "Resume")
    expect(page.get_by_role("region", name="Output", exact=True)).to_have_text("Output6")
    expect(page.get_by_label("Iteration", exact=True)).to_have_value("5")
    expect(page.get_by_role("slider")).to_have_value("5")
    page.get_by_role("slider").press("ArrowLeft")
    press(page, "Fork from here")
    press(page, "Start the fork")
    expect(page.locator(".title")).to_contain_text("at count/4")
    expect(page.locator("#runs .badge")).to_have_text(["completed", "completed"])


@pytest.mark.parametrize(("typed", "output"), [("4.0", "10.0"), ("12345678901234567890", "12345678901234567896")])
def test_a_typed_number_arrives_as_it_was_typed(page, typed, output):
    page.get_by_label("Workflow").select_option("count")
    page.get_by_label("Input").fill(typed)
    press(page, "Run")
    expect(page.get_by_role("region", name="Output", exact=True)).to_have_text(f"Output{output}")


def test_a_run_that_paused_elsewhere_is_answered_and_artifacts_are_managed(page, world, store):
    in_thread(world.workflows()[2].run_sync, store=store)
    page.locator("#runs a").press("Enter")
    press(page, "Stop")
    status(page).to_have_text("cancelled")
    press(page, "Resume")
    page.get_by_label("Answer").fill("7")
    press(page, "Send answer")
    expect(page.get_by_role("region", name="Output", exact=True)).to_have_text("Output7")

    artifacts = ArtifactStore.beside(store)
    artifacts.create("The notice", MARKUP, "html")
    page.get_by_role("link", name="Artifacts").click()
    page.get_by_role("link", name="The notice").click()
    expect(page.get_by_label("Content")).to_have_value(MARKUP)
    page.get_by_label("Content").fill("Closed ✓")
    press(page, "Save")
    expect(page.get_by_role("heading", name="Version 2")).to_be_visible()
    with page.expect_download() as saved:
        press(page, "Download")
    assert (saved.value.suggested_filename, saved.value.path().read_text("utf-8")) == ("1-the-notice.html", "Closed ✓")
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Delete")
    expect(page.get_by_role("region", name="Saved")).to_contain_text("None yet.")
    assert artifacts.list() == []


def test_a_wait_is_shown_takes_a_signal_and_is_woken(browser, store):
    steps = [WaitAgent(signal=MARKUP, duration="3d", output_type=int), HumanAgent("Ship it?", expires="1d")]
    with served([SequentialAgent(steps, name="order")], store) as client, watched_page(browser, client.home) as page:
        page.goto(f"{client.home}/#token={TOKEN}")
        client.begin(workflow="order")
        page.locator("#runs a").press("Enter")
        expect(page.get_by_role("heading", name=f"Waiting for the signal “{MARKUP}” until")).to_be_visible()
        for value, shown in (("lots", "Refused: a signal"), ("42", "Expires ")):
            page.get_by_label("Value").fill(value)
            press(page, "Send signal")
            expect(page.locator("[aria-live]").get_by_text(shown)).to_be_visible()
        expect(page.get_by_label("Waits and questions")).to_contain_text("got the signal")
        page.get_by_label("Answer").fill("yes")
        press(page, "Send answer")
        status(page).to_have_text("completed")
