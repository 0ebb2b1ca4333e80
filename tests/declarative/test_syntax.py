"""Where YAML 1.2, CSV and paths are easy to misread."""

import pytest

from loopwright import UsageError, load, read_data


@pytest.fixture
def read(tmp_path):
    def read(text, suffix="yaml"):
        (path := tmp_path / f"data.{suffix}").write_bytes(text.encode())
        return read_data(path)

    return read


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("{ ?foo: bar }", {"?foo": "bar"}),
        ("[?a, why?, a ? b, :c, http://x/?q=1]", ["?a", "why?", "a ? b", ":c", "http://x/?q=1"]),
        ("{? a : b}", {"a": "b"}),
        ('{"a":1, "b"::c, "d"\n  : 2}', {"a": 1, "b": ":c", "d": 2}),
        ('{"' + "k" * 2000 + '": 1}', {"k" * 2000: 1}),
        ("key: &an:chor value\nagain: *an:chor", {"key": "value", "again": "value"}),
        ("[&é.1 a, *é.1, &é.1 b, *é.1]", ["a", "a", "b", "b"]),
        ("a: &k b\n*k: c", {"a": "b", "b": "c"}),
        ("[! 12, ! true, 12]", ["12", "true", 12]),
        ("a: |\n  x\n   ", {"a": "x\n \n"}),
        ("a: |+\n  x\n  ", {"a": "x\n\n"}),
        ("a: |\n  x", {"a": "x"}),
        ("a: b\tc\n \td\n\n  e # f", {"a": "b\tc d\ne"}),
        ("a:\n \tb", {"a": "b"}),
        ('a: "b \u2028 c\x85d"\ne: f\u2029g', {"a": "b \u2028 c\x85d", "e": "f\u2029g"}),
        ("a: 1 # b\u2028c: 2", {"a": 1}),
    ],
)
def test_yaml_is_read_as_version_1_2_says(read, text, value):
    assert read(text) == value


@pytest.mark.parametrize("text", [": a", "[: a]", "--- |\n# a heading\n", "--- >\n*bold*\n", "...\n"])
def test_valid_yaml_that_is_not_read_is_called_unsupported(read, text):
    with pytest.raises(UsageError, match="not supported"):
        read(text)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("cell", ["a\r\nb", "a\rb", "a\n\nb", "a\r\n", "  a ", ' say ""hi"" '])
def test_a_quoted_cell_keeps_its_white_space(read, ending, cell):
    text = ending.join(["sep=,", "n,note,plain", f'" 1 ","{cell}", b ', "2,c,d", ""])
    rows = [{"n": 1, "note": cell.replace('""', '"'), "plain": "b"}, {"n": 2, "note": "c", "plain": "d"}]
    assert read(text, "csv") == rows


@pytest.mark.parametrize("line", ["body: {}:train", "body: {{type: llm, model: '{}:train'}}"])
@pytest.mark.parametrize("file", [r"C:\work\steps.py", "c:/work/steps.py", r"D:\Program Files (x86)\steps.py"])
def test_a_windows_path_is_a_reference(tmp_path, line, file):
    (path := tmp_path / "flow.yaml").write_text(f"type: loop\n{line.format(file)}\n")
    with pytest.raises(UsageError, match=r"there is no .*steps\.py|outside the workflow's folder"):
        load(path)


def test_a_reference_may_have_brackets_and_apostrophes(tmp_path):
    (folder := tmp_path / "Jo's (copy)").mkdir()
    (folder / "steps.py").write_text("def double(n):\n    return n * 2\n")
    (path := tmp_path / "flow.yaml").write_text("type: map\nbody: Jo's (copy)\\steps.py:double\n")
    assert load(path).run_sync([1, 2]).output == [2, 4]
