"""Reading a typed value from a reply that is not only JSON."""

import pytest
from pydantic import BaseModel

from loopwright import LlmAgent, RunFailed
from loopwright.testing import ScriptedModel


class City(BaseModel):
    name: str = "nowhere"


OSLO = '{"name": "Oslo"}'


def read(reply, kind):
    return LlmAgent(ScriptedModel([reply]), output_type=kind, output_retries=0).run_sync("Where?").output


@pytest.mark.parametrize(
    ("reply", "kind", "value"),
    [
        (f"Here it is:\n```json\n{OSLO}\n```\nEnjoy!", City, City(name="Oslo")),
        (f"By [the atlas](x) [1], {{name}} is {OSLO}.", City, City(name="Oslo")),
        (f'<think>Maybe {{"name": "Rome"}}</think>{OSLO}', City, City(name="Oslo")),
        ('Sure: {"name": "a } [ b"}', City, City(name="a } [ b")),
        ('Sure: {"value": [1, 2]}', list[int], [1, 2]),
        ("The list:\n[1, 2]\nDone.", list[int], [1, 2]),
        (f"Cities: [{OSLO}]", list[City], [City(name="Oslo")]),
        ('"It is {}"', str | None, "It is {}"),
    ],
)
def test_one_value_amid_prose_is_read(reply, kind, value):
    assert read(reply, kind) == value


@pytest.mark.parametrize(
    ("reply", "kind", "words"),
    [
        (f'Either {OSLO} or {{"name": "Rome"}}', City, "2 JSON values"),
        (f'{OSLO} No, wait: {{"other": 1}}', City, "2 JSON values"),
        ("Not [1], but:\n[2]", list[int], "2 JSON values"),
        (f'Here: {{"name": "Norway", "capital": {OSLO}', City, "not JSON"),
        (f"Here: [{OSLO}, ", City, "not JSON"),
        (f"Here: {{wrong: {OSLO}}}", City, "not JSON"),
        (f'{OSLO} No, wait: {{"name": "Ro', City, "not JSON"),
        (f"<think>Maybe {OSLO}", City, "not JSON"),
        ("I cannot fill {} in.", City, "not JSON"),
        ("I do not know, but see [1].", list[int], "not JSON"),
        ("It is not 42.", int, "not JSON"),
        pytest.param("[" * 100_000, City, "not JSON", id="deep"),
    ],
)
def test_nothing_is_guessed(reply, kind, words):
    with pytest.raises(RunFailed, match=words):
        read(reply, kind)
