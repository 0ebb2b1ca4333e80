import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import loopwright
from loopwright import RunFailed, UsageError, load
from loopwright.testing import ScriptedModel
from tests.support.command import write
from tests.support.model_server import ModelServer, turn

STEPS = "def add(n): return n + 1\ndef same(value): return value"


@pytest.fixture
def workflow(tmp_path):
    return lambda text, **others: load(write(tmp_path, {"w.yaml": text, "steps.py": STEPS, **others}))


@pytest.mark.parametrize(
    "text",
    [
        "---\ntype: Loop\nbody: {type: FUNCTION, call: steps.py:add, timeout: 5m}\nmax_iterations: '3'\n...\n---\n",
        "type:\tloop\t\nbody: steps.py:add\n\t\nuntil: {type: Fixed, iterations: '3e0'}\ntimeout: 30s",
        "type: loop\nbody: steps.py:add\nguards: [{type: MaxIterations, n: 3, action: Exit}, {type: stuck}]",
        json.dumps({"type": "loop", "body": "steps.py:add", "max_iterations": 3}, indent="\t"),
        json.dumps({"type": "loop", "body": "steps.py:add", "max_iterations": 3}, separators=",:"),
    ],
)
def test_other_spellings_give_the_same_result(workflow, text):
    assert workflow(text).run_sync(0).output == 3


@pytest.mark.parametrize(("word", "status"), [("yes", "paused"), ("Off", "completed"), ("input > 0", "paused")])
def test_approval_takes_yes_and_no_like_any_boolean(workflow, word, status):
    assert workflow(f"type: function\ncall: steps.py:add\nneeds_approval: {word}").run_sync(1).status == status


@pytest.mark.parametrize("name", ["Busy", "flaky.py:Busy", "flaky.Busy"])
def test_a_retry_knows_an_exception_however_it_is_named(workflow, name):
    flaky = """
        class Busy(Exception): pass
        attempts = []
        def step(_):
            attempts.append(1)
            if len(attempts) < 2: raise Busy
            return len(attempts)
    """
    text = f"type: function\ncall: flaky.py:step\nretry: {{times: 1, on: [{name}]}}"
    assert workflow(text, **{"flaky.py": flaky}).run_sync().output == 2


def test_an_emoji_escaped_by_json_is_whole(workflow):
    assert workflow(json.dumps({"type": "function", "call": "steps.py:same", "input": "🙂"})).run_sync().output == "🙂"


SCHEMA = """
    type: llm
    output_type:
      type: object
      properties:
        use: {type: string}
        scores: {type: array, items: {$ref: "#/$defs/score"}}
      required: [scores]
      $defs:
        score: {type: integer, maximum: 5}
"""


def test_an_output_schema_is_sent_and_enforced(workflow):
    model = ScriptedModel(['{"scores": [9]}', '{"scores": [4]}'])
    assert workflow(SCHEMA).run_sync("rate", model=model).output == {"scores": [4]}
    assert model.requests[0].output_schema["properties"]["scores"]["items"] == {"type": "integer", "maximum": 5}
    assert "scores.0: 9 is greater than the maximum of 5" in model.requests[1].messages[-1].text
    with pytest.raises(RunFailed, match="'scores' is a required property"):
        workflow(SCHEMA).run_sync("rate", model=ScriptedModel(["{}"] * 3))


@pytest.mark.parametrize("kind", ["{type: array, items: {type: string}}", "list[str]"])
def test_an_output_that_is_no_object(workflow, kind):
    model = ScriptedModel(['{"value": [1]}', '{"value": ["a"]}'])
    assert workflow(f"type: llm\noutput_type: {kind}").run_sync("list", model=model).output == ["a"]


def test_any_other_type_is_named_in_python(workflow):
    kinds = "from pydantic import BaseModel\nclass Point(BaseModel):\n    x: int\nPoints = list[Point]"
    agent = workflow("type: llm\noutput_type: kinds.py:Points", **{"kinds.py": kinds})
    assert agent.run_sync("list", model=ScriptedModel(['{"value": [{"x": 3}]}'])).output[0].x == 3


