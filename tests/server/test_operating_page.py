"""Finding, starting, forking and resuming runs in Chromium."""

import json
import subprocess
import sys

from playwright.sync_api import expect

from loopwright import FunctionAgent, HumanAgent, LlmAgent, LoopAgent, load, tool
from loopwright.conditions import Fixed
from loopwright.store import open_store
from loopwright.store.whole_run import WholeRun
from loopwright.testing import ScriptedModel, call
from tests.support.command import write
from tests.support.media import png
from tests.support.views import MARKUP, TOKEN, eventually, in_thread, press


def status(page):
    return expect(page.locator("main .title .badge").first)


def output(page):
    return expect(page.get_by_role("region", name="Output", exact=True).locator("pre").first)


def test_a_run_is_found_among_500_by_keyboard(serve, open_page, location):
    whole_id = "a-long-id-that-is-shown-whole"
    in_thread(FunctionAgent(len, name="pack").run_sync, f"A-1001 {MARKUP}", store=location, run_id=whole_id)
    with open_store(location) as store:
        for n in range(499):
            ending = "failed" if n == 7 else "completed"
            store.import_run(WholeRun(f"r{n}", "ship", ending, n, n, json.dumps({"message": "."}), None, [], [], []))
    page = open_page(serve([]))
    listed = page.locator("#runs a code")
    expect(listed).to_have_count(50)
    press(page, "Show more")
    expect(listed).to_have_count(250)
    expect(page.locator("#runs a").nth(50)).to_be_focused()
    page.keyboard.press("ArrowUp")
    expect(page.locator("#runs a").nth(49)).to_be_focused()
    page.get_by_label("Status").select_option("failed")
    expect(listed).to_have_text(["r7"])
    page.get_by_label("Search runs").fill("a-1001")
    expect(page.get_by_role("search")).to_contain_text("None found.")
    page.get_by_label("Status").select_option("")
    expect(listed).to_have_text([whole_id])
    page.get_by_label("Search runs").press("Enter")
    expect(page.locator("#runs a")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".given summary")).to_have_text(f"InputA-1001 {MARKUP}")


def test_one_view_holds_the_questions_of_every_run_and_process(serve, open_page, location):
    ask, pay = HumanAgent(MARKUP, name="ask"), FunctionAgent(abs, name="pay", needs_approval=True)
    client, other = serve([ask, pay]), serve([pay])
    paused = in_thread(ask.run_sync, store=location).run_id
    here, there = client.begin(workflow="pay", input=-1), other.begin(workflow="pay", input=-2)
    client.question(here), other.question(there)
    page = open_page(client)
    expect(page.locator(f"#runs a[href='#run={here}'] .badge")).to_have_text("waiting")
    page.get_by_role("link", name="Waiting 3", exact=True).press("Enter")
    expect(page.get_by_text("3 questions in 3 runs.")).to_be_visible()
    page.get_by_role("textbox", name="Answer").fill("A draft")
    for run_id in (here, there):
        press(page.get_by_role("region", name=f"Run {run_id}"), "Approve")
    expect(page.get_by_text("1 question in 1 run.")).to_be_visible()
    press(page, "Send answer")
    expect(page.get_by_text("Nothing waits for an answer.")).to_be_visible()
    expect(page.locator("#waiting")).to_be_hidden()
    assert [client.ended(run_id)["output"] for run_id in (paused, here, there)] == ["A draft", "1", "2"]


