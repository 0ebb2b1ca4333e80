import json
import threading

import pytest

import loopwright
from loopwright import RunFailed
from loopwright.testing import call
from loopwright.tools import WebSearch
from tests.support.web import Script, results_of, serving

pytestmark = pytest.mark.anyio

KEY = "BSA-a-key-for-tests"
BRAVE = "/res/v1/web/search"
SEARCH = call("web_search", query="tides")


def as_json(body, status=200, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return status, {"Content-Type": "application/json", **headers}, json.dumps(body)


def brave(visit):
    if visit.headers.get("x-subscription-token") != KEY:
        return as_json({"type": "ErrorResponse", "error": {"status": 422, "code": "SUBSCRIPTION_TOKEN_INVALID"}}, 422)
    results = [
        {
            "title": "Tides &amp; moons",
            "url": "https://a.example/1",
            "description": "Why <strong>tides</strong>\nrise",
            "age": "2 days ago",
            "page_age": "2025-03-01T10:00:00",
        },
        {"title": "Second", "url": "https://a.example/2"},
    ]
    finds_nothing = visit.fields["q"] == "nothing" and visit.fields.get("spellcheck") == "false"  # or it is corrected
    web = {} if finds_nothing else {"web": {"results": results[: int(visit.fields["count"])]}}
    return as_json({"type": "search", "query": {"original": visit.fields["q"]}, **web})


def searxng(visit):
    """With the limiter on, which takes a request without these headers for a bot's."""
    accepted, encodings = visit.headers.get("accept", ""), visit.headers.get("accept-encoding", "")
    is_listed_bot = visit.headers.get("user-agent", "unknown").startswith(("unknown", "Python", "python-requests"))
    if is_listed_bot or not ("text/html" in accepted and "gzip" in encodings and visit.headers.get("accept-language")):
        return 429, {}, "Too Many Requests"
    if visit.fields.get("format") != "json":
        return "<html>"
    results = [
        {"title": "Tides", "url": "https://a.example/1", "content": "a < b", "publishedDate": "2025-03-01T00:00:00"},
        {"title": "Second", "url": "https://a.example/2", "content": "More", "publishedDate": None},
        {"title": "Third", "url": "https://a.example/3"},
    ]
    return as_json({"results": [] if visit.fields["q"] == "nothing" else results, "unresponsive_engines": []})


@pytest.fixture
def site():
    with serving() as site:
        site.pages |= {BRAVE: brave, "/search": searxng}
        yield site


@pytest.fixture
def with_brave(site):
    return WebSearch("brave", base_url=site.url, api_key=KEY)


async def test_brave_gives_title_url_snippet_and_date(with_brave):
    found, one, none = await results_of(
        with_brave, SEARCH, call("web_search", query="tides", count=1), call("web_search", query="nothing")
    )
    assert one == "1. Tides & moons\nhttps://a.example/1\nWhy tides rise\nDate: 2025-03-01"
    assert found == f"{one}\n\n2. Second\nhttps://a.example/2"
    assert none.startswith("No results for 'nothing'")


async def test_searxng_is_cut_to_count_and_never_gets_the_brave_key(site, monkeypatch):
    monkeypatch.setenv("BRAVE_API_KEY", KEY)
    found, none = await results_of(
        WebSearch("searxng", base_url=site.url + "/"),
        call("web_search", query="tides", count=2),
        call("web_search", query="nothing"),
    )
    assert found == "1. Tides\nhttps://a.example/1\na < b\nDate: 2025-03-01\n\n2. Second\nhttps://a.example/2\nMore"
    assert none.startswith("No results")
    assert KEY not in repr(site.visits)


async def test_an_infobox_is_a_result(site):
    box = {"infobox": "Tide", "id": "https://a.example/tide", "content": "The sea rises \ud83c"}
    site.pages["/search"] = as_json({"results": [], "infoboxes": [box], "unresponsive_engines": []})
    [found] = await results_of(WebSearch("searxng", base_url=site.url), SEARCH)
    assert found == "1. Tide\nhttps://a.example/tide\nThe sea rises ?"


async def test_the_query_stays_text(site, with_brave):
    query = "a&count=99#b + 東京\r\nX-Evil: 1 %41"
    await results_of(with_brave, call("web_search", query=query))
    await results_of(WebSearch("searxng", base_url=site.url), call("web_search", query="!!g css !important :fr a:b"))
    assert site.visits[0].fields["q"] == query
    assert site.visits[0].fields["count"] == "5"
    assert site.visits[1].fields["q"] == '"!!g" css "!important" ":fr" a:b'


async def test_settings_that_are_missing_or_wrong_are_named(site, monkeypatch):
    assert not WebSearch.available()
    for toolset, advice in [
        (WebSearch("brave", base_url=site.url), "no key: set BRAVE_API_KEY"),
        (WebSearch("searxng"), "set SEARXNG_BASE_URL"),
        (WebSearch("brave", base_url=site.url, api_key="a\nb"), "characters that no key has"),
    ]:
        with pytest.raises(RunFailed, match=advice) as failure:
            await results_of(toolset, SEARCH)
        assert failure.value.result.usage.model_calls == 0
    monkeypatch.setenv("SEARXNG_BASE_URL", site.host)
    with pytest.raises(RunFailed, match=r"SEARXNG_BASE_URL is wrong.*http://"):
        await results_of(WebSearch(), SEARCH)
    assert not site.visits
    assert "refused the key" in (await results_of(WebSearch(base_url=site.url, api_key="wrong"), SEARCH))[0]
    monkeypatch.setenv("BRAVE_API_KEY", KEY)
    with pytest.raises(RunFailed, match="set `provider`"):
        await results_of(WebSearch(base_url=site.url), SEARCH)
    with pytest.raises(ValueError, match="http://"):
        WebSearch(base_url="localhost:8888")


async def test_a_short_rate_limit_is_waited_out_and_a_long_one_is_reported(site, with_brave):
    def limited(remaining, reset):
        return as_json({}, 429, X_RateLimit_Limit="1, 2000", X_RateLimit_Remaining=remaining, X_RateLimit_Reset=reset)

    replies = iter([limited("0, 900", "0, 5000"), None, limited("1, 0", "1, 5000")])
    site.pages[BRAVE] = lambda visit: next(replies) or brave(visit)
    found, refused = await results_of(with_brave, SEARCH, SEARCH)
    assert found.startswith("1. Tides")
    assert "rate limit is reached. It resets in 5,000 s" in refused


@pytest.mark.parametrize(
    ("provider", "reply", "told"),
    [
        ("searxng", (403, {}, "Forbidden"), "search.formats"),
        ("searxng", (404, {}, "Not found"), "check `base_url`"),
        ("searxng", (429, {}, "Too many"), "rate limit is 4 JSON searches an hour"),
        ("searxng", (429, {}, "IP is on BLOCKLIST"), "`pass_ip`"),
        ("searxng", (302, {"Location": "/"}, ""), "limiter refused"),
        ("searxng", (429, {"Retry-After": "60"}, "From a proxy"), "It resets in 60 s"),
        ("searxng", as_json({"results": [], "unresponsive_engines": [["bing", "timeout"]]}), "bing: timeout"),
        ("searxng", "<html>Log in</html>", "did not answer as SearXNG does"),
        ("brave", as_json({"unexpected": 1}), "did not answer as Brave does"),
        ("brave", as_json({"error": f"bad {KEY}"}, 500), 'HTTP 500: {"error": "bad [secret]"}'),
        ("brave", (302, {"Location": "/elsewhere"}, ""), "redirects"),
    ],
)
async def test_a_failure_does_not_pass_for_no_results(site, provider, reply, told):
    site.pages = {BRAVE: reply, "/search": reply}
    [result] = await results_of(WebSearch(provider, base_url=site.url, api_key=KEY), SEARCH)
    assert result.startswith("SearchFailed")
    assert told in result
    assert len(site.visits) == 1


async def test_a_silent_server_times_out(site):
    release = threading.Event()
    site.pages["/search"] = lambda visit: str(release.wait(30))
    [result] = await results_of(WebSearch("searxng", base_url=site.url, timeout=0.2), SEARCH)
    release.set()
    assert "timeout" in result


async def test_from_yaml_and_the_environment(site, tmp_path, monkeypatch):
    monkeypatch.setenv("SEARXNG_BASE_URL", site.url)
    (tmp_path / "flow.yaml").write_text("type: llm\ntools: [web_search]")
    await loopwright.load(tmp_path / "flow.yaml").run("go", model=(model := Script(SEARCH)))
    assert WebSearch.available()
    assert model.results[0].startswith("1. Tides")


async def test_the_key_is_not_shown_or_stored(with_brave, store):
    await results_of(with_brave, SEARCH, store=store)
    stored = b"".join(file.read_bytes() for file in store.parent.glob("runs.db*"))
    assert b"a.example" in stored
    assert KEY.encode() not in stored
    assert KEY not in repr(with_brave)
