"""Workflows for Google ADK, each with its models' replies, and the writing of one as a folder of ADK's files."""

import json
import random
import textwrap
from typing import NamedTuple

import yaml

TOOLS = '''
    from typing import TYPE_CHECKING

    from pydantic import BaseModel

    from PACKAGE.words import shout

    if TYPE_CHECKING:
        from google.adk.tools import ToolContext

    class Review(BaseModel):
        score: int
        note: str | None = None
        owner: str | None = "nobody"

    class Topic(BaseModel):
        subject: str
        depth: int = 1

    def count(by: int, tool_context) -> dict:
        """Add to the count."""
        tool_context.state["count"] = tool_context.state.get("count", 0) + by
        tool_context.state["temp:who"] = tool_context.agent_name
        return {"count": tool_context.state["count"]}

    async def loud(text: str) -> str:
        """Say it louder."""
        return shout(text)

    def approve(tool_context: "ToolContext"):
        """Approve the work."""
        tool_context.actions.escalate = True
        return "approved"

    def hush(tool_context):
        """Say no more."""
        tool_context.actions.skip_summarization = True
        return [1, 2]

    def route(to: str, tool_context):
        """Choose who goes on."""
        tool_context.actions.transfer_to_agent = to

    def broken():
        """Fail."""
        raise RuntimeError("it broke")
'''


class Case(NamedTuple):
    root: dict
    replies: dict
    state: dict = {}  # noqa: RUF012
    fails: str | None = None
    racing: tuple = ()
    input: str = "Begin."


def llm(name, instruction="Work.", *members, tools=(), **keys):
    named = [{"name": f"PACKAGE.tools.{t}" if t != "exit_loop" else t} if isinstance(t, str) else t for t in tools]
    return {"name": name, "instruction": instruction, "sub_agents": list(members), "tools": named, **keys}


def flow(kind, name, *members, **keys):
    return {"agent_class": f"{kind}Agent", "name": name, "sub_agents": list(members), **keys}


def as_tool(agent, **keys):
    return {"name": "AgentTool", "args": {"agent": agent, **keys}}


def use(name, **args):
    return {"name": name, "args": args}


def to(agent):
    return use("transfer_to_agent", agent_name=agent)


def write_case(folder, case):
    """Write ADK's files and `script.json`, and return the root file."""

    def save(agent, name=None):
        data = {key: value for key, value in agent.items() if value != []}
        if "sub_agents" in data:
            data["sub_agents"] = [save(member) for member in data["sub_agents"]]
        if "tools" in data:
            data["tools"] = [
                as_tool(**{**t["args"], "agent": save(t["args"]["agent"])}) if "args" in t else t for t in data["tools"]
            ]
        name = name or f"{agent['name']}.yaml"
        (folder / name).write_text(yaml.safe_dump(data).replace("PACKAGE", folder.name), encoding="utf-8")
        return {"config_path": name}

    folder.mkdir()
    save(case.root, "root_agent.yaml")
    (folder / "__init__.py").touch()
    (folder / "words.py").write_text("shout = str.upper\n")
    (folder / "tools.py").write_text(textwrap.dedent(TOOLS).replace("PACKAGE", folder.name))
    replies = {name: [r if isinstance(r, list) else [r] for r in script] for name, script in case.replies.items()}
    (folder / "script.json").write_text(json.dumps({"input": case.input, "state": case.state, "replies": replies}))
    return folder / "root_agent.yaml"


EXIT = use("exit_loop")
REVIEW, TOPIC = {"name": "PACKAGE.tools.Review"}, {"name": "PACKAGE.tools.Topic"}