def test_a_run_starts_with_a_file_and_a_state_and_shows_them(serve, open_page):
    page = open_page(
        serve([FunctionAgent(lambda value, ctx: repr([value, dict(ctx.state)]), name="echo")]), refused=[400]
    )

    def choose(name, content):
        page.get_by_label("Or a file").set_input_files({"name": name, "mimeType": "", "buffer": content})

    choose("prices.tsv", b"item\tprice\ntea\t1,234\n")
    page.get_by_label("State", exact=True).fill("{rate: 1.0}")
    press(page, "Run")
    expect(page.locator("#alert")).to_contain_text("The state is a JSON object")
    page.get_by_label("State", exact=True).fill('{"rate": 1.0}')
    expect(page.locator("#alert")).to_be_empty()
    press(page, "Run")
    expect(page.locator("#alert")).to_contain_text("prices.tsv, line 2")
    page.get_by_label("Decimal mark").select_option(",")
    press(page, "Run")
    output(page).to_have_text("[[{'item': 'tea', 'price': 1.234}], {'rate': 1.0}]")
    page.locator(".given summary").press("Enter")
    expect(page.locator(".given pre")).to_have_text(['[{"item": "tea", "price": 1.234}]', '{"rate": 1.0}'])

    for name, content, shown in (("scan.png", png(), "<Media scan.png, image/png"), ("a.json", b'["1"]', "in quotes")):
        page.get_by_role("link", name="New run").press("Enter")
        choose(name, content)
        press(page, "Run")
        expect(page.locator("main")).to_contain_text(shown)


def test_a_fork_starts_at_the_very_iteration_with_its_state(serve, open_page):
    async def add(total, ctx):
        return total + ctx.state.get("step", 1)

    client = serve([LoopAgent(add, name="count", until=Fixed(1240), max_iterations=None)])
    run_id = client.ended(client.begin(workflow="count", input=0))["run_id"]
    page = open_page(client, f"run={run_id}", refused=[400])
    press(page, "Fork")
    page.get_by_label("From", exact=True).fill("count/9999")
    press(page, "Start the fork")
    expect(page.get_by_role("dialog")).to_contain_text("no step or iteration at 'count/9999'")
    press(page, "Cancel")
    page.get_by_label("Path", exact=True).fill("count/1235")
    press(page, "Open")
    page.wait_for_url("**at=count/1235")
    press(page, "Fork from here")
    expect(page.get_by_label("From", exact=True)).to_have_value("count/1235")
    page.get_by_label("Changes to the state").fill('{"step": 1000}')
    press(page, "Start the fork")
    output(page).to_have_text("6235")
    expect(page.locator(".given summary")).to_contain_text('State set at count/1235: {"step": 1000}')


def test_mended_code_retries_what_was_passed_over_and_a_limit_says_its_cure(serve, open_page, tmp_path):
    limited = "{name: limited, type: loop, input: 0, body: 'steps.py:add', until: 'output == 5', guards: [%s]}"
    files = {
        "all.yaml": "{name: all, type: map, input: [1, 0], body: 'steps.py:invert', continue_on_error: true}",
        "limited.yaml": limited % "{type: max_iterations, n: 2}",
        "steps.py": "def add(n): return n + 1\ndef invert(n): return 1 / n",
    }
    write(tmp_path, files)
    client = serve([load(tmp_path / "all.yaml"), load(tmp_path / "limited.yaml")], reload=load)
    page = open_page(client, f"run={client.begin(workflow='limited')}")
    press(page, "Resume")
    expect(page.locator("main")).to_contain_text(
        "It was resumed, and stopped again. Resuming stops again as soon as it meets the limit. "
        "Raise it in limited.yaml, then resume."
    )
    write(tmp_path, {"limited.yaml": limited % "{type: max_iterations, n: 20}"})
    press(page, "Resume")
    status(page).to_have_text("completed")
    expect(page.get_by_text("stopped again")).to_have_count(0)

    page.goto(f"{client.home}/#run={client.ended(client.begin(workflow='all'))['run_id']}")
    press(page, "Retry 1 failure")
    expect(page.get_by_text("It was retried, and passed over 1 failure again.")).to_be_visible()
    write(tmp_path, {"steps.py": "def add(n): return n + 1\ndef invert(n): return n and 1 / n"})
    press(page, "Retry 1 failure")
    output(page).to_have_text("[1.0, 0]")


def test_a_button_keeps_the_focus_when_another_appears_beside_it(serve, open_page, world):
    client, held = serve(world.workflows()), []
    page = open_page(client)
    page.route("**/report", lambda route: held.append(route), times=1)
    page.goto(f"{client.home}/#run={client.begin(workflow='count', input=0)}")
    (stop := page.get_by_role("button", name="Stop")).focus()
    eventually(lambda: page.title() and held)[0].continue_()  # routes are handled only during a call to the page
    expect(page.get_by_role("button", name="Fork", exact=True)).to_be_visible()
    expect(stop).to_be_focused()


