"""The step inspector in a browser: on the live page and in a report, on both stores."""

import contextlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from loopwright import FunctionAgent, LlmAgent, LoopAgent, MapAgent, Media, RunFailed, SequentialAgent
from loopwright.accumulators import Best, Collect
from loopwright.conditions import Convergence, Fixed, LlmJudge
from loopwright.debugger import report
from loopwright.evaluation import evaluate_sync
from loopwright.llm import tool
from loopwright.store import SqliteStore, open_store
from loopwright.testing import ScriptedModel, call
from tests.support.media import image, pdf
from tests.support.views import MARKUP, eventually, in_thread, press, watched_page

pytestmark = pytest.mark.slow


@pytest.fixture
def open_report(browser, location, tmp_path):
    with contextlib.ExitStack() as pages:

        def open_report(place="", run_id="run", **options):
            address = report(run_id, store=location, **options).save(tmp_path / "report.html").as_uri()
            page = pages.enter_context(watched_page(browser, address, offline=True))
            page.goto(f"{address}#{place}")
            return page

        yield open_report


@pytest.fixture
def open_live(open_page, serve):
    return lambda place="": open_page(serve([FunctionAgent(abs)]), "run=run" + f"&{place}" * bool(place))


@pytest.fixture(params=["live", "report"])
def open_view(request, open_live, open_report):
    return open_live if request.param == "live" else open_report


@pytest.fixture
def run(location):
    return lambda agent, *input, **options: in_thread(agent.run_sync, *input, store=location, run_id="run", **options)


def inspector(page):
    return page.get_by_role("region", name="Step", exact=True)


def part(page, name):
    return inspector(page).get_by_role("group", name=name, exact=True)


def is_at(page, path):
    expect(inspector(page).get_by_label("Path")).to_have_value(path)
    expect(inspector(page)).not_to_have_attribute("aria-busy", "true")


def enter(page, label, text):
    inspector(page).get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Enter")


async def prefix(text):
    return f"row {text}"


async def parse(text):
    if text in ("row 7", "row 1999", f"row {MARKUP}"):
        raise ValueError(f"cannot parse {text}")
    return text.upper()


def test_an_error_opens_its_step_with_its_own_input_and_the_users_frames(open_view, run):
    run(LoopAgent(SequentialAgent([prefix, parse]), name="rows", over=[1, MARKUP, 3], continue_on_error=True))
    page = open_view()
    is_at(page, "rows/2")
    page.get_by_role("region", name="Errors").get_by_role("link").press("Enter")
    is_at(page, "rows/1/parse")
    expect(part(page, "Steps above")).to_be_focused()
    expect(part(page, "Input").locator("pre")).to_have_text(f"row {MARKUP}")
    expect(part(page, "Error").locator("pre")).to_contain_text('raise ValueError(f"cannot parse {text}")')
    expect(part(page, "Error")).not_to_contain_text("invocation.py")
    assert page.url.endswith("at=rows/1/parse")

    part(page, "Steps above").get_by_role("link", name="1").press("Enter")
    expect(part(page, "Input").locator("pre")).to_have_text(MARKUP)
    expect(part(page, "Input of the step that failed").locator("pre")).to_have_text(f"row {MARKUP}")
    page.go_back()
    is_at(page, "rows/1/parse")
    page.reload()
    is_at(page, "rows/1/parse")
    page.get_by_role("region", name="Workflow").get_by_role("link", name="prefix").press("Enter")
    is_at(page, "rows/2/prefix")


def test_any_item_of_a_large_map_opens_and_the_failed_ones_come_first(open_live, open_report, run):
    run(MapAgent(SequentialAgent([prefix, parse]), name="rows", continue_on_error=True), list(range(2000)))
    for page in (open_live(), open_report(at=["rows", "rows/1235"])):
        items = part(page, "2,000 items, 2 with errors")
        expect(items.get_by_role("link")).to_have_count(50)
        assert items.get_by_role("link").all_inner_texts()[:4] == ["7", "1999", "0", "1"]
        press(items, "Show more")
        expect(items.get_by_role("link", name="49", exact=True)).to_be_focused()
        items.get_by_role("link", name="1999").press("Enter")
        expect(part(page, "Error")).to_contain_text("cannot parse row 1999")
        enter(page, "Item", "1235")
        expect(part(page, "Output").locator("pre")).to_have_text("ROW 1235")


