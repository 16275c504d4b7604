"""Tests each browser action by its effect on the page."""

import re

import pytest

from handrail_schemas import limits

pytestmark = pytest.mark.asyncio(loop_scope="module")
LOG = "<output id=out></output><script>log = text => out.append(text + ';')</script>"


def logged(page):
    return page.one("status").name.split(";")[:-1]


def tabs(browser):
    return re.findall(r'^Tab \d+( \(current\))?: \S+ "(.*)"', browser.output, re.M)


async def test_a_form_is_filled_and_sent(browser):
    page = await browser.open(f"""<form action="{browser.write_page("Thanks")}">
        <input name=a value=old><textarea name=b></textarea><input name=c value=old>
        <input name=d type=date><input name=e type=checkbox>
        <select name=f multiple><option>x<option value=2>y<option>z</select>
        <button>Send</button>""")
    a, b, c = page.all("textbox")
    page = await browser(
        f"fill({a}, 'Zoë \"<b>')",
        f"focus({b}); keyboard_type('1\\n2é'); keyboard_press('Shift+KeyA')",
        f"clear({c})",
        f"fill({page.one('Date')}, '2031-02-03')",
        f"press({page.one('checkbox')}, 'Space')",
        f"select_option({page.one('listbox')}, ['x', 'y'])",
        f"click({page.one('button', 'Send')})",
    )
    assert (
        "?a=Zo%C3%AB+%22%3Cb%3E&b=1%0D%0A2%C3%A9A&c=&d=2031-02-03&e=on&f=x&f=2 " in browser.output
    )
    assert page.one("text").name == "Thanks"


async def test_a_checkbox_that_is_drawn_as_a_switch_is_clicked(browser):
    switch = "<label><input type=checkbox aria-label={} style='position: absolute; {}'>"
    switch += "<i style='position: relative; display: block; padding: 10px'></i></label>"
    styles = {"covered": "", "shrunk": "width: 0; height: 0", "away": "left: -999px"}
    page = await browser.open("".join(switch.format(*each) for each in styles.items()))
    await browser(*(f"click({page.one('checkbox', name)})" for name in styles))
    assert browser.output.count(" checked") == len(styles)


async def test_mouse_actions_fire_the_expected_events(browser):
    page = await browser.open(f"""
        <button style="position: fixed; inset: 100px; width: 100px; height: 100px"
          onmouseenter="log('in')" onmouseleave="log('out')" ondblclick="log('twice')"
          onmousedown="log(event.button + (event.shiftKey ? 'S' : ''))">Pad</button>{LOG}""")
    pad = page.one("button")
    page = await browser(
        f"hover({pad}); click({pad}, 'right'); click({pad}, modifiers=['Shift']); dblclick({pad})",
        "mouse_move(400, 400); mouse_click(110, 110, button='middle')",
    )
    assert logged(page) == ["in", "2", "0S", "0", "0", "twice", "out", "in", "1"]


async def test_drag_and_drop_works_by_element_and_by_position(browser):
    page = await browser.open(f"""<body style="margin: 0">
        <div draggable=true style="height: 100px"
          ondragstart="event.dataTransfer.setData('text', 'card')">Card</div>
        <div style="height: 100px" ondragover="event.preventDefault()"
          ondrop="event.preventDefault(); log(event.dataTransfer.getData('text'))">Bin</div>
        {LOG}""")
    drag = f"drag_and_drop({page.one(name='Card')}, {page.one(name='Bin')})"
    assert logged(await browser(drag, "mouse_drag_and_drop(50, 50, 50, 150)")) == ["card", "card"]


async def test_a_pane_scrolls_where_the_page_does_not(browser):
    page = await browser.open(f"""
        <main style="height: 600px; overflow: auto" onscroll="out.value = this.scrollTop">
        <div style="height: 5000px"></div></main>{LOG}""")
    await browser("scroll(0, 300)", f"scroll(0, -100, {page.one('main')})")
    await browser.until(lambda page: page.one("status").name == "200")


async def test_files_can_be_uploaded_through_plain_and_styled_inputs(browser):
    (browser.workspace / "a b.txt").write_text("12345")
    page = await browser.open(f"""
        <script>tell = i => log(i.files[0].name + i.files[0].size)</script>
        <input type=file aria-label=Plain onchange="tell(this)">
        <input type=file id=unseen hidden onchange="tell(this)">
        <button onclick="unseen.click()">Styled</button>{LOG}""")
    plain, styled = page.all("button")
    page = await browser(f"upload_file({plain}, 'a b.txt')", f"upload_file({styled}, ['a b.txt'])")
    assert logged(page) == ["a b.txt5"] * 2
    await browser(f"upload_file({plain}, 'gone')", outcome="failed")
    assert browser.output.startswith(f"upload_file: {browser.workspace}/gone is not a file.")


