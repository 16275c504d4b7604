"""Scripted policies for MiniWoB++ pages. They test the browser tool, not a model.

A policy receives the task's text and the accessibility tree. It yields actions and is sent the next
tree. It has no other access to the page.
"""

import operator
import re
from datetime import datetime

POLICIES = {}


def solves(*kinds):
    def register(policy):
        POLICIES.update(dict.fromkeys(kinds, policy))
        return policy

    return register


def quoted(task):
    return re.findall(r'"(.*?)"', task)


def click(page, name, role=None):
    return f"click({page.one(role, name)})"


def answer(page, text):
    return f"fill({page.all('textbox')[-1]}, {str(text)!r}); {click(page, 'Submit')}"


def until(page, found):
    """Reread the page until the condition holds, for pages that animate."""
    while not found(page):
        page = yield "noop(100)"
    return page


@solves("click-button", "unicode-test", "click-dialog-2")
def button(task, page):
    name = quoted(task)[0]
    yield click(page, "Close" if name == "x" else name, "button")


@solves("click-link")
def link(task, page):
    yield click(page, quoted(task)[0], "generic")


@solves("click-checkboxes", "click-checkboxes-large", "click-option")
def boxes(task, page):
    names = re.match(r"Select (.*) and click", task)[1].split(", ")
    wanted = [n for n in page if n.role in ("checkbox", "radio") and n.name in names]
    yield "; ".join([*(f"click({each})" for each in wanted), click(page, "Submit", "button")])


@solves("choose-list", "click-scroll-list")
def choose(task, page):
    text = re.match(r"Select (.*) from the", task)[1]
    [box] = page.all("combobox") + page.all("listbox")
    names = text.split(", ") if box.role == "listbox" else text
    yield f"select_option({box}, {names!r}); {click(page, 'Submit')}"


@solves("enter-text", "enter-text-dynamic", "enter-text-2")
def text(task, page):
    case = str.upper if "upper case" in task else str.lower if "lower case" in task else str
    yield answer(page, case(quoted(task)[0]))


@solves("login-user", "enter-password")
def credentials(task, page):
    for field, value in zip(page.all("textbox"), quoted(task) * 2, strict=False):
        yield f"fill({field}, {value!r})"
    yield f"click({page.one('button')})"


@solves("enter-date", "enter-time")
def moment(task, page):
    said = re.match(r"Enter (.*) as the", task)[1]
    forms = ("%m/%d/%Y", "%Y-%m-%d", "Date") if "/" in said else ("%I:%M %p", "%H:%M", "InputTime")
    value = datetime.strptime(said, forms[0]).strftime(forms[1])  # noqa: DTZ007
    yield f"fill({page.one(forms[2])}, {value!r}); {click(page, 'Submit')}"


@solves("choose-date-easy")
def calendar(task, page):
    day = str(int(task.split("/")[1]))
    page = yield f"click({page.one('textbox')})"
    page = yield from until(page, lambda page: page.all("link", day))
    yield f"{click(page, day, 'link')}; {click(page, 'Submit')}"


@solves("focus-text-2")
def focus(task, page):
    yield f"focus({page.all('textbox')[int(re.search('[0-9]', task)[0]) - 1]})"


@solves("copy-paste")
def clipboard(task, page):
    target, source = sorted(page.all("textbox"), key=lambda field: field.value)
    yield f"press({source}, 'Control+a'); keyboard_press('Control+c'); press({target}, 'Control+v')"
    yield click(page, "Submit")


@solves("scroll-text")
def last_word(task, page):
    yield answer(page, page.one("textbox").value.split()[-1])


@solves("read-table")
def table(task, page):
    rows = {row.children[0].name: row.children[1].name for row in page.all("row")}
    yield answer(page, rows[re.search(r"value of (.*) into", task)[1]])