def test_the_picker_moves_one_at_a_time_and_a_report_says_how_to_get_what_it_lacks(open_live, open_report, run):
    async def count(number):
        return number + 1

    run(LoopAgent(count, name="it's", until=Fixed(2500)), 0)
    page = open_live("at=it's/1234/count")
    for number in (1235, 1236):
        inspector(page).get_by_label("Iteration").press("ArrowUp")
        expect(part(page, "Input").locator("pre")).to_have_text(f"{number}")
    inspector(page).get_by_role("slider").press("End")
    is_at(page, "it's/2499/count")

    page = open_report("at=it's/1234", at="it's/1237")
    for number in (1235, 1236, 1237):
        inspector(page).get_by_label("Iteration").press("ArrowUp")
        is_at(page, f"it's/{number}")
        if number == 1235:
            expect(inspector(page).locator("pre")).to_contain_text("""loopwright report --at='it'"'"'s/1235' run""")
    expect(part(page, "Output").locator("pre")).to_have_text("1238")
    enter(page, "Path", "it's/2500")
    expect(inspector(page).get_by_role("status")).to_contain_text("no step at it's/2500. The nearest: it's/2497")


def test_a_loop_in_any_item_has_its_curve(open_view, run):
    async def halve(number):
        return number / 2

    run(MapAgent(LoopAgent(halve, name="inner", until=Fixed(3)), name="each"), [8] * 45)
    page = open_view("at=each/0/inner")
    expect(inspector(page).get_by_role("figure", name="output").locator(".point")).to_have_count(4)  # and the ring


def test_the_ring_is_on_the_returned_iteration_and_a_point_opens_its_own(open_view, run):
    losses = [{"loss": loss, "size": size} for loss, size in [(2, 1), (1, 3), (5, 9), (8, 2)]]
    run(LoopAgent(dict, name="fit", over=losses, until=Convergence("loss"), accumulator=Best("size")))
    page = open_view()
    card = page.get_by_role("region", name="Convergence")
    expect(card.locator(".findings").first).to_contain_text("Returned iteration 2")
    chart = card.get_by_role("figure", name="loss", exact=True)
    expect(chart.locator(".point")).to_have_count(5)
    assert chart.locator(".js-plotly-plot").evaluate("plot => [plot.data.at(-1).x, plot.data.at(-1).y]") == [[2], [5]]
    chart.locator(".point").nth(1).click(force=True)
    is_at(page, "fit/1")


def test_verdicts_are_drawn_and_any_two_drafts_are_compared(open_view, run):
    replies = []
    for score, draft in [(20, "We is closed today."), (50, "Shut."), (90, "We are closed today.")]:
        verdict = {"reason": MARKUP, "criteria": {"Grammar": score > 20}, "score": score, "met": score > 50}
        replies += [draft, json.dumps(verdict)]
    agent = LoopAgent(LlmAgent(name="write"), name="refine", until=LlmJudge("Good?", criteria=["Grammar"]))
    run(agent, "A notice", model=ScriptedModel(replies))
    page = open_view("at=refine/0")
    expect(part(page, "Verdict").locator(".verdict")).to_have_text(f"answered no20 of 100{MARKUP}failsGrammar")
    enter(page, "Iteration", "2")
    expect(part(page, "Verdict")).to_contain_text("answered yes90 of 100")
    enter(page, "Compare the output with", "0")
    expect(inspector(page).locator("form del")).to_have_text(["is"])
    expect(inspector(page).locator("form ins")).to_have_text(["are"])
    expect(page.get_by_text('"reason"')).to_have_count(0)


def test_a_model_call_shows_its_instructions_messages_tools_and_media(open_view, run):
    def look(side: int) -> Media:
        """Take a closer look."""
        return image(1, side)

    agent = LlmAgent(name="eye", instructions=f"Be brief. {MARKUP}", tools=[look])
    paper = Media(pdf(), "application/pdf")
    run(agent, ["What is this?", image(), paper], model=ScriptedModel([call("look", side=9), "A square."]))
    page = open_view("at=eye/1/model")
    prompt = part(page, "Prompt")
    expect(prompt.locator(".role")).to_have_text(["instructions", "user", "assistant", "tool", "tools", "settings"])
    expect(prompt.locator("pre").first).to_have_text(f"Be brief. {MARKUP}")
    prompt.locator("summary", has_text="look").press("Enter")
    expect(prompt.get_by_text('"side": {')).to_be_visible()
    for picture, width in zip(prompt.locator("img").all(), (4, 9), strict=True):
        expect(picture).to_have_js_property("naturalWidth", width)
    with page.expect_download() as download:
        prompt.get_by_role("link", name="application/pdf").press("Enter")
    assert download.value.path().read_bytes() == paper.data

    enter(page, "Path", "eye")
    expect(part(page, "Input").locator("img")).to_have_js_property("naturalWidth", 4)
    enter(page, "Path", "eye/1")
    expect(page.locator("img")).to_have_count(0)


