import contextlib
import os
import random
import re
import sqlite3
import unicodedata
from pathlib import Path

import pytest

import loopwright
from loopwright.testing import call
from loopwright.tools import Knowledge
from tests.support.web import Script, results_of

pytestmark = pytest.mark.anyio


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "docs").mkdir()
    return tmp_path / "docs"


def save(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        os.utime(root / name, (1e9, 1e9))


async def search(root, *queries, **options):
    calls = [call("search_knowledge", **(q if isinstance(q, dict) else {"query": q})) for q in queries]
    return await results_of(Knowledge(root, **options), calls)


def paths(result):
    assert re.match(r"1\. |No match", result), result
    return re.findall(r"^\d+\. .* \((.+?); type", result, re.MULTILINE)


async def test_documents_are_ranked_and_show_their_best_passage(root):
    filler = "Nothing of note is said here. " * 200
    save(root, {"a.md": f"# Handbook\n{filler}Refunds take five days. {filler}", "b.txt": f"Five cats. {filler}"})
    save(root, {f"other{n}.txt": "Unrelated." for n in range(3)})
    both, one = await search(root, "refund five", {"query": "refund five", "limit": 1})
    assert paths(both) == ["a.md", "b.txt"]
    assert one.startswith("1. Handbook (a.md; type: markdown)\n")
    assert "Refunds take five days." in one
    assert len(one) < 600


async def test_filters_use_front_matter_or_the_kind_of_file(root):
    files = {
        "a.md": "\ufeff---\r\ntitle: Leave\r\ntype: Policy\r\ntags: [hr, no, 2024]\r\n---\r\nshared",
        "b.md": "---\ntags: hr, hr-old\n---\nshared",
        "c.html": "<title>Page</title><script>hidden()</script><p>sha<b>red</b></p><![ odd <p>x",
        "d.md": "---\n: [broken\n---\nshared",
    }
    save(root, files)
    filters = [{"type": "policy"}, {"type": "markdown"}, {"type": "html"}, {"tags": ["HR"]}, {"tags": ["hr", "no"]}]
    *found, none, script = await search(
        root, *({"query": "shared", **each} for each in [*filters, {"tags": ["h"]}]), "hidden"
    )
    assert [sorted(paths(r)) for r in found] == [["a.md"], ["b.md", "d.md"], ["c.html"], ["a.md", "b.md"], ["a.md"]]
    assert found[0] == "1. Leave (a.md; type: Policy; tags: hr, no, 2024)\nshared"
    assert "Types: markdown, Policy, html\nTags: hr, no, 2024, hr-old" in none
    assert paths(script) == []


async def test_accents_scripts_and_punctuation_just_work(root):
    cases = {
        unicodedata.normalize("NFD", "Le café de Łódź"): ["cafe", "CAFÉ", "lodz"],
        "Die Straße": ["STRASSE"],
        "我们的退款政策是三十天": ["退款", "款", "退款政策是什么"],
        "東京でデータベースをSQLiteにする": ["東京", "ﾃﾞｰﾀﾍﾞｰｽ", "sqlite"],
        "서울에서 책을 샀다": ["서울", "서울은", "책이", unicodedata.normalize("NFD", "서울")],
        "ذَهَبَ أَحْمَدُ بالسيارة": ["احمد", "سيارة", "السيارة"],
        "ภาษาไทยไม่มีช่องว่าง": ["ไทย"],
        "हिन्दी किताब": ["किताब"],
        "Ёлка Οδός": ["елка", "ΟΔΟΣ"],
        "Written in C++, see max_retries": ["c++?", "max_retries()", "retry"],
        "Written in C#": ["C#"],
    }
    save(root, {f"{number}.txt": text for number, text in enumerate(cases)})
    expected = [(query, [f"{number}.txt"]) for number, queries in enumerate(cases.values()) for query in queries]
    found = await search(root, *(query for query, _ in expected))
    assert [(query, paths(result)) for (query, _), result in zip(expected, found, strict=True)] == expected


async def test_query_syntax_is_plain_text(root):
    save(root, {"x.txt": "apples pears", "y.txt": "do not"})
    pieces, pick = [*"\"'*^():-+{}\\\0%😀 ", "NEAR", " OR ", " AND ", "body:"], random.Random(1)
    noise = ["".join(pick.choices(pieces, k=6)) + " apples" for _ in range(30)]
    negated, star, empty, *rest = await search(root, "apples NOT pears", "app*", '"', *noise)
    assert sorted(paths(negated)) == ["x.txt", "y.txt"]
    assert paths(star) == paths(empty) == []
    assert all(paths(result) == ["x.txt"] for result in rest)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        *((name, "Crème brûlée") for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")),
        ("cp1252", "Die Größe der Straße, sagte Müller, kostet 5 €."),
        ("cp1251", "Возврат денег занимает пять рабочих дней после получения товара."),
        ("cp1250", "Zwrot pieniędzy następuje w ciągu pięciu dni, jeśli przesyłka została odesłana."),
        ("shift_jis", "返金には商品を受け取ってから五営業日かかります。ご了承ください。"),
        ("gbk", "我们收到商品以后，退款需要五个工作日。如果有问题，请联系我们的客户服务中心。"),  # noqa: RUF001
        ("euc_kr", "환불은 상품을 받은 후 영업일 기준으로 오 일이 걸립니다. 문의 사항은 고객 센터로 연락하세요."),
    ],
)
async def test_files_are_read_as_people_save_them(root, encoding, text):
    save(root, {"a.txt": text.encode(encoding)})
    assert await search(root, text) == [f"1. a (a.txt; type: text)\n{text}"]


