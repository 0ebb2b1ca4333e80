import datetime
import enum
import math
from typing import Literal

import pytest
from playwright.sync_api import expect
from pydantic import BaseModel, Field, field_validator

from loopwright import FunctionAgent, HumanAgent, ParallelAgent, SequentialAgent
from loopwright.store import open_store
from tests.support.views import MARKUP, eventually, in_thread, press


class Seat(enum.Enum):
    AISLE = "aisle"
    ODD = MARKUP


class Stop(BaseModel):
    city: str = Field(min_length=2, description=MARKUP)
    nights: int = Field(default=1, ge=1)
    then: "Stop | None" = None


class Trip(BaseModel):
    traveller: str
    passport: int
    day: datetime.date
    insured: bool
    seat: Seat
    budget: float = math.inf
    remark: str | None
    stops: list[Stop]
    home: Stop | None = None
    extras: dict[str, int] = {}

    @field_validator("traveller")
    @classmethod
    def _is_known(cls, name):
        if name == "Nobody":
            raise ValueError("we do not know them; ask again")
        return name


def asking(output_type, answers):
    return SequentialAgent([HumanAgent("Which?", output_type=output_type), answers.append], name="ask")


def box(page, label):
    return page.get_by_label(label, exact=True)


def test_a_form_is_built_from_the_type_and_a_refusal_stands_beside_its_field(serve, open_page):
    client = serve([asking(Trip, answers := [])])
    page = open_page(client, f"run={client.begin(workflow='ask')}", refused=[400])
    expect(box(page, "Passport")).to_have_accessible_description("whole number")
    press(page, "Send answer")
    expect(page.locator(".fault:visible")).to_have_text(["Fill this in."] * 5)
    expect(box(page, "Traveller")).to_be_focused()

    for label, text in {"Traveller": "Nobody", "Passport": f"{2**64 + 1}", "Day": "2031-02-03", "Extras": "{"}.items():
        box(page, label).fill(text)
    box(page, "Insured").select_option("No")
    box(page, "Seat").select_option(index=2)
    for city in ("Gone", "Oslo", "X"):
        press(page, "Add to Stops")
        page.keyboard.type(city)
    page.get_by_role("button", name="Remove").first.press("Enter")
    box(page, "Then").first.check()
    box(page, "City").nth(1).fill("Bergen")
    press(page, "Send answer")
    expect(page.locator(".fault:visible")).to_contain_text(["This is not JSON"])

    box(page, "Extras").fill('{"bags": 2}')
    press(page, "Send answer")
    expect(box(page, "Traveller")).to_have_accessible_description("text we do not know them; ask again")
    expect(box(page, "City").last).to_have_accessible_description(
        f"text, length at least 2. {MARKUP} String should have at least 2 characters"
    )
    expect(page.locator(".fault:visible")).to_have_count(2)
    box(page, "Traveller").fill("Ann")
    expect(page.locator(".fault:visible")).to_have_count(1)
    box(page, "City").last.fill("Rome")
    page.keyboard.press("Control+Enter")
    stops = [Stop(city="Oslo", then=Stop(city="Bergen")), Stop(city="Rome")]
    given = {"traveller": "Ann", "passport": 2**64 + 1, "day": "2031-02-03", "insured": False, "remark": None}
    assert eventually(lambda: answers) == [Trip(**given, seat=Seat.ODD, stops=stops, extras={"bags": 2})]


def test_each_plain_type_gets_its_control_and_its_value(serve, open_page):
    cases = {
        "untyped": (None, "text", "42", "42"),
        "text": (str, "text", "true", "true"),
        "number": (float, "number", "1e3", 1000.0),
        "union": (int | list[int], "JSON: whole number or list of whole number", "[1]", [1]),
        "schema": ({"type": ["integer", "null"], "maximum": 5}, "whole number, at most 5, optional", "", None),
        "flag": (bool, "yes or no", "Yes", True),
        "choice": (Literal[1, "a"], "one choice", "1", 1),
    }
    questions = [HumanAgent(name, name=name, output_type=case[0]) for name, case in cases.items()]
    answers = []
    client = serve([SequentialAgent([ParallelAgent(questions), answers.append], name="ask")])
    page = open_page(client, f"run={client.begin(workflow='ask')}")
    for name, (_, hint, typed, _) in cases.items():
        card = page.get_by_role("region", name=name, exact=True)
        expect(control := box(card, "Answer")).to_have_accessible_description(hint)
        control.select_option(typed) if name in ("flag", "choice") else control.fill(typed)
        press(card, "Send answer")
        expect(card).to_have_count(0)
    assert eventually(lambda: answers) == [{name: case[3] for name, case in cases.items()}]