async def test_a_download_is_a_file_that_the_shell_can_read(browser):
    (browser.workspace / "data.bin").write_text("content")
    page = await browser.open("<a href=data.bin download='../résumé 1.txt'>Get</a>")
    for action in (f"click({page.one('link')})", f"goto('{browser.url}/data.bin')"):
        await browser(action)
        await browser.until(lambda _: "Downloaded" in browser.output)
        path = re.search("Downloaded (.*)", browser.output)[1]
        assert re.search(r"/download-\w+/[^/]*(résumé 1.txt|data.bin)$", path)
        assert (await browser.call("terminal", command=f"cat '{path}'")).output == "content"


async def test_history_and_tab_actions_work(browser):
    one, two = browser.write_page("<title>One</title>"), browser.write_page("<title>Two</title>")
    await browser(f"goto('{one}')", f"goto('{two}')", "go_back()")
    assert tabs(browser) == [(" (current)", "One")]
    await browser("go_forward()", f"new_tab('{one}')")
    assert tabs(browser) == [("", "Two"), (" (current)", "One")]
    await browser("tab_focus(0)", "go_forward()", outcome="failed")
    assert "there is no such page in this tab's history" in browser.output
    await browser("tab_close()", "tab_focus(1)", outcome="failed")
    assert ("there is no tab 1" in browser.output, tabs(browser)) == (True, [(" (current)", "One")])
    await browser("tab_close()")
    assert browser.output == 'Tab 0 (current): about:blank ""'


async def test_a_popup_becomes_the_current_tab_until_it_closes_itself(browser):
    popup = browser.write_page("""<title>Popup</title>
        <button onclick="opener.log('agreed'); window.close()">Agree</button>""")
    page = await browser.open(f"<button onclick=\"window.open('{popup}')\">Open</button>{LOG}")
    page = await browser(f"click({page.one('button')})")
    assert tabs(browser) == [("", ""), (" (current)", "Popup")]
    page = await browser(f"click({page.one('button', 'Agree')})")
    assert (len(tabs(browser)), logged(page)) == (1, ["agreed"])


@pytest.mark.slow
async def test_a_flood_of_popups_stops_at_the_limit(browser):
    flood = f"for (let n = 0; n < {limits.BROWSER_TABS}; n++) setTimeout(() => window.open(), 500)"
    await browser.open(f"<script>{flood}</script>")
    await browser.until(lambda _: "A popup was closed" in browser.output)
    await browser.until(lambda _: len(tabs(browser)) == limits.BROWSER_TABS)
    await browser("new_tab()", outcome="failed")
    assert browser.output.startswith(f"new_tab: {limits.BROWSER_TABS} tabs are open.")
    await browser(*["tab_close()"] * limits.BROWSER_TABS)


async def test_a_dialog_is_dismissed_unless_the_call_accepts_it(browser):
    page = await browser.open(f"""
        <button onclick="alert('Hi'); log(confirm('Sure?')); log(prompt('Who?'))">Ask</button>
        <script>onbeforeunload = event => event.preventDefault()</script>{LOG}""")
    click = f"click({page.one('button')})"
    await browser("accept_dialogs('Ada')", click)
    assert logged(await browser(click)) == ["true", "Ada", "false", "null"]
    assert 'The confirm dialog "Sure?" was dismissed. To accept it' in browser.output
    assert (await browser.open("Next")).one("text").name == "Next"


async def test_a_file_is_shown_only_if_the_call_names_it(browser):
    browser.write_page("Private", "private.html")
    browser.write_page(
        "<a href=private.html>On</a><iframe src=private.html></iframe>", "first é.html"
    )
    page = await browser(f"goto('file://{browser.workspace}/first é.html')")
    assert "Private" not in browser.output
    await browser(f"click({page.one('link')})")
    assert ("Private" in browser.output, "must first be named in goto" in browser.output) == (0, 1)
    page = await browser(f"goto('file://{browser.workspace}/private.html')")
    assert page.one("text").name == "Private"


async def test_an_action_that_does_not_fit_its_element_reports_why(browser):
    page = await browser.open("<h1>Title</h1>")
    for action, why in {
        f"fill({page.one('heading')}, 'x')": "fill: Element is not an <input>",
        "keyboard_press('Nope')": 'keyboard_press: Unknown key: "Nope".',
        "mouse_click(9999, 5)": "mouse_click: there is nothing at 9999, 5",
        "goto('localhost:8009')": "goto: net::ERR_CONNECTION_REFUSED at http://localhost:8009/.",
        "goto('site.invalid')": "goto: the sandbox's network policy refused the host",
    }.items():
        await browser(action, outcome="failed")
        assert browser.output.startswith(why)


@pytest.mark.parametrize(
    ("html", "action", "cause"),
    [
        ("<button>A</button><div style='position: fixed; inset: 0'>", "click({})", "covers it"),
        pytest.param(
            "<button disabled>A</button>", "click({})", "disabled", marks=pytest.mark.slow
        ),
        pytest.param("<input readonly>", "fill({}, 'x')", "read-only", marks=pytest.mark.slow),
        pytest.param(
            "<select></select>", "select_option({}, 'x')", "no such option", marks=pytest.mark.slow
        ),
    ],
)
async def test_an_action_that_times_out_waiting_reports_why(browser, html, action, cause):
    await browser(action.format((await browser.open(html)).one()), outcome="failed")
    assert browser.output.partition("\n")[0].endswith(f"{cause}.")
