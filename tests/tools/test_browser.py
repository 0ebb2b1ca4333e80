import re
import socket
import sys
import threading

import anyio
import pytest

import loopwright
from loopwright import RunFailed
from loopwright.events import Question
from loopwright.testing import call
from loopwright.tools import Browser
from tests.support.web import Script, agent_with, descendants, results_of, serving, still_running

pytestmark = [
    pytest.mark.slow,
    pytest.mark.anyio,
    pytest.mark.skipif(not Browser.available(), reason="needs Chromium on PATH, and the browser extra"),
]

FORM = """<title>Shop</title><h1>Order <i>now</i></h1><script>var unseen = 1</script>
<div><div><p>See the <a href="/terms">terms</a> first.</p></div></div>
<table><tr><th>Item<th>Price<tr><td>Tea<td>3</table><ul><li>Fresh</ul>
<form method=post action=/buy><input name=who aria-label=Name>
<select name=size aria-label=Size><option>Small<option>Large</select>
<input type=checkbox name=gift aria-label=Gift><button>Buy</button></form>"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    """The names that were looked up. Only loopback is ever the answer, so no test can reach anything else."""
    asked = []

    def resolve(host, port, *options, **keywords):
        asked.append(host := host.decode() if isinstance(host, bytes) else host)
        if host not in ("127.0.0.1", "localhost", "wiki.test", "other.test"):
            raise socket.gaierror(socket.EAI_NONAME, "not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return asked


@pytest.fixture
def site():
    with serving() as site:
        site.pages |= {"/": FORM, "/terms": "<p>No refunds", "/buy": lambda visit: f"Thanks, {visit.fields['who']}"}
        yield site


def visit(url):
    return call("browser_open", url=url)


def ref_of(name, results):
    return re.findall(rf'\[(\w+) \w+ "{name}"', "\n".join(results))[-1]


def click(name):
    return lambda results: call("browser_click", ref=ref_of(name, results), name=name)


def fill(name, text, **options):
    return lambda results: call("browser_type", ref=ref_of(name, results), name=name, text=text, **options)


def together(*steps):
    return lambda results: [step(results) for step in steps]


async def browse(site, *steps, **options):
    return await results_of(Browser(**{"allow": [site.host], "needs_approval": False, **options}), *steps)


async def expect(site, expected):
    """Take each step, and match what the model is told to the pattern beside it."""
    steps, patterns = zip(*expected, strict=True)
    results = await browse(site, *steps)
    assert [result for result, told in zip(results, patterns, strict=True) if not re.search(told, result)] == []


async def approving(site, model, store, on_pause=lambda: None):
    """Run with a pause, and so a new browser, at each approval."""
    agent = agent_with(Browser([site.host]))
    result = await agent.run("go", model=model, store=store)
    while result.status == "paused":
        on_pause()
        answers = {question.id: True for question in result.pending}
        result = await agent.resume(result.run_id, store=store, model=model, answers=answers)
    assert result.status == "completed"
    return model.results


async def test_open_read_type_and_click(site, lookups):
    text = "<b>Zoë</b>'\"); //"
    page, *_, filled, bought, stale, terms = await browse(
        site,
        visit(site.url),
        together(fill("Name", text), fill("Size", "Large"), click("Gift")),
        call("browser_read"),
        click("Buy"),
        click("Buy"),
        visit(f"{site.url}/terms"),
    )
    assert re.sub(r"\[[a-z]{3}", "[", page).splitlines() == [
        "Title: Shop",
        f"URL: {site.url}/",
        "",
        "# Order now",
        'See the [1 link "terms" href=terms] first.',
        "| Item | Price |",
        "| Tea | 3 |",
        "- Fresh",
        '[2 textbox "Name"] [3 combobox "Size" value="Small" options: Small | Large] [4 checkbox "Gift"] '
        '[5 button "Buy"]',
    ]
    assert '"Gift" checked' in filled
    assert [each.fields for each in site.visits_to("/buy")] == [{"who": text, "size": "Large", "gift": "on"}]
    assert "Thanks, Zoë" in bought
    assert "nothing was done" in stale
    assert terms.endswith("No refunds")
    assert set(lookups) == {"127.0.0.1"}, "Chromium contacted something by itself"


async def test_a_login_keeps_its_cookie_and_tells_no_one(site, lookups):
    site.pages["/login"] = "<form method=post action=/in><input name=user><input type=password name=p title=Password>"
    site.pages["/login"] += "<button>Go</button></form>"
    site.pages["/in"] = (303, {"Set-Cookie": "who=ada", "Location": "/me"}, "")
    site.pages["/me"] = lambda visit: visit.headers.get("cookie", "nobody")
    steps = visit(f"{site.url}/login"), fill("Password", "pw", submit=True), visit(f"{site.url}/me")
    _, signed_in, later = await browse(site, *steps)
    assert signed_in.endswith("who=ada")
    assert later.endswith("who=ada")
    assert set(lookups) == {"127.0.0.1"}


async def test_scripts_frames_popups_dialogs_and_long_pages(site):
    site.pages["/app"] = """<button onclick="if (confirm('Sure?')) fetch('/terms').then(r => r.text())
        .then(t => out.innerHTML = t)">Load</button><div id=out></div><iframe src=/frame></iframe>
        <details><summary>More</summary>Folded</details><a href=/long target=_blank>Long</a>"""
    site.pages["/frame"] = """<button onclick="this.textContent = 'Pressed'">Inner</button>"""
    site.pages["/long"] = "".join(f"<p>Paragraph {number}" for number in range(100))
    reads = [call("browser_read", part=part) for part in (2, 3)]
    steps = visit(f"{site.url}/app"), click("Load"), click("Inner"), click("More"), click("Long"), *reads
    _, loaded, inner, more, first, second, third = await browse(site, *steps, max_chars=1000)
    assert 'accepted: "Sure?"' in loaded
    assert "No refunds" in loaded
    assert '"Pressed"' in inner
    assert "Folded" in more
    assert "Part 1 of 2" in first
    assert re.findall(r"Paragraph (\d+)", first + second) == [str(number) for number in range(100)]
    assert "only 2 parts" in third


async def test_mistakes_are_explained(site, tmp_path):
    (tmp_path / "a.txt").write_text("local")
    site.pages["/file"] = (200, {"Content-Disposition": "attachment; filename=a.zip"}, "x")
    site.pages["/empty"] = (500, {}, "")
    expected = [
        (call("browser_read"), "no page is open"),
        (visit((tmp_path / "a.txt").as_uri()), "must start with http"),
        (visit("javascript:1"), "must start with http"),
        (visit(f"view-source:{site.url}"), "must start with http"),
        (visit("http://absent.test"), "absent.test is not a known name"),
        (visit(f"{site.url}/file"), "a file to download"),
        (visit(f"{site.url}/absent"), "/absent got HTTP 404"),
        (visit(f"{site.url}/empty?Timeout"), "did not load. GET .*/empty got HTTP 500"),
        (visit(f"https://{site.host}"), "did not load.*SSL"),
        (visit(site.url), "Order now"),
        (lambda results: call("browser_click", ref=ref_of("Buy", results), name="terms"), 'is "Buy"'),
        (fill("Buy", "x"), "not an <input>"),
    ]
    await expect(site, expected)
    assert not site.visits_to("/buy")


async def test_an_action_without_its_effect_says_so(site):
    site.pages["/fail"] = (500, {}, "No")
    site.pages["/"] = """<button>Dead</button><button onclick="throw Error('boom')">Broken</button>
        <button onclick="fetch('/fail', {method: 'POST'})">Save</button>
        <form method=post action=/buy><input required name=who maxlength=3 aria-label=Name><button>Buy</button>"""
    expected = [
        (visit(site.url), "Dead"),
        (click("Dead"), "has not changed"),
        (click("Broken"), "script on the page failed: boom"),
        (click("Save"), "POST .*/fail got HTTP 500"),
        (click("Buy"), "field in focus is not valid"),
        (fill("Name", "Grace"), 'holds "Gra"'),
        (fill("Name", "Barbara", submit=True), 'Enter was not pressed.*holds "Bar"'),
        (fill("Name", "Ada", submit=True), "/buy\n\nThanks, Ada"),
    ]
    await expect(site, expected)
    assert len(site.visits_to("/buy")) == 1


async def test_code_and_plain_text_keep_their_lines(site):
    site.pages["/"] = "<p>Use if x:</p><pre><b>if</b> x:\n    <span>y</span>()\nz()</pre><p>So.<pre>a\n b</pre>"
    site.pages["/a.txt"] = (200, {"Content-Type": "text/plain"}, "a:\n  b: 1\n\nc: 2\n")
    page, text = await browse(site, visit(site.url), visit(f"{site.url}/a.txt"))
    assert page.endswith("Use if x:\nif x:\n    y()\nz()\nSo.\na\n b")
    assert text.endswith("\n\na:\n  b: 1\n\nc: 2")


async def test_loopback_is_refused_by_default_under_any_name(site):
    hosts = "127.0.0.1", "localhost", "2130706433", "wiki.test"
    results = await browse(site, *(visit(f"http://{host}:{site.port}") for host in hosts), allow=[])
    assert all("is refused" in result for result in results), results
    assert site.connections == 0


async def test_an_allowed_name_allows_no_other(site):
    urls = (f"http://{host}:{site.port}/terms" for host in ("wiki.test", "other.test"))
    allowed, refused = await browse(site, *map(visit, urls), allow=["wiki.test"])
    assert allowed.endswith("No refunds")
    assert "is refused" in refused


@pytest.mark.parametrize("is_allowed", [False, True])
async def test_every_kind_of_request_passes_the_gate(site, is_allowed):
    with serving() as other, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.setblocking(False)
        site.pages["/moved"] = (302, {"Location": f"{other.url}/redirect"}, "")
        site.pages["/worker.js"] = (200, {"Content-Type": "text/javascript"}, f"fetch('{other.url}/worker')")
        site.pages["/wait"] = lambda visit: str(threading.Event().wait(1))
        site.pages["/"] = f"""<img src={other.url}/image><iframe src={other.url}/frame></iframe>
            <a href={other.url}/popup target=_blank>Popup</a><script>
            fetch('{other.url}/fetch'); navigator.sendBeacon('{other.url}/beacon'); new Worker('/worker.js');
            new WebSocket('ws://{other.host}/socket'); fetch('/wait');
            const peer = new RTCPeerConnection({{iceServers: [{{urls: 'stun:127.0.0.1:{udp.getsockname()[1]}'}}]}});
            peer.createDataChannel('a'); peer.setLocalDescription()</script>"""
        steps = visit(site.url), click("Popup"), visit(f"{site.url}/moved")
        results = await browse(site, *steps, allow=[site.host, *[other.host] * is_allowed])
        with pytest.raises(BlockingIOError):
            udp.recv(1)
    if is_allowed:
        kinds = {"/image", "/frame", "/popup", "/fetch", "/beacon", "/worker", "/socket", "/redirect"}
        assert {each.path for each in other.visits} >= kinds
    else:
        assert other.connections == 0
        assert all(f"{other.host} is refused" in result for result in results), results


async def test_a_form_survives_a_pause_at_each_approval(site, store):
    model = Script(visit(site.url), fill("Name", "Ada"), together(fill("Size", "Large"), click("Gift"), click("Buy")))
    results = await approving(site, model, store)
    assert "Thanks, Ada" in results[-1]
    assert [each.fields for each in site.visits_to("/buy")] == [{"who": "Ada", "size": "Large", "gift": "on"}]


async def test_a_page_that_changed_during_a_pause_is_not_clicked(site, store):
    def raise_the_price():
        site.pages["/"] = FORM.replace("<td>3", "<td>300")

    model = Script(visit(site.url), click("Buy"), call("browser_read"), click("terms"))
    _, refused, page, terms = await approving(site, model, store, raise_the_price)
    assert "nothing was done" in refused
    assert "| Tea | 300 |" in page
    assert terms.endswith("No refunds")
    assert not site.visits_to("/buy")


async def test_a_resumed_run_never_submits_again_to_get_its_page_back(site, store):
    site.pages["/buy"] = "<a href=/terms>Next</a>"
    *_, lost = await approving(site, Script(visit(site.url), fill("Name", "Ada", submit=True), click("Next")), store)
    assert f"The last page was {site.url}/buy" in lost
    assert len(site.visits_to("/buy")) == 1


async def test_an_approval_given_to_a_waiting_run_keeps_the_page(site, tmp_path):
    (tmp_path / "flow.yaml").write_text(f"type: llm\ntools: [{{type: browser, allow: ['{site.host}']}}]")
    model, asked = Script(visit(site.url), click("terms")), []
    async with loopwright.load(tmp_path / "flow.yaml").stream("go", model=model, wait=True) as run:
        async for event in run:
            if isinstance(event, Question):
                asked.append(event.pending.input["name"])
                run.answer(event.id, True)
    assert asked == ["terms"]
    assert model.results[-1].endswith("No refunds")
    assert len(site.visits_to("/")) == 1


async def test_a_page_that_hangs_times_out_and_the_next_one_opens(site):
    site.pages["/hang"] = "<script>while (true) {}</script>"
    steps = visit(site.url), visit(f"{site.url}/hang"), visit(f"{site.url}/terms")
    _, hung, terms = await browse(site, *steps, timeout=8)
    assert "timeout" in hung
    assert terms.endswith("No refunds")


@pytest.mark.parametrize("moment", ["starting", "loading"])
async def test_cancelling_leaves_no_process(site, moment):
    before, release = descendants(), threading.Event()
    site.pages["/"] = lambda visit: str(release.wait(60))
    async with anyio.create_task_group() as group:
        group.start_soon(browse, site, visit(site.url))
        with anyio.fail_after(60):
            while not (site.visits if moment == "loading" else descendants() - before):
                await anyio.sleep(0.02)
        started = descendants() - before
        group.cancel_scope.cancel()
    release.set()
    assert not still_running(started | descendants() - before)


async def test_a_browser_that_never_starts_times_out_and_is_ended(site, tmp_path):
    (program := tmp_path / "stuck").write_text("#!/bin/sh\nexec sleep 600")
    program.chmod(0o755)
    before = descendants()
    [result] = await browse(site, visit(site.url), executable=program, timeout=3)
    assert "timeout" in result
    assert not still_running(descendants() - before)


async def test_a_browser_that_dies_is_started_again(site):
    before = descendants()

    def kill_then_read(results):
        [driver] = [process for process in descendants() - before if process.name().startswith("node")]
        for process in driver.children():
            process.kill()
        return call("browser_read")

    # The first read may come before the death is noticed.
    *_, page, terms = await browse(site, visit(site.url), kill_then_read, call("browser_read"), click("terms"))
    assert "Order now" in page
    assert terms.endswith("No refunds")


async def test_nothing_starts_until_a_call(site):
    before = descendants()
    assert await browse(site, lambda results: "unused" if descendants() == before else RuntimeError()) == []


async def test_a_missing_program_or_library_is_named(site, tmp_path, monkeypatch):
    with pytest.raises(RunFailed, match="is not a program"):
        await browse(site, executable=tmp_path / "absent")
    monkeypatch.setitem(sys.modules, "playwright", None)
    with pytest.raises(RunFailed, match=r"`browser` extra is not installed.*install .*(playwright|browser)"):
        await browse(site)


def test_trio_is_refused():
    with pytest.raises(RunFailed, match="needs asyncio"):
        anyio.run(results_of, Browser(), backend="trio")
