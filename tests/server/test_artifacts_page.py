import pytest
from playwright.sync_api import expect

from loopwright import LlmAgent
from loopwright.testing import ScriptedModel, call
from loopwright.tools import Artifacts, ArtifactStore
from tests.support.views import MARKUP, press


@pytest.fixture
def client(serve):
    model = ScriptedModel([call("create_artifact", title=MARKUP, content="From the run."), "Saved."])
    return serve([LlmAgent(model, name="writer", tools=[Artifacts(needs_approval=False)])])


@pytest.fixture
def artifacts(client, location):
    return ArtifactStore.beside(None if "://" in location else location)


def downloaded(page):
    with page.expect_download() as saved:
        press(page, "Download")
    return saved.value.path().read_bytes().decode()


def save(page, text, version, button="Save"):
    page.get_by_label("Content").fill(text)
    press(page, button)
    expect(page.get_by_role("link", name=f"Version {version}")).to_be_visible()


def test_a_download_is_the_version_shown_and_an_earlier_one_is_restored(client, artifacts, open_page):
    artifacts.create("Notes", "\ufeffone\r\n")
    page = open_page(client, "artifacts=1")
    expect(page.get_by_label("Content")).to_have_value("one\n")
    artifacts.update(1, MARKUP, title="Renamed")
    assert downloaded(page) == "\ufeffone\r\n"

    page.reload()
    expect(page.get_by_label("Content")).to_have_value(MARKUP)
    page.get_by_role("link", name="Version 1").press("Enter")
    expect(page.get_by_label("Content")).not_to_be_editable()
    assert downloaded(page) == "\ufeffone\r\n"
    press(page, "Restore")
    expect(page.get_by_text("Restored version 1 as version 3.")).to_be_visible()
    assert (artifacts.get(1).title, artifacts.get(1).content) == ("Notes", "\ufeffone\r\n")
    assert artifacts.get(1, 2).content == MARKUP


def test_the_api_lists_versions_and_restores_only_over_the_latest(client, artifacts):
    artifacts.create("Notes", "one", "markdown")
    artifacts.update(1, "two", title="Plan")
    history = client.get("/api/artifacts/1/history").json()
    assert [(each["version"], each["download_name"]) for each in history] == [(1, "1-notes.md"), (2, "1-plan.md")]
    for version, base, status in ((1, 1, 409), (9, 2, 404), (1, 2, 200)):
        reply = client.post("/api/artifacts/1/restore", json={"version": version, "base_version": base})
        assert reply.status_code == status
    assert (reply.json()["version"], reply.json()["content"]) == (3, "one")


def test_editing_keeps_line_ends_and_a_byte_order_mark(client, artifacts, open_page):
    cases = [
        ("\ufeffa,b\r\n1,2\r\n", "x\na,b\n1,3\n4,5", "\ufeffx\r\na,b\r\n1,3\r\n4,5"),
        ("a\r\nb\nc\r\nd\re\r\n", "new\na\nb\nc\nd\nE\n", "new\r\na\r\nb\nc\r\nd\rE\r\n"),
        ("a\r\nb\nc\r\n", "a\nB\nc\n", "a\r\nB\nc\r\n"),
        ("a", "a\nb", "a\nb"),
    ]
    page = open_page(client)
    for content, typed, expected in cases:
        id = artifacts.create(f"Case {typed!r}", content).id
        page.goto(f"{client.home}/#artifacts={id}")
        expect(page.get_by_label("Title")).to_have_value(f"Case {typed!r}")
        save(page, typed, 2)
        assert artifacts.get(id).content == downloaded(page) == expected


def test_leaving_asks_about_unsaved_edits(client, artifacts, open_page):
    artifacts.create("Notes", "one")
    page = open_page(client, "artifacts")
    asked, answers = [], iter(["dismiss", "dismiss", "dismiss", "accept"])
    page.on("dialog", lambda dialog: (asked.append(dialog.type), getattr(dialog, next(answers))()))
    page.get_by_role("link", name="Notes").click()
    page.get_by_label("Content").fill("mine")
    away = page.get_by_role("link", name="Artifacts")
    for leave in (away.click, lambda: page.evaluate("history.back()"), lambda: page.close(run_before_unload=True)):
        with page.expect_event("dialog"):
            leave()
        expect(page).to_have_url(f"{client.home}/#artifacts=1")
        expect(page.get_by_label("Content")).to_have_value("mine")
    away.click()
    page.get_by_role("link", name="Notes").click()
    expect(page.get_by_label("Content")).to_have_value("one")
    save(page, "two", 2)
    away.click()
    expect(page.get_by_role("region", name="Saved")).to_be_visible()
    assert asked == ["confirm", "confirm", "beforeunload", "confirm"]


def test_a_conflict_or_a_refusal_loses_no_edit(client, artifacts, open_page):
    artifacts.create("Figures", "[1]", "json")
    page = open_page(client, "artifacts=1", refused=[400, 404, 409])
    page.get_by_label("Content").fill("[1,")
    press(page, "Save")
    expect(page.get_by_text("Not saved: that is not valid json")).to_be_visible()

    artifacts.update(1, "[1, 2]", title="Theirs")
    page.get_by_label("Content").fill("[1, 3]")
    press(page, "Save")
    expect(page.locator(".conflict ins")).to_have_text(", 2")
    artifacts.update(1, "[1, 2, 4]")
    press(page, "Save mine as version 3")
    expect(page.locator(".conflict ins")).to_have_text(", 2, 4")
    expect(page.get_by_label("Content")).to_have_value("[1, 3]")
    save(page, "[1, 2, 3]", 4, "Save mine as version 4")
    assert [artifacts.get(1, version).content for version in (2, 3, 4)] == ["[1, 2]", "[1, 2, 4]", "[1, 2, 3]"]
    expect(page.get_by_label("Title")).to_have_value("Theirs")

    artifacts.delete(1)
    page.get_by_label("Content").fill("[5]")
    press(page, "Save")
    expect(page.get_by_text("Not saved: there is no artifact 1")).to_be_visible()
    assert downloaded(page) == "[5]"


def test_a_run_and_its_artifacts_link_to_each_other(client, artifacts, open_page):
    artifacts.create("Another's", "")
    page = open_page(client, f"run={(run_id := client.begin(workflow='writer', input='Write.'))}")
    listed = page.get_by_role("region", name="Artifacts").locator("td:first-child a")
    expect(listed).to_have_text([MARKUP])
    listed.press("Enter")
    expect(page.get_by_label("Content")).to_have_value("From the run.")
    page.get_by_role("region", name="History").get_by_role("link", name="writer").press("Enter")
    expect(page.locator(".title")).to_contain_text(run_id)