CASES = {
    "refine": Case(
        flow(
            "Sequential",
            "pipeline",
            llm("writer", "Write about {topic}.", output_key="draft", model="gemini-2.5-flash"),
            flow(
                "Loop",
                "refine",
                llm("critic", "Criticise:\n{{draft}}\nEarlier: {notes?}", output_key="notes", include_contents="none"),
                llm("editor", "Apply {notes} to {draft}.", output_key="draft", tools=["exit_loop"]),
                max_iterations=5,
            ),
            llm("publisher", "Publish {draft}."),
        ),
        {"writer": ["v1"], "critic": ["dull", "fine"], "editor": ["v2", EXIT], "publisher": ["Out."]},
        {"topic": "owls"},
    ),
    "braces": Case(
        llm(
            "reader",
            'Å {a} {{a}} {{{a}}} { a } {a?} {gone?} {none} {data} {flag} {user:name} {items} {class} {_x} {"k": 1}\n'
            "${a} $${a} \\{a} {} {a b} {x:y} {a.b} {${a}} {{a} {a}} { {a} } {items?}  \n1e3",
            description="1.0",
        ),
        {"reader": ["Read."]},
        {"a": "${x} {a}", "none": None, "data": {"k": [1, "v"]}, "flag": True, "user:name": "Al"}
        | {"items": 3, "class": "c", "_x": 0.5},
    ),
    "missing_key": Case(llm("reader", "Read {gone}."), {"reader": ["Never."]}, fails="gone"),
    "limit": Case(
        flow("Loop", "again", llm("solo", "After {last?}.", output_key="last"), max_iterations=3),
        {"solo": ["one", "two", "three"]},
    ),
    "no_rounds": Case(
        flow("Sequential", "all", flow("Loop", "never", llm("a"), max_iterations=0), flow("Loop", "empty"), llm("b")),
        {"b": ["Only me."]},
    ),
    "nested_exit": Case(
        flow(
            "Sequential",
            "all",
            flow(
                "Loop",
                "outer",
                flow(
                    "Sequential",
                    "round",
                    flow("Loop", "inner", llm("a", tools=["exit_loop"]), llm("b"), max_iterations=2),
                    llm("still_runs"),
                ),
                llm("skipped"),
            ),
            flow("Loop", "later", llm("c"), max_iterations=2),
        ),
        {"a": ["a1", "a2", EXIT], "b": ["b1", "b2"], "still_runs": ["s1", "s2"], "skipped": ["k1"], "c": ["c1", "c2"]},
    ),
    "exit_without_loop": Case(
        flow("Sequential", "all", llm("a", tools=["exit_loop"], output_key="a"), llm("b", include_contents="none")),
        {"a": [["Leaving.", EXIT]], "b": ["Here."]},
    ),
    "fan_out": Case(
        flow(
            "Sequential",
            "all",
            flow(
                "Loop",
                "twice",
                flow("Parallel", "both", llm("left", output_key="l"), llm("right", output_key="r")),
                llm("join", "Join {l} and {r}.", output_key="joined"),
                max_iterations=2,
            ),
            llm("last", include_contents="none"),
        ),
        {"left": ["l1", "l2"], "right": ["r1", "r2"], "join": ["j1", "j2"], "last": ["Done."]},
        racing=("left", "right"),
    ),
    "functions": Case(
        flow(
            "Loop",
            "work",
            llm("worker", "At {count?} by {temp:who?}.", tools=["count", "loud", "hush"], output_key="said"),
            llm("judge", tools=["approve"], output_key="verdict"),
            llm("after"),
        ),
        {
            "worker": [
                ["Counting. ", use("count", by=2), use("count", by=3, extra=1)],
                use("loud", text="hi"),
                "Five.",
                use("hush"),
            ],
            "judge": ["More.", use("approve"), "Approved."],
            "after": ["Next."],
        },
    ),
    "tool_raises": Case(llm("worker", tools=["broken"]), {"worker": [use("broken"), "Never."]}, fails="it broke"),
    "schemas": Case(
        flow(
            "Sequential",
            "all",
            llm("plain", output_schema=REVIEW, output_key="first"),
            llm("tooled", "Saw {first}.", output_schema=REVIEW, output_key="second", tools=["count"]),
            llm("reader", "Saw {second}."),
        ),
        {
            "plain": ['{"score": 3, "owner": null}'],
            "tooled": [use("count", by=1), use("set_model_response", score=4, note="good")],
            "reader": ["Read."],
        },
    ),
    "bad_schema": Case(llm("plain", output_schema=REVIEW, output_key="r"), {"plain": ['{"a": 1}']}, fails="score"),
    "agents_as_tools": Case(
        flow(
            "Loop",
            "twice",
            llm(
                "boss",
                "Found {found?}.",
                model="gemini-2.5-pro",
                output_key="answer",
                tools=[
                    as_tool(llm("finder", "Find {topic}.", output_key="found", tools=["exit_loop"])),
                    as_tool(flow("Sequential", "team", llm("x", input_schema=TOPIC), llm("y", output_schema=REVIEW))),
                    as_tool(llm("closer"), skip_summarization=True),
                ],
            ),
            max_iterations=2,
        ),
        {
            "boss": [
                use("finder", request="Look."),
                use("team", subject="owls"),
                use("closer", request="Close."),
                use("finder", request="Again."),
                "Finished.",
            ],
            "finder": ["a nest", EXIT],
            "x": ["notes"],
            "y": ['{"score": 1}'],
            "closer": ["Closed."],
        },
        {"topic": "owls"},
    ),
    "delegation": Case(
        llm(
            "desk",
            "Route.",
            llm("billing", description="Bills.", output_key="bill"),
            llm("support", include_contents="none", disallow_transfer_to_peers=True, model="gemini-2.5-flash"),
            flow("Sequential", "refund", llm("check"), llm("pay", output_key="paid")),
            llm("legal", disallow_transfer_to_parent=True),
            model="gemini-2.5-pro",
            output_key="desk",
            tools=["route"],
        ),
        {
            "desk": [["First. ", to("billing")], ["Second. ", use("route", to="legal")]],
            "billing": [["Not mine.", to("support")]],
            "support": [to("desk")],
            "legal": [to("refund")],
            "check": ["Checked."],
            "pay": ["Paid."],
        },
    ),
    "delegation_in_a_loop": Case(
        flow(
            "Loop",
            "shift",
            llm("lead", "Lead.", llm("mid", "Mid.", llm("low", tools=["exit_loop"])), llm("peer"), output_key="lead"),
            llm("clerk"),
        ),
        {
            "lead": [to("mid"), "Myself.", to("peer")],
            "mid": [to("low"), to("lead"), to("low")],
            "low": [to("mid"), EXIT],
            "peer": [to("mid")],
            "clerk": ["Filed."],
        },
    ),
    "delegation_in_a_tool": Case(
        llm(
            "boss",
            tools=[as_tool(llm("desk", "Route.", llm("rater", output_schema=REVIEW, output_key="r"), output_key="d"))],
        ),
        {
            "boss": [use("desk", request="Rate."), "Rated."],
            "desk": [["One. ", to("rater")], ["Two. ", to("rater")]],
            "rater": [to("desk"), use("set_model_response", score=2)],
        },
    ),
    "silence": Case(
        flow(
            "Sequential", "all", llm("a", output_key="k"), llm("b", output_key="k"), llm("c", include_contents="none")
        ),
        {"a": ["Said."], "b": [[]], "c": ["Heard."]},
    ),
    "typed_input": Case(llm("a", input_schema=TOPIC), {"a": ["Said."]}, input='{"subject":  "owls"}'),
    "bad_input": Case(llm("a", input_schema=TOPIC), {"a": ["Never."]}, fails="Topic"),
    "settings": Case(
        llm(
            "tuned",
            model="gemini-2.5-flash",
            generate_content_config={"temperature": 0, "maxOutputTokens": 50, "top_p": 0.5, "stop_sequences": ["END"]},
        ),
        {"tuned": ["Tuned."]},
    ),
}