def test_a_denied_call_reads_denied_while_the_run_is_live(serve, open_page, world):
    world.go.set()
    client = serve(world.workflows())
    page = open_page(client, f"run={(run_id := client.begin(workflow='assistant', input='Go.'))}")
    press(page, "Deny")
    expect(page.locator(".transcript .call .badge")).to_have_text(["denied"])
    last = [event for event in client.events(run_id) if event["type"] == "ToolCallUpdate"][-1]
    assert (last["state"], last["denied"]) == ("failed", True)


def test_a_run_that_began_elsewhere_keeps_its_earlier_calls_on_show(serve, open_page, location):
    tools = [tool(lambda: "Found.", name="look"), tool(lambda: "Paid.", name="refund", needs_approval=True)]
    agent = LlmAgent(ScriptedModel([call("look"), call("refund"), "All done."]), name="desk", tools=tools)
    in_thread(agent.run_sync, "Go.", store=location, run_id="begun")
    page = open_page(serve([agent]), "run=begun")
    press(page, "Approve")
    status(page).to_have_text("completed")
    expect(page.get_by_text("Recorded model turns")).to_be_visible()  # so events have come
    expect(page.locator(".transcript .call summary code")).to_have_text(["look", "refund"])


CRASH = """
import os, sys
from loopwright import LlmAgent
from loopwright.llm import tool
from loopwright.store import PostgresStore
from loopwright.testing import ScriptedModel, call

def refund(order: int): return "Refunded."
@tool(repeatable=True)  # so that its start is not recorded
def notify(order: int): os._exit(1)

model = ScriptedModel([[call("refund", order=1), call("notify", order=1)]])
store = PostgresStore(sys.argv[1], lease=2) if "://" in sys.argv[1] else sys.argv[1]
LlmAgent(model, tools=[refund, notify], tool_concurrency=1).run_sync("Go.", store=store, run_id="cut")
"""


def test_after_a_crash_no_call_that_may_have_run_reads_requested(serve, open_page, location):
    client = serve([])
    subprocess.run([sys.executable, "-c", CRASH, location], check=False)
    eventually(lambda: client.run("cut")["status"] == "crashed")
    page = open_page(client, "run=cut")
    expect(page.locator(".transcript .call .badge")).to_have_text(["done", "may have run"])
    expect(page.locator(".transcript .call").first).to_contain_text("Refunded.")


def test_a_new_tab_has_the_token_and_a_page_of_another_port_does_not(serve, open_page, world):
    client, other = serve(world.workflows()), serve([])
    page = open_page(client, f"run={(run_id := client.begin(workflow='ask'))}")
    expect(page.locator("main .title").first).to_contain_text(run_id)
    assert page.url == f"{client.home}/#run={run_id}"
    tab, stranger = page.context.new_page(), page.context.new_page()
    tab.goto(page.url)
    expect(tab.locator("main .title").first).to_contain_text(run_id)
    stranger.goto(other.home)
    expect(stranger.locator("main")).to_contain_text("A token is needed")
    assert stranger.evaluate("sessionStorage.length") == 0
    assert page.context.storage_state() == {"cookies": [], "origins": []}


def test_errors_go_once_they_are_mended(serve, open_page, world):
    client = serve(world.workflows())
    page = open_page(client, "run=nobody", refused=[401, 404, 500])
    expect(page.locator("main .error")).to_contain_text("nobody")
    page.get_by_role("link", name="New run").press("Enter")
    page.get_by_label("Message").fill("A draft")

    page.route("**/api/navigation?*", lambda route: route.fulfill(status=500, json={"detail": "The store is away."}))
    expect(page.locator("#alert")).to_contain_text("The store is away.")
    page.unroute_all(behavior="ignoreErrors")
    expect(page.locator("#alert")).to_be_empty()

    page.evaluate("sessionStorage.token = 'from-before-a-restart'")
    expect(page.locator("#alert")).to_contain_text("The token is out of date")
    page.context.new_page().goto(f"{client.home}/#token={TOKEN}")
    expect(page.locator("#alert")).to_be_empty()
    expect(page.get_by_label("Message")).to_have_value("A draft")
