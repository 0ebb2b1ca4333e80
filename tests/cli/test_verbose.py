import re

from tests.support.command import write

MODELS = """
    from loopwright.core.base.messages import Thinking
    from loopwright.testing import ScriptedModel, call

    thinker = ScriptedModel([[Thinking("let me see"), "[bold]four\\x1b[2J it is"]])
    caller = ScriptedModel([[call("double", number=2), call("double", number=-1)], "done"])
    busy = ScriptedModel([[call("double", number=n) for n in range(110)], "done"])
    attempts = []

    def flaky(value):
        attempts.append(value)
        if len(attempts) == 1:
            raise OSError("not yet")
        return value

    def double(number: int) -> int:
        '''Double a positive number.'''
        if number < 0:
            raise ValueError("negative")
        return number * 2
"""


def test_verbose_shows_steps_retries_thinking_and_text(loopwright, folder):
    workflow = """
        name: top
        type: sequential
        model: models.py:thinker
        steps: [{type: function, call: "models.py:flaky", retry: 1}, {name: ask, type: llm}]
    """
    write(folder, {"w.yaml": workflow, "models.py": MODELS})
    code, out, err = loopwright("run", "w.yaml", "--input", "2+2", "-v")
    assert (code, out) == (0, "[bold]four\x1b[2J it is\n")
    expected = [
        r"top/flaky: started \(function\)",
        r"top/flaky: retrying in 0ms \(attempt 2\): .*OSError: not yet",
        r"top/flaky: finished in \S+: 2\+2",
        r"top/ask: started \(llm\)",
        r"top/ask\S* thinks: let me see",
        r"top/ask\S* says: \[bold\]four\\x1b\[2J it is",
        r"top/ask: finished .*",
    ]
    assert re.search("\n".join(expected), err), err
    assert "1 model call" in err
    assert "1 model call" in loopwright("show", loopwright("runs", "--json").json[0]["run_id"]).out
    assert "\x1b" not in err


def test_verbose_shows_each_tool_calls_state(loopwright, folder):
    write(
        folder, {"w.yaml": "{type: llm, model: 'models.py:caller', tools: ['models.py:double']}", "models.py": MODELS}
    )
    outcome = loopwright("run", "w.yaml", "--input", "go", "-v", "--json")
    assert (outcome.code, outcome.json["output"]) == (0, "done")
    assert re.search(r"(?s)tool double #1 running.*tool double #1 done: 4\n", outcome.err), outcome.err
    assert re.search(r"tool double #2 failed: .*negative", outcome.err)
    assert outcome.json["turns"] and all(isinstance(turn, dict) for turn in outcome.json["turns"])


def test_without_verbose_a_log_gets_only_the_first_tool_calls(loopwright, folder):
    write(folder, {"w.yaml": "{type: llm, model: 'models.py:busy', tools: ['models.py:double']}", "models.py": MODELS})
    code, _, err = loopwright("run", "w.yaml", "--input", "go", "--no-store")
    assert (code, err.count(": tool double #"), err.count("only with -v")) == (0, 200, 1)
