"""Tests of how a page is presented to the model."""

import re

import pytest

from handrail_schemas import limits

pytestmark = pytest.mark.asyncio(loop_scope="module")
SECRET = "made-up-value-of-a-token-0123456789"


async def test_a_result_has_the_tab_an_accessibility_tree_and_a_screenshot(browser):
    url = browser.write_page("""
        <title>Shop</title><body style="background: #0a0">
        <h1>Tea &amp; <em>cake</em></h1><p>Only <b>two</b> left, <a href="/x">see</a> more.</p>
        <input aria-label="Name" value='Zoë "Z"' required><input type=password id=pin value=1234>
        <input type=checkbox aria-label=Gift checked><button disabled>Pay</button>
        <select aria-label=Size><option>S<option selected>M</select>
        <i class="icon trash" onclick="" style="padding: 9px"></i><p hidden>Unseen</p>
        <table><tr><th>Price<tr><td><button>Ask</button></table>
    """)
    await browser(f"goto('{url}')")
    assert re.sub(r"\[\d+\]", "[]", browser.output).split("\n") == [
        f'Tab 0 (current): {url} "Shop"',
        "",
        '[] heading "Tea & cake" level=1',
        '[] text "Only two left,"',
        f'[] link "see" url={browser.url}/x',
        'text "more."',
        r'[] textbox "Name" value="Zoë \"Z\"" required',
        '[] textbox value="••••" #pin',
        '[] checkbox "Gift" checked',
        '[] button "Pay" disabled',
        '[] combobox "Size" value="M" collapsed',
        ' option "S"',
        ' option "M" selected',
        "[] generic clickable .icon.trash",
        "[] table",
        " [] row",
        '  [] columnheader "Price"',
        " [] row",
        "  [] cell",
        '   [] button "Ask"',
    ]
    assert browser.picture.size == (1280, 720)
    assert browser.picture.getpixel((1000, 600))[:3] == (0, 0xAA, 0)


async def test_an_id_stays_with_its_element_and_is_never_given_to_another(browser):
    html = """<button onclick="this.before(document.createElement('hr')); this.append('!')">Go
              </button><button onclick="this.replaceWith(this.cloneNode(true))">Swap</button>"""
    go, swap = (await browser.open(html)).all("button")
    page = await browser(f"click({go})", f"click({swap})")
    assert page.one("button", "Go !").id == go.id
    assert page.one("button", "Swap").id != swap.id

    await browser(f"click({swap})", f"click({go})", outcome="failed")
    assert browser.output.startswith(f"Action 1, click: there is no element {swap.id} in this tab")
    assert "The actions after it were not taken." in browser.output
    page = await browser("reload()", f"click({go})", outcome="failed")
    assert page.one("button", "Go").id != go.id


async def test_frames_and_shadow_roots_are_part_of_the_tree(browser):
    button = "<button onclick='this.append(1)'>{}</button>".format
    other = browser.write_page(button("Other") + f'<iframe srcdoc="{button("Nested")}"></iframe>')
    page = await browser.open(f"""
        <iframe height=300 src="{other.replace("localhost", "127.0.0.1")}"></iframe>
        <iframe sandbox=allow-scripts srcdoc="{button("Sandboxed")}"></iframe>
        <div><template shadowrootmode=open>{button("Open")}</template></div>
        <div><template shadowrootmode=closed>{button("Closed")}</template></div>
    """)
    page = await browser(*(f"click({each})" for each in page.all("button")))
    names = [each.name for each in page.all("button")]
    assert names == ["Other1", "Nested1", "Sandboxed1", "Open1", "Closed1"]


async def test_requests_that_a_page_makes_while_loading_are_awaited(browser):
    data = browser.write_page("").rpartition("/")[2]
    get = f"await fetch('{data}?slowly');"
    page = await browser.open(f"""<body><script>onload = async () => {{
        if (navigator.onLine) {{ {get} {get} document.body.append('Fetched') }} }}</script>""")
    assert page.one("text").name == "Fetched"


async def test_page_errors_are_reported_once_and_are_bounded(browser):
    await browser.open("<script>console.log('fine'); console.error('a\\nTab 9'); null.x</script>")
    _, logged, thrown = browser.output.split("\n")
    assert logged.startswith("Console error: a Tab 9 (http://localhost")
    assert thrown.startswith("Uncaught error: Cannot read properties of null")
    await browser.open("<script>for (let n = 0; n < 99; n++) console.error(n)</script>")
    assert browser.output.count("Console error") == limits.BROWSER_EVENTS
    assert browser.output.endswith("And more.")