async def test_a_given_encoding_replaces_the_guess(root):
    save(root, {"a.txt": "мир".encode("cp866"), "b.txt": "мир"})
    await search(root, "мир")
    assert paths((await search(root, "мир", encoding="cp866"))[0]) == ["a.txt", "b.txt"]
    with pytest.raises(ValueError, match="unknown encoding"):
        Knowledge(root, encoding="klingon")


async def test_binary_hidden_and_outside_files_are_left_out(root):
    binary = b"needle " + random.Random(0).randbytes(3000)
    save(root, {"a.bin": binary, "b.pdf": "%PDF-1.4 needle", ".env": "needle", ".git/x": "needle", "empty.txt": ""})
    save(root.parent, {"outside/x.txt": "needle"})
    (root / "file").symlink_to(root.parent / "outside/x.txt")
    (root / "folder").symlink_to(root.parent / "outside")
    (root / "loop").symlink_to(root / "loop")
    [result] = await search(root, "needle", index=root / "index.db")
    assert result.startswith("No match in 1 document.")
    assert result.endswith("a.bin, b.pdf")


async def test_only_what_changed_is_read_again_even_by_parallel_calls(root, monkeypatch):
    read, original = [], Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read.append(path.name) or original(path))
    save(root, {"same.txt": "old", "edited.txt": "old", "gone.txt": "old"})
    assert [len(paths(result)) for result in await search(root, *["old"] * 8)] == [3] * 8
    assert read == ["edited.txt", "gone.txt", "same.txt"]
    save(root, {"edited.txt": "new", "added.txt": "new"})  # the same size and time
    (root / "gone.txt").unlink()
    old, new = await search(root, "old", "new")
    assert (paths(old), paths(new)) == (["same.txt"], ["added.txt", "edited.txt"])
    assert read[3:] == ["added.txt", "edited.txt"]


async def test_another_file_is_never_used_as_the_index(root, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "mine.db")) as db:
        db.execute("CREATE TABLE files (name)")
    (tmp_path / "notes.txt").write_text("precious " * 100)
    for file in (tmp_path / "mine.db", tmp_path / "notes.txt"):
        before = file.read_bytes()
        assert "set `index` to another file" in (await search(root, "x", index=file))[0]
        assert file.read_bytes() == before


async def test_a_missing_folder_fails_the_run(root):
    with pytest.raises(loopwright.RunFailed, match="is not a folder"):
        await search(root / "absent", "x")


async def test_from_yaml(root):
    save(root, {"a.txt": "apples"})
    (root.parent / "flow.yaml").write_text("type: llm\ntools: [{type: knowledge, root: docs}]")
    model = Script(call("search_knowledge", query="apple"))
    await loopwright.load(root.parent / "flow.yaml").run("go", model=model)
    assert paths(model.results[0]) == ["a.txt"]
