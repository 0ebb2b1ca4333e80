# ruff: noqa: RUF001 (the prompts are typed as people type them)
"""The gate's rules. These examples are for tuning: keep them apart from benchmarks/complexity_prompts.jsonl."""

import random
import unicodedata

import pytest

from loopwright import UsageError
from loopwright.llm.complexity import needs_tools

REQUESTS = [
    "Search the archive for the 1998 minutes",
    "could you look it up",
    "Let’s find a cheaper supplier",
    "Calculate the area of the plot",
    "what is 91 times 77",
    "I'd like you to create a logo",
    "Write me a short Python script",
    "We need a proper analysis of churn",
    "Pourrais-tu rechercher ce brevet ?",
    "Vérifie l’adresse du notaire",
    "Combien font douze et trente ?",
    "Génère une miniature",
    "J’ai besoin d’une analyse du bilan",
    "Schlag das bitte im Handbuch nach",
    "Überprüfe die Adresse",
    "Ueberpruefe die Adresse",
    "Kannst du das in Meilen umrechnen?",
    "Lade die Rechnung vom März herunter",
    "Führe das Skript noch einmal aus",
    "Werten Sie die Messreihe aus",
    "¿Puedes buscarlo en el catálogo?",
    "Por favor calcúlalo de nuevo",
    "Genera un código QR",
    "Quiero que analices el contrato",
    "اِبْحَثْ عن عنوان الشركة",
    "إبحث عن عنوان الشركة",
    "ابحـــث عن عنوان الشركة",
    "اقرأ العقد وحلله",
    "هل يمكنك البحث عن المورد",
    "فاحسبها من جديد",
    "قم بإنشاء صفحة",
    "انشي صفحة",
    "특허를 검색해 주시겠어요",
    "특허검색좀",
    "면적을 계산하세요",
    "계약서 분석을 좀 해 줄래",
    "로고 만들어줘",
    "전화번호 찾아 봐",
    "이 keyword로 search해줘",
    "Danke! Now analyze the rest",
    "ok ابحث عن the supplier",
    "ｓｅａｒｃｈ the archive",
    "(17 + 4) * 9",
    "٩١ × ٧٧",
    "12% of 950",
    "what does www.example.net say",
    "notes.txt를 봐",
]
DIRECT = [
    "Good evening",
    "Her research was on bees",
    "What a strange creature",
    "My computer is old",
    "The searchlight was bright",
    "I find that odd",
    "It was such a good book",
    "See you on 12/05/2031, 9-5",
    "We came 1. They came later",
    "Ce chercheur est créatif",
    "Je trouve ça drôle",
    "Der Besucher war nett",
    "Ich finde das gut",
    "Schau an. Nach dir!",
    "Ella cree que sí",
    "Mi calculadora es vieja",
    "الباحث رجل لطيف",
    "هذا الحساب قديم",
    "계산기가 귀엽다",
    "회계 산하 부서야",
    "우주가 넓다",
    "- just one point",
    "?!",
]


def without_accents(text):
    return "".join(c for c in unicodedata.normalize("NFD", text) if not unicodedata.combining(c))


def spellings(text):
    return [text, text.upper(), text.lower(), unicodedata.normalize("NFD", text), without_accents(text), f" {text}\r\n"]


@pytest.mark.parametrize("prompt", REQUESTS)
def test_a_request_needs_tools_however_it_is_typed(prompt):
    assert [typed for typed in spellings(prompt) if needs_tools(typed) is not True] == []


@pytest.mark.parametrize("prompt", DIRECT)
def test_talk_and_lookalike_words_do_not(prompt):
    assert [typed for typed in spellings(prompt) if needs_tools(typed) is not False] == []


@pytest.mark.parametrize("tools", [False, None, [], (), {}])
def test_never_without_tools(tools):
    assert not any(needs_tools(prompt, tools) for prompt in REQUESTS)


def test_tools_may_be_a_collection():
    assert needs_tools("search the archive", [print]) is True
    assert needs_tools("hello", [print]) is False


@pytest.mark.parametrize("prompt", [None, "", " \t\n", "\u200b\u00a0", pytest.param(" \n" * 500_000, id="huge")])
def test_never_on_a_blank_prompt(prompt):
    assert needs_tools(prompt) is False


@pytest.mark.parametrize("prompt", [{"question": "search"}, ["search"], b"search", 0])
def test_anything_but_text_is_refused(prompt):
    with pytest.raises(UsageError, match=f"reads text, not {type(prompt).__name__}: pass the part"):
        needs_tools(prompt)


@pytest.mark.parametrize("shape", ["so {}?", "¿y {}", "لو {}؟", "why {}", "Warum {}", "그게 {} 될까요."])
def test_a_question_needs_tools_when_it_is_long(shape):
    assert needs_tools(shape.format("bla " * 25))
    assert not needs_tools(shape.format("bla " * 10))


def test_a_long_statement_does_not():
    assert not needs_tools("bla " * 100)


@pytest.mark.parametrize(
    "prompt",
    ["- eggs\n- milk", "x\r\n  * eggs\r\n  * milk", "1. eggs\n2. milk", "١- بيض\n٢- حليب", "do: 1) eggs 2) milk"],
)
def test_a_list_needs_tools(prompt):
    assert needs_tools(prompt)


def test_only_the_ends_of_a_huge_prompt_are_read():
    pasted = "lorem ipsum " * 100_000
    assert needs_tools(f"Analyse this: {pasted}")
    assert needs_tools(f"{pasted}\nAnalyse this")
    assert not needs_tools(f"{pasted}\nAnalyse this: {pasted}")


@pytest.mark.parametrize("word", ["procreate", "creates", "computer"])
def test_no_word_is_cut_into_another(word):
    assert not any(needs_tools(" " * shift + f"{word} " * 500 + " " * shift) for shift in range(12))


def test_any_text_gets_an_answer():
    rng = random.Random(0)
    pieces = [*" ".join(REQUESTS + DIRECT).split(), "\n", "\0", "\ud800", "\ufdfa", "\u0301", "😀", "."]
    prompts = [rng.choice(["", " "]).join(rng.choices(pieces, k=rng.choice([1, 2, 5, 300]))) for _ in range(1000)]
    assert {needs_tools(prompt) for prompt in prompts} == {True, False}
