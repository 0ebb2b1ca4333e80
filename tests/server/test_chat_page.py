import pytest
from playwright.sync_api import expect

from loopwright import LlmAgent
from loopwright.llm import tool
from loopwright.store import open_store
from loopwright.testing import FunctionModel, ScriptedModel, call
from tests.support.views import MARKUP, in_thread, press


def say(page, text):
    """Type where the focus is, which must be the message box."""
    expect(page.get_by_label("Message")).to_be_focused()
    page.keyboard.insert_text(text)
    page.keyboard.press("Enter")


def said(page):
    return expect(page.locator(".chat .message"))


def calls(page):
    return expect(page.locator(".chat .call .badge"))


def ends(page, exchanges, status="completed"):
    expect(page.locator(".exchange > .note").nth(exchanges - 1)).to_contain_text("token")
    expect(page.locator(".chat .title .badge")).to_have_text(status)


def asked_of(request):
    return [message.text for message in request if message.role == "user"]


def test_a_chat_streams_survives_a_reload_and_takes_approvals(serve, open_page, world):
    page = open_page(serve(world.workflows()), refused=[409])
    page.get_by_label("Message").focus()
    say(page, "Tell them.")
    said(page).to_have_text(["Tell them.", "I will"])
    page.reload()
    said(page).to_have_text(["Tell them.", "I will"])
    world.go.set()
    calls(page).to_have_text(["awaiting approval"])
    page.get_by_text("Reasoning").press("Enter")
    expect(page.get_by_role("button", name="Approve")).to_be_visible()

    page.get_by_label("Message").focus()
    say(page, "Again.")
    expect(page.get_by_text("Not sent: answer the question above first")).to_be_visible()
    assert world.sent == []
    press(page, "Approve")
    ends(page, 1)
    said(page).to_have_text(["Tell them.", "I will send the notice.", f"Finished. {MARKUP}"])
    expect(page.get_by_text("It must be sent.")).to_be_visible()
    expect(page.locator(".warning")).to_contain_text("of the budget")

    say(page, "")  # the refused message is still in the box
    press(page, "Edit")
    page.get_by_label("Edited input").fill('{"to": "guests"}')
    press(page, "Approve with changes")
    ends(page, 2)
    say(page, "Once more.")
    press(page, "Deny")
    ends(page, 3)
    calls(page).to_have_text(["done", "done", "denied"])
    assert (world.sent, asked_of(world.requests[-1])) == (["staff", "guests"], ["Tell them.", "Again.", "Once more."])

    page.get_by_role("link", name="Steps").first.press("Enter")
    expect(page.locator(".tiles")).to_contain_text("Tool calls1")
    page.get_by_role("link", name="Open the whole conversation").press("Enter")
    calls(page).to_have_text(["done", "done", "denied"])


def test_a_long_chat_is_whole_and_keeps_its_place_and_the_focus(serve, open_page, location):
    def reply(request):
        last = request.messages[-1]
        return call("look") if last.text == "0" else "Looked." if last.role == "tool" else f"Seen {last.text}."

    agent = LlmAgent(FunctionModel(reply), name="chat", tools=[tool(lambda: MARKUP, name="look")])
    with open_store(location) as store:
        runs = [in_thread(agent.run_sync, f"{number}", store=store, session="shop/ann #1") for number in range(27)]
        store.delete(runs[0].run_id)
    page = open_page(client := serve([agent]), "chat")
    page.get_by_role("link", name="shop/ann #1").press("Enter")
    said(page).to_have_count(54)
    calls(page).to_have_text(["done"])
    say(page, "27")
    ends(page, 28)
    expect(page.get_by_text("Seen 27.")).to_be_in_viewport()

    page.keyboard.type("half")
    page.get_by_text("Seen 10.").evaluate("element => element.scrollIntoView()")
    client.begin(workflow="chat", session="shop/ann #1", input="28")
    ends(page, 29)
    expect(page.get_by_text("Seen 10.")).to_be_in_viewport()
    say(page, " written")
    expect(page.get_by_text("Seen half written.")).to_be_in_viewport()