@pytest.mark.parametrize("rows", [800, limits.BROWSER_NODES // 2])
async def test_a_long_page_shows_what_is_near_the_window(browser, rows):
    html = "".join(
        f"<p style='height: 50px; margin: 0'><button>Button number {n}</button>"
        for n in range(rows)
    )
    bar = "<a href=# style='position: fixed; right: 0'>Menu</a>"
    page = await browser.open(bar + html)
    assert page.one("button").name == "Button number 0"
    page = await browser("scroll(0, 25020)")
    assert (page.one("button").name, page.one("link").name) == ("Button number 500", "Menu")
    assert len(page.all("button")) < 40
    assert "The page is long. This is the part from 25,020 of its" in browser.output


async def test_one_huge_element_does_not_crowd_out_the_rest(browser):
    page = await browser.open(f"""<body>
        <p>{"word " * 20_000}<p><select>{"<option>Somewhere" * 2000}<option>Last</select>
        <button>End</button>""")
    assert page.one("button").name == "End"
    assert len(page.all("option")) == limits.BROWSER_OPTIONS
    assert "and 1,951 more" in browser.output
    page = await browser(f"select_option({page.one('combobox')}, 'Last')")
    assert page.one("combobox").value == "Last"


async def test_the_depth_of_the_tree_is_limited(browser):
    page = await browser.open(f"{'<section>' * 400}Deep{'</section>' * 400}<button>End</button>")
    assert [each.name for each in page] == ["(nested too deeply to show)", "End"]


async def test_text_and_html_are_returned_on_request_in_pages(browser):
    page = await browser.open(f"<h1>A <i>b</i></h1><p>{'x' * limits.BROWSER_PAGE_CHARS}END")
    await browser(f"get_html({page.one('heading')})", f"get_text({page.one('heading')})")
    assert browser.output.split("\n\n")[1:] == ["<h1>A <i>b</i></h1>", "A b"]
    await browser("get_text()")
    await browser(f"get_text({re.search(r'Go on with (start=[0-9]+)', browser.output)[1]})")
    assert browser.output.endswith("\n\nxxxxxEND")


async def test_a_screenshot_too_large_for_a_model_is_compressed(browser):
    noise = """<canvas id=c width=1400 height=1400></canvas><script>
        const image = new ImageData(1400, 1400)
        image.data.forEach((_, n) => image.data[n] = n % 4 == 3 ? 255 : Math.random() * 256)
        c.getContext('2d').putImageData(image, 0, 0)</script>"""
    await browser("new_tab()", "set_viewport(1400, 1400)", f"goto('{browser.write_page(noise)}')")
    assert (browser.picture.format, browser.picture.size) == ("JPEG", (1400, 1400))


@pytest.mark.parametrize(
    "html",
    [
        f"<p>{'x' * (limits.BROWSER_LINE_CHARS - 30)}{SECRET}",
        f"<p>{SECRET[:9]}<b>{SECRET[9:]}</b>",
        f"<input value={SECRET}>",
        f"<p aria-hidden=true>{SECRET}",
        f"<iframe srcdoc={SECRET}></iframe>",
    ],
    ids=["cut", "split", "value", "only drawn", "framed"],
)
async def test_a_secret_is_masked_and_a_page_that_shows_one_has_no_screenshot(browser, html):
    browser.secrets = [("TOKEN", SECRET)]
    await browser.open(f"<title>{SECRET}</title><script>console.error('{SECRET}')</script>{html}")
    assert ("made-up" in browser.output, '"<secret:TOKEN>"' in browser.output) == (False, True)
    assert browser.result.notes == ["No screenshot: the page shows a secret."]
    assert browser.result.images == []


async def test_a_secret_that_is_not_rendered_does_not_suppress_the_screenshot(browser):
    browser.secrets = [("TOKEN", SECRET)]
    await browser.open(f"<p data-key={SECRET}>Hello", "get_html()")
    assert '<p data-key="<secret:TOKEN>">' in browser.output
    assert len(browser.result.images) == 1