def test_json_says_what_the_form_cannot(serve, open_page):
    client = serve([asking(list[str], answers := [])])
    page = open_page(client, f"run={client.begin(workflow='ask')}", refused=[400])
    press(page, "Add to Answer")
    page.keyboard.type("one")
    press(page, "Write JSON")
    expect(json := box(page, "Answer as JSON")).to_have_value('["one"]')
    json.fill('["one", 2]')
    press(page, "Send answer")
    expect(json).to_have_accessible_description("1: Input should be a valid string")
    press(page, "Use the form")
    press(page, "Write JSON")
    expect(json).to_have_value('["one", 2]')
    json.fill('["one", ""]')
    press(page, "Send answer")
    assert eventually(lambda: answers) == [["one", ""]]


@pytest.mark.parametrize("view", ["run", "waiting"])
def test_answering_one_keeps_the_draft_and_the_focus_of_another(serve, open_page, world, location, view):
    class Late(HumanAgent):
        """On a resume it is not asked again until the test says so."""

        async def execute(self, input, ctx):
            await world.wait()
            return await super().execute(input, ctx)

    both = ParallelAgent([HumanAgent("First?", name="a"), Late("Second?", name="b")], name="both")
    world.go.set()
    run_id = in_thread(both.run_sync, store=location).run_id
    world.go.clear()
    client = serve([both])
    page = open_page(client, f"{view}={run_id}")
    first, second = (page.get_by_role("region", name=name) for name in ("First?", "Second?"))
    box(second, "Answer").fill("half a tho")
    box(first, "Answer").fill("one")
    press(first, "Send answer")
    expect(first).to_have_count(0)
    expect(second).to_be_focused()
    box(second, "Answer").press("End")
    expect(unlisted := second.get_by_text("not waiting for this at the moment")).to_be_visible()
    world.go.set()
    expect(unlisted).to_be_hidden()
    page.keyboard.type("ught")
    expect(box(second, "Answer")).to_have_value("half a thought")

    page.get_by_role("link", name="Artifacts").click()
    expect(second).to_have_count(0)
    page.go_back()
    press(second, "Send answer")
    assert (
        "half a thought" in eventually(lambda: (run := client.run(run_id))["status"] == "completed" and run)["output"]
    )


def test_a_step_that_was_cut_off_is_given_its_output(serve, open_page, world):
    calls, outputs = [], []

    async def pay(amount):
        calls.append(amount)
        await world.wait()

    client = serve([SequentialAgent([FunctionAgent(pay, repeatable=False), outputs.append], name="pay")])
    run_id = client.begin(workflow="pay", input=5)
    eventually(lambda: calls)
    client.begin(f"runs/{run_id}/cancel")
    client.ended(run_id)
    client.begin(f"runs/{run_id}/resume")
    page = open_page(client, f"run={run_id}")
    press(page, "It finished")
    page.keyboard.type(f'{{"receipt": {2**64 + 1}}}')
    press(page, "Use this output")
    assert (eventually(lambda: outputs), calls) == ([{"receipt": 2**64 + 1}], [5])


def test_a_refused_edit_is_kept_and_runs_nothing(serve, open_page):
    calls = []
    client = serve([FunctionAgent(calls.append, name="pay", needs_approval=True)])
    page = open_page(client, f"run={client.begin(workflow='pay', input=5)}", refused=[400])
    press(page, "Edit")
    box(page, "Edited input").fill("true")
    press(page, "Approve with changes")
    expect(page.locator(".fault")).to_contain_text("looks like a yes or a no")
    expect(box(page, "Edited input")).to_have_value("true")
    box(page, "Edited input").fill("6")
    press(page, "Approve with changes")
    assert eventually(lambda: calls) == [6]


@pytest.mark.parametrize(("kind", "schema"), [(int, {"type": "integer"}), (None, None)])
def test_a_question_gives_its_schema_live_paused_and_from_the_store(serve, location, kind, schema):
    agent = HumanAgent("How many?", name="ask", output_type=kind)
    paused = in_thread(agent.run_sync, store=location)
    client = serve([agent])
    for run_id in (paused.run_id, client.begin(workflow="ask")):
        assert client.question(run_id)["answer_schema"] == schema
    with open_store(location) as store:
        assert store.pending(paused.run_id)[0].answer_schema == paused.pending[0].answer_schema == schema