def test_a_schema_checks_a_persons_answer_and_a_tools_input(workflow, store):
    agent = workflow("{type: human, question: How many, output_type: {type: integer, maximum: 5}}")
    paused = agent.run_sync(store=store)
    with pytest.raises(UsageError, match="greater than the maximum"):
        agent.resume_sync(paused.run_id, store=store, answers={paused.pending[0].id: "9"})
    assert agent.resume_sync(paused.run_id, store=store, answers={paused.pending[0].id: "4"}).output == 4
    model = ScriptedModel(["ok"])
    workflow("type: llm\ntools: [{agent: steps.py:add, input_type: {enum: [1, 2]}}]").run_sync("hi", model=model)
    assert model.requests[0].tools[0].parameters["properties"]["input"]["enum"] == [1, 2]


def test_a_cached_reply_is_not_reused_for_another_schema(workflow, store):
    model = ScriptedModel(['{"value": 1}', '{"value": 2}'])
    agents = [workflow(f"{{type: llm, cache: true, output_type: {{const: {n}}}}}") for n in (1, 1, 2)]
    assert [agent.run_sync("hi", model=model, store=store).output for agent in agents] == [1, 1, 2]
    assert len(model.requests) == 2


@pytest.mark.parametrize(("reference", "message"), [("other.json#/a", "names nothing"), ("#", "refer to itself")])
def test_a_schema_refers_only_to_its_own_parts(workflow, reference, message):
    with pytest.raises(UsageError, match=message):
        workflow(f"type: llm\noutput_type: {{items: {{$ref: '{reference}'}}}}")


MODEL = """
    type: sequential
    definitions:
      local:
        name: openai:small
        base_url: ${env.FLOW_URL}
        api_key: ${env.FLOW_KEY}
        headers: {X-Team: "${env.FLOW_TEAM:-blue}"}
        price: {input: 1, output: 2}
    model: {use: local}
    steps:
      - {type: llm, cache: true, max_tokens: "${env.FLOW_TOKENS:-77}"}
"""


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter.get_finished_spans


def test_a_model_has_its_server_key_and_price_and_the_key_is_not_kept(workflow, tmp_path, monkeypatch, spans):
    with ModelServer([turn("hello", usage=(1000, 500))]) as server:
        monkeypatch.setenv("FLOW_URL", server.url)
        monkeypatch.setenv("FLOW_KEY", "sesame-0123456789")
        agent = workflow(MODEL)
        result = agent.run_sync("hi", store=tmp_path / "runs.db")
    [request] = server.requests
    assert (result.output, result.usage.usd, request.body["max_tokens"]) == ("hello", pytest.approx(0.002), 77)
    assert (request.headers["authorization"], request.headers["x-team"]) == ("Bearer sesame-0123456789", "blue")
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("runs.db*"))
    traced = "".join(span.to_json() for span in spans())
    assert b"hello" in stored and "small" in traced
    assert b"sesame" not in stored and "sesame" not in traced + repr(agent) + repr(result)


def test_a_variable_that_is_unset_or_wrong_is_named_and_not_shown(workflow, monkeypatch):
    monkeypatch.setenv("FLOW_KEY", "sesame")
    with pytest.raises(UsageError, match="5:15: base_url: the environment variable FLOW_URL is not set"):
        workflow(MODEL)
    for setting in ("model", "timeout", "max_tokens", "memory", "name", "prompt", "until", "output_key"):
        with pytest.raises(UsageError, match=f"2:\\d+: {setting}") as refusal:
            workflow(f"type: llm\n{setting}: ${{env.FLOW_KEY}}")
        assert "sesame" not in str(refusal.value)


