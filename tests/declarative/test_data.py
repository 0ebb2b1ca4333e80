import pytest

from loopwright import UsageError, load, read_data

ROWS = [
    {"code": "007", "name": "Zoë, A", "price": 1234.5, "n": 2},
    {"code": "12", "name": "B", "price": 0.25, "n": None},
]
CLEAN = 'code,name,price,n\n007,"Zoë, A",1234.5,2\n12,B,0.25,\n'


@pytest.fixture
def read(tmp_path):
    def read(text, name="data.csv", encoding="utf-8", **options):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_data(tmp_path / name, **options)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("\n", ",,\n") + ",,,,,\n",
        "Prices, 2024\n\n" + CLEAN,
        "Prices,,,\n,,,\n" + CLEAN.replace("1234.5", '"1,234.50"'),
        "code;name;price;n\n007;Zoë, A;1.234,5;2\n;;;\n12;B;0,25;\n",
        "sep=;\ncode;name;price;n\n007;Zoë, A;1 234,5;2\n12;B;2,5E-01;\n",
        "code\tname\tprice\tn\n007\tZoë, A\t1234.5\t2\n12\tB\t.25\t\n",
    ],
)
def test_a_table_as_spreadsheets_export_it(read, text, encoding):
    assert read(text, encoding=encoding) == ROWS


def test_one_column_with_decimal_commas_and_a_cell_of_several_lines(read):
    assert read("price\n1,5\n2,25\n") == [{"price": 1.5}, {"price": 2.25}]
    assert read('a,b\n"x\n\ny",1\n') == [{"a": "x\n\ny", "b": 1}]


def test_a_number_in_doubt_is_settled_by_the_file_or_the_caller(read):
    with pytest.raises(UsageError, match=r"line 2: b is '1\.234', which could be .*--decimal"):
        read("a;b\nx;1.234\n")
    assert read("a;b\nx;1.234\n", decimal=",") == [{"a": "x", "b": 1234}]
    assert read("a;b\nx;1.234\n", decimal=".") == read("a,b\nx,1.234\n") == [{"a": "x", "b": 1.234}]
    assert read("a;b\n0,5;1.234\n") == [{"a": 0.5, "b": 1234}]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "a,b\n1,2\n1,2,3\n4,5\n", "line 3: expected 2 values, found 3"),
        ("t.csv", "a,b\n1,2,3\n4,5,6\n", "line 2: expected 2 values, found 3"),
        ("t.csv", 'a,b\n1,"2\n3,4\n', "line 2: unexpected end of data"),
        ("t.csv", "x,1\ny,2\n", "line 1: expected a header"),
        ("t.csv", "a,a\n1,2\n", "different names"),
        ("t.json", '{"a": 1, "a": 2}', "key 'a' twice"),
        ("t.json", "{}\n{}", "name the file .jsonl"),
        ("t.json", "[1, 2,]", "last comma"),
        ("t.json", "// note\n{}", "no comments"),
        ("t.jsonl", "[\n{}\n]", "name it .json"),
        ("t.yaml", "```yaml\na: 1\n```", "Markdown fence"),
        ("t.yaml", "a:\u00a01\nb: 2", "t.yaml:1:3: .*special space"),
        ("t.jsonl", "{}\n\n{", "t.jsonl:3:2"),
        ("t.yaml", "# nothing\n", "is empty"),
        ("t.xlsx", "PK\3\4\0\0", "Export it as CSV"),
    ],
)
def test_what_is_not_certain_is_refused(read, name, text, message):
    with pytest.raises(UsageError, match=message):
        read(text, name)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("Prices\na,b\n1,2\n", "line 1: warning: passed over as a title"),
        ("a,b\n1,2\n3,n/a\n", "line 3: warning: b is 'n/a'"),
        ("a,b\n1,(2.50)\n", "line 2: warning: b is '(2.50)'"),
        ("a,b\n1,2.50-\n", "line 2: warning: b is '2.50-'"),
        ("a,b\n1,FALSE\n2,n/a\n", "line 3: warning: b is 'n/a', not true or false"),
        ("a,due_date\n1,45306\n2,\n", "line 2: warning: due_date is the number 45306"),
        ("a,Joined\n1,45306\n", "line 2: warning: Joined is the number 45306"),
        ("a,shippedAt\n1,45306.5\n", "line 2: warning: shippedAt is the number 45306.5"),
        ("a,b\n1,$2\n", "line 2: warning: b is '$2'"),
        ("a,b\nx,2\nTotal,2\n", "line 3: warning: this looks like a total"),
    ],
)
def test_a_surprise_is_never_silent(read, caplog, text, warning):
    read(text)
    assert warning in caplog.text


def test_by_line_keeps_a_bad_line_apart(read):
    good, bad, other = read('a;b\n1,5;x\n"2;y\n\nmany;3\n', "any.txt", by_line=True)
    assert good == {"line": 2, "text": "1,5;x", "values": {"a": 1.5, "b": "x"}, "problem": None}
    assert (bad["line"], bad["values"], "quotes" in bad["problem"]) == (3, None, True)
    assert (other["line"], other["values"]) == (5, {"a": "many", "b": 3})


def test_a_column_of_true_and_false_is_boolean(read, caplog):
    text = "paid,updates\nTRUE,45306\nfalse,45307\n,45308\n"
    assert [row["paid"] for row in read(text)] == [True, False, None]
    assert [row["values"]["paid"] for row in read(text, by_line=True)] == [True, False, None]
    assert not caplog.text


def test_curly_quotes_in_yaml_data_get_a_warning(read, caplog):
    read("name: \u201cAnn\u201d", "t.yaml")
    assert "t.yaml:1:7: warning: curly quotes" in caplog.text


def test_a_quoted_number_in_a_workflows_own_data_gets_a_warning(tmp_path, caplog):
    lines = ["type: llm", "input: '1.5'", "state:", "  sizes: [1, '20']", "  code: '007'", "  meant: !!str '3'"]
    (tmp_path / "w.yaml").write_text("\n".join(lines))
    load(tmp_path / "w.yaml")
    first, second = caplog.messages
    assert "w.yaml:2:8: warning: in quotes, 1.5 is text" in first
    assert "w.yaml:4:14: warning: in quotes, 20 is text" in second


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", ["имя", "Āb"])
def test_utf_16_needs_a_mark_if_its_first_character_does_not_show_it(tmp_path, encoding, name):
    (path := tmp_path / "t.csv").write_text(f"\ufeff{name}\n1\n", encoding)
    assert read_data(path) == [{name: 1}]
    path.write_text(f"{name}\n1\n", encoding)
    with pytest.raises(UsageError, match="Save it as UTF-8"):
        read_data(path)