def test_a_long_output_is_reached_whole(open_live, open_report, run):
    run(LoopAgent(lambda word: word * 30_000, over=["ab ", "cd ", "the end "], accumulator=Collect()))
    ending = 'the end "\n]'
    page = open_live()
    page.get_by_role("region", name="Output").get_by_role("link", name="Show all of it").press("Enter")
    is_at(page, "loop")
    press(part(page, "Output"), "Show all of it")
    expect(part(page, "Output").locator("pre")).to_contain_text(ending)

    expect(part(open_report("at=loop"), "Output")).to_contain_text("loopwright report --at=loop run")
    expect(part(open_report(at="loop"), "Output").locator("pre")).to_contain_text(ending)


def test_each_attempt_opens(open_view, run):
    outages = [OSError("down again"), OSError("down")]

    def fetch(page, ctx):
        if outages:
            raise outages.pop()
        ctx.state["seen"] = "two pages"

    run(FunctionAgent(fetch, retry=2), 1, state={"seen": "no pages"})
    page = open_view()
    expect(part(page, "State changes").locator("ins")).to_have_text("two")
    expect(part(page, "Attempts").locator(".badge")).to_have_text(["failed", "failed", "done"])
    part(page, "Attempts").get_by_role("link", name="2 (try2)").press("Enter")
    is_at(page, "fetch@2")
    expect(part(page, "Error").locator(".error")).to_have_text("OSError: down again")


def test_an_evaluation_has_its_scores_and_each_case_its_steps(open_view, location):
    cases = [{"input": text} for text in ("a", "b", "7")]
    agent = SequentialAgent([prefix, parse], name="read")
    in_thread(
        evaluate_sync, agent, cases, scorers={"loud": lambda output: output.isupper()}, store=location, run_id="run"
    )
    page = open_view()
    expect(page.get_by_role("region", name="Scores")).to_contain_text("loud0.667")
    worst = page.get_by_role("region", name="Cases").locator("details").first
    worst.locator("summary").press("Enter")
    worst.get_by_role("link", name="Open its steps").press("Enter")
    is_at(page, "eval/2/case/read")
    expect(part(page, "Error")).to_contain_text("cannot parse row 7")


def test_the_inspector_follows_a_running_run_and_keeps_a_chosen_step(open_page, serve, world):
    client = serve(world.workflows())
    page = open_page(client, f"run={client.begin(workflow='count', input=0)}")
    is_at(page, "count/2")
    enter(page, "Iteration", "1")
    world.go.set()
    expect(inspector(page).get_by_role("slider")).to_have_attribute("max", "5")
    is_at(page, "count/1")
    expect(inspector(page).get_by_label("Iteration")).to_be_focused()


def test_a_step_that_loads_slowly_does_not_take_the_focus_back(open_live, run):
    run(LoopAgent(SequentialAgent([prefix, parse]), name="rows", over=[1, 2]))
    page, held = open_live(), []
    is_at(page, "rows/1")
    page.route("**/api/steps/**", lambda route: held.append(route), times=1)
    page.get_by_role("region", name="Workflow").get_by_role("link", name="prefix").press("Enter")
    (search := page.get_by_label("Search runs")).focus()
    eventually(lambda: page.title() and held)[0].continue_()  # routes are handled only during a call to the page
    is_at(page, "rows/1/prefix")
    expect(search).to_be_focused()


def test_what_is_open_or_focused_stays_so_as_the_run_moves_on(open_page, serve):
    @tool(needs_approval=True)
    def send(to: str):
        """Send it."""

    client = serve([LlmAgent(ScriptedModel([call("send", to="staff"), "Sent."]), name="desk", tools=[send])])
    question = client.question(run_id := client.begin(workflow="desk", input="Go."))
    page = open_page(client, f"run={run_id}&at=desk/0")
    (summary := part(page, "Tool calls").locator("summary")).press("Enter")
    client.begin(f"runs/{run_id}/answer", id=question["id"], value=True)
    expect(summary.locator(".badge")).to_have_text("done")
    expect(part(page, "Tool calls").get_by_text("Arguments")).to_be_visible()
    expect(summary).to_be_focused()