def test_definitions_and_includes_are_used_with_overrides(workflow):
    others = {
        "parts/tens.yaml": "{type: loop, input: 5, body: {use: ten}, definitions: {ten: steps.py:add}, until: 'true'}",
        "parts/steps.py": "def add(n): return n + 10",
    }
    text = """
        type: sequential
        definitions:
          twice: {type: loop, body: steps.py:add, max_iterations: 2}
          thrice: {use: twice, max_iterations: 3}
        steps:
          - use: twice
          - {use: thrice, name: more}
          - include: parts/tens.yaml
          - {include: parts/tens.yaml, body: steps.py:add}
    """
    assert workflow(text, **others).run_sync(0).output == 2 + 3 + 10 + 1


def test_a_definition_that_nothing_uses_is_a_warning(workflow, caplog):
    workflow("definitions: {a: &a {type: llm}, b: {type: llm}}\ntype: map\nbody: *a")
    assert ("`use: a`" in caplog.text, "`use: b`" in caplog.text) == (False, True)


def test_a_text_is_included_and_data_is_left_alone(workflow):
    model = ScriptedModel(["ok"])
    text = "type: llm\nprompt: {include: ask.md}\nsettings: {include: usage, more: {use: x}}"
    workflow(text, **{"ask.md": "Task: ${input} {as: json}"}).run_sync("sum", model=model)
    assert model.requests[0].messages[0].text == "Task: sum {as: json}"
    assert model.requests[0].settings == {"include": "usage", "more": {"use": "x"}}


def test_a_mistake_in_an_included_file_is_placed_there(workflow):
    with pytest.raises(UsageError, match=r"(?s)w\.yaml:3:1: unknown key 'ovr'.*part\.yaml:2:1: unknown key 'promt'"):
        workflow("type: map\nbody: {include: part.yaml}\novr: input", **{"part.yaml": "type: llm\npromt: x"})


OWN = """
    from loopwright import AgentLike, BaseAgent, register, tool
    from loopwright.accumulators import Accumulator
    from loopwright.conditions import Fixed
    from loopwright.guards import MaxIterations
    from loopwright.llm import Toolset

    @register
    class Twice(BaseAgent):
        step: AgentLike
        async def execute(self, input, ctx):
            return await ctx.call(self.step, await ctx.call(self.step, input, key="a"), key="b")

    @register
    class Rounds(Fixed): pass

    @register
    class Cap(MaxIterations): pass

    @register
    class Negated(Accumulator):
        def initialize(self): return 0
        def accumulate(self, total, output, loop): return -output

    @register
    def bump(n: int) -> int: return n + 1

    @register
    class Sums(Toolset):
        def tools(self): return [tool(bump, name="plus")]
"""


def test_a_workflows_own_types_and_names_are_its_alone(workflow):
    text = """
        imports: [own.py]
        type: loop
        body: {type: twice, step: bump}
        until: {type: rounds, iterations: 3}
        guards: [{type: cap, n: 9}]
        accumulator: {type: negated}
    """
    assert workflow(text, **{"own.py": OWN}).run_sync(0).output == -6
    model = ScriptedModel(["ok"])
    workflow("{imports: [own.py], type: llm, tools: [bump, sums]}").run_sync("hi", model=model)
    assert [tool.name for tool in model.requests[0].tools] == ["bump", "plus"]
    with pytest.raises(UsageError, match="unknown type 'twice'"):
        workflow("{type: twice, step: 'steps.py:add'}")


def test_a_program_registers_for_every_file(workflow):
    loopwright.register(lambda n: n * 3, "tripled_for_a_test")
    assert workflow("{type: sequential, steps: [tripled_for_a_test]}").run_sync(2).output == 6
    with pytest.raises(UsageError, match="Did you mean 'tripled_for_a_test'"):
        workflow("{type: sequential, steps: [tripled_for_test]}")
    with pytest.raises(UsageError, match="already registered"):
        loopwright.register(len, "tripled_for_a_test")
    with pytest.raises(UsageError, match="built in"):
        loopwright.register(loopwright.MapAgent, "loop")