def test_a_chat_goes_on_after_stop(serve, open_page, world):
    page = open_page(serve(world.workflows()), "chat=ann")
    say(page, "Tell them.")
    said(page).to_have_text(["Tell them.", "I will"])
    press(page, "Stop")
    ends(page, 1, "cancelled")
    world.go.set()
    say(page, "Go on.")
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    press(page, "Stop")
    ends(page, 2, "cancelled")
    calls(page).to_have_text(["not run"])
    say(page, "Now.")
    press(page, "Approve")
    ends(page, 3)
    assert (world.sent, asked_of(world.requests[-1])) == (["staff"], ["Tell them.", "Go on.", "Now."])


def test_messages_sent_during_a_reply_follow_it_in_order(serve, open_page, world):
    async def slow(text):
        await world.wait()

    agent = LlmAgent(FunctionModel(lambda request: f"re {request.messages[-1].text}"), name="chat", check_input=slow)
    page = open_page(serve([agent]), "chat=ann")
    for text in "abc":
        say(page, text)
    expect(page.locator(".outbox p")).to_have_text(["Sending: b", "Sending: c"])
    world.go.set()
    said(page).to_have_text(["a", "re a", "b", "re b", "c", "re c"])


def test_a_chat_goes_on_after_an_error_and_can_retry(serve, open_page):
    faults = [ValueError(MARKUP), ValueError("again")]

    def reply(request):
        if faults:
            raise faults.pop(0)
        return " ".join(asked_of(request.messages))

    page = open_page(serve([LlmAgent(FunctionModel(reply), name="chat")]), "chat=ann")
    say(page, "one")
    ends(page, 1, "failed")
    expect(page.locator(".exchange .error")).to_contain_text(MARKUP)
    expect(page.get_by_text("later replies do not know of it")).to_be_visible()
    say(page, "two")
    ends(page, 2, "failed")
    press(page, "Resume")
    ends(page, 2)
    say(page, "three")
    said(page).to_have_text(["one", "two", "two", "three", "two three"])


def test_a_chat_that_paused_in_another_process_is_approved(serve, open_page, world, location):
    world.go.set()
    in_thread((workflows := world.workflows())[0].run_sync, "Tell them.", store=location, session="ann")
    page = open_page(serve(workflows), "chat=ann")
    calls(page).to_have_text(["awaiting approval"])
    press(page, "Approve")
    ends(page, 1)
    said(page).to_have_text(["Tell them.", "I will send the notice.", f"Finished. {MARKUP}"])
    calls(page).to_have_text(["done"])


def test_a_run_with_no_session_goes_on_in_a_new_one(serve, open_page):
    model = ScriptedModel([call("look"), "Draft.", "Final.", "Welcome."])
    look, verify = tool(lambda: "here", name="look"), lambda answer: "Try harder." if answer == "Draft." else True
    client = serve([LlmAgent(model, name="chat", tools=[look], verify=verify)])
    page = open_page(client, f"run={client.begin(workflow='chat', input='Look.')}")
    page.get_by_label("Message").focus()
    say(page, "Thanks.")
    ends(page, 1)
    said(page).to_contain_text(["Look.", "Draft.", "Final.", "Thanks.", "Welcome."])
    calls(page).to_have_text(["done"])


@pytest.mark.slow
def test_a_workflows_own_feedback_is_not_shown_as_the_persons(serve):
    agent = LlmAgent(ScriptedModel(["Draft.", "Final."]), name="chat", verify=lambda answer: answer == "Final.")
    client = serve([agent])
    client.ended(client.begin(workflow="chat", input="Write.", session="ann"))
    [exchange] = client.get("/api/conversations/ann").json()
    assert [line["kind"] for line in exchange["lines"]] == ["user", "assistant", "note", "assistant"]