def random_case(seed):
    """Sequences, loops and delegation, nested at random, whose agents talk, count and escalate at random."""
    chance, replies = random.Random(seed), {}

    def agent(depth, *, over=()):
        name = f"a{len(replies)}"
        replies[name] = []
        kind = chance.choice(["Llm"] * (depth > 0) + ["Llm", "Loop", "Sequential"] * (depth < 3))
        members = [agent(depth + 1, over=[name] * (kind == "Llm")) for _ in range(chance.randint(0, 2) * (depth < 3))]
        if kind != "Llm":
            limit = {"max_iterations": chance.randint(1, 3)} if kind == "Loop" else {}
            return flow(kind, name, *members, agent(depth + 1), **limit)
        deeds = [EXIT, use("approve"), use("count", by=1), *map(to, [*over, *(member["name"] for member in members)])]
        for turn in range(200):
            said = [f"{name} says {turn}. "]
            replies[name].append(
                said if chance.random() < 0.5 else [*said * chance.randint(0, 1), chance.choice(deeds)]
            )
        keys = {"output_key": chance.choice("xy"), "include_contents": chance.choice(["default", "none"])}
        return llm(name, "{x?} {y?} {count?}", *members, tools=["exit_loop", "approve", "count"], **keys)

    return Case(agent(0), replies)


CASES |= {f"random_{seed}": random_case(seed) for seed in range(20)}