def test_a_grown_value_is_shown_whole_and_a_long_error_leaves_room_for_the_rest(open_view, run, location):
    def grow(text, ctx):
        if ctx.loop.iteration == 5:
            raise ValueError(text)
        return text + " ".join(f"{ctx.loop.iteration}-{word}" for word in range(500)) + f" {MARKUP} "

    with pytest.raises(RunFailed) as failure:
        run(LoopAgent(grow, name="go", until=Fixed(9)), "")
    with open_store(location) as store:
        assert "0-499" not in store.record("run", "go/4/grow").data, "it must be stored as an edit"
    page = open_view("at=go/4/grow")
    expect(part(page, "Output").locator("pre")).to_have_text(failure.value.result.output)
    enter(page, "Path", "go/5/grow")
    expect(part(page, "Input").locator("pre")).to_have_text(failure.value.result.output)
    for long in (page.locator(".lead"), part(page, "Error").locator(".error")):
        expect(long).to_contain_text("0-499")
        assert long.bounding_box()["height"] < page.viewport_size["height"] / 2


def test_a_run_in_format_1_opens_and_says_what_it_lacks(open_view, location, tmp_path):
    file = shutil.copy(Path(__file__).parents[1] / "durable/format_1/runs.db", tmp_path / "old.db")
    with SqliteStore(file) as old, open_store(location) as store:
        store.import_run(old.export_run("kept")._replace(id="run"))
    page = open_view("at=top/refine/0/write/1/model")
    expect(part(page, "Prompt")).to_contain_text("stored in format 1, which kept no prompts")
    expect(part(page, "Output")).to_contain_text("Take a coat.")
    page.get_by_role("region", name="Errors").get_by_role("link").last.press("Enter")
    expect(part(page, "Error")).to_contain_text("ZeroDivisionError")
    expect(inspector(page)).to_contain_text("no tracebacks")


KILLED = """
import sys, threading
from loopwright import LlmAgent
from loopwright.store import PostgresStore
from loopwright.testing import ScriptedModel, call

def refund(order: int): return "Refunded."
def ship(order: int):
    print("shipping", flush=True)
    threading.Event().wait()

model = ScriptedModel([[call("refund", order=1), call("ship", order=1)]])
store = PostgresStore(sys.argv[1], lease=5) if "://" in sys.argv[1] else sys.argv[1]
desk = LlmAgent(model, name="desk", tools=[refund, ship], tool_concurrency=1)
desk.run_sync("Go.", store=store, run_id="run", session="ann")
"""


def test_after_a_kill_in_a_tool_loop_no_call_that_began_looks_as_if_it_had_not(open_report, open_page, serve, location):
    with subprocess.Popen([sys.executable, "-c", KILLED, location], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        child.kill()
    with open_store(location) as store:
        eventually(lambda: store.info("run").status == "crashed")
    page = open_report("at=desk/0")
    expect(part(page, "Tool calls").locator(".badge")).to_have_text(["done", "unfinished"])

    again = []

    def refund(order: int):
        again.append("refund")

    def ship(order: int):
        again.append("ship")

    client = serve([LlmAgent(ScriptedModel(["Sent."]), name="desk", tools=[refund, ship], tool_concurrency=1)])
    client.question("run")  # the server has woken it
    chat = open_page(client, "chat=ann")  # it shows what the model would be told next
    expect(chat.locator(".call .badge")).to_have_text(["done", "interrupted"])
    page = open_page(client, "run=run")
    expect(page.get_by_text("Recorded model turns")).to_be_visible()  # so the calls below come from events
    expect(page.locator(".transcript .call .badge")).to_have_text(["done", "may have run"])
    expect(page.locator(".transcript .call .brief")).to_have_text(['{"order": 1}'] * 2)
    press(page, "It finished")
    page.keyboard.type("Shipped.")
    page.keyboard.press("Control+Enter")
    expect(page.locator("main .title .badge").first).to_have_text("completed")
    expect(page.locator(".transcript .call .badge")).to_have_text(["done", "done"])
    assert again == []