@solves("multi-orderings")
def movie(task, page):
    said = re.match(r"Search for (?P<Genre>.*) movies directed by (?P<Director>.*) from", task)
    values = said.groupdict() | {"Year": task[-5:-1]}
    for row in page.all("row"):
        yield f"fill({row.one('textbox')}, {values[row.one('rowheader').name]!r})"
    yield click(page, "Submit")


@solves("simple-arithmetic")
def arithmetic(task, page):
    a, sign, b = page.all("text")[1].name.split()[:3]
    operation = {"+": operator.add, "-": operator.sub, "x": operator.mul}[sign]
    yield answer(page, operation(int(a), int(b)))


@solves("odd-or-even")
def parity(task, page):
    for odd, number, even in zip(*(page.children[n:] for n in range(3)), strict=False):
        if odd.name == "Odd":
            yield f"click({odd if int(number.name) % 2 else even})"
    yield click(page, "Submit")


@solves("guess-number")
def guess(task, page):
    low, high = 0, 9
    while True:
        middle = (low + high) // 2
        page = yield f"fill({page.one('spinbutton')}, {middle}); {click(page, 'Submit')}"
        higher = any("higher" in each.name for each in page)
        low, high = (middle + 1, high) if higher else (low, middle - 1)


@solves("click-tab-2", "click-collapsible-2")
def hidden_link(task, page):
    for tab in page.all("tab"):
        page = yield f"click({tab})"
        page = yield from until(page, lambda page: len(page.all("tabpanel")) == 1)
        if page.all("generic", quoted(task)[0]):
            yield from link(task, page)


@solves("click-menu")
def menu(task, page):
    *outer, last = task.removeprefix("Select ").split(">")
    for name, inner in zip(outer, [*outer, last][1:], strict=True):
        page = yield f"hover({page.one('menuitem', name)})"
        page = yield from until(page, lambda page, inner=inner: page.all("menuitem", inner))
    yield click(page, last, "menuitem")


@solves("navigate-tree")
def folders(task, page):
    while not page.all(name=quoted(task)[0]):
        closed = next(each for each in page if ".expandable-hitarea" in each.details)
        page = yield f"click({closed})"
    yield click(page, quoted(task)[0])


@solves("use-autocomplete")
def autocomplete(task, page):
    start, end = [*quoted(task), ""][:2]
    # If the pointer rested where the list opens, the widget would select the item under it.
    page = yield f"click({page.one('textbox')}); keyboard_type({start!r})"
    page = yield from until(page, lambda page: page.all("list"))
    item = next(n for n in page.one("list") if n.name.startswith(start) and n.name.endswith(end))
    yield f"click({item}); {click(page, 'Submit')}"


@solves("use-slider", "use-spinner")
def arrows(task, page):
    if "slider" in task:
        control, now = page.one(has="focusable"), page.all("text")[1].name
    else:
        control, now = page.one("spinbutton"), 0
    distance = int(task.split()[1]) - int(now)
    keys = [f"keyboard_press('{'ArrowUp' if distance > 0 else 'ArrowDown'}')"] * abs(distance)
    for at in range(0, len(keys), 40):
        yield "; ".join([f"focus({control})", *keys[at : at + 40]])
    yield click(page, "Submit")


@solves("drag-box")
def box(task, page):
    yield f"drag_and_drop({page.one(name='s')}, {page.one(name='L')}); {click(page, 'Submit')}"


@solves("search-engine")
def search(task, page):
    rank = int(re.search(r"click the (\d+)", task)[1]) - 1
    page = yield f"fill({page.one('textbox')}, {quoted(task)[0]!r}); {click(page, 'Search')}"
    page = yield click(page, str(rank // 3 + 1), "link")
    yield f"click({[each for each in page.children if each.role == 'link'][rank % 3]})"


@solves("email-inbox-delete", "email-inbox-important")
def inbox(task, page):
    sender, icon = re.search(r"by (.*) and click the (\w+)", task).groups()
    mail = next(each for each in page.children if each.children and each.one().name == sender)
    yield f"click({mail.one(has=f'.{icon}')})"
