"""The browser."""

from typing import Annotated

from pydantic import Field, field_validator

from handrail_schemas import limits
from handrail_schemas.tools import browser_code
from handrail_schemas.tools.base import Tool, ToolCallDisplayOptions, built_in


@built_in(position=60)
class BrowserTool(Tool):
    """Use Chromium in your sandbox, where localhost has the servers that you started. Gives the
    tabs, console errors, a screenshot, and the page as a tree with [id]s, to pass as bid.

    goto(url) go_back() go_forward() reload() new_tab(url) tab_focus(index) tab_close()
    click(bid, button='left', modifiers=[]) dblclick(bid) hover(bid) focus(bid) clear(bid)
    fill(bid, value) select_option(bid, options) press(bid, 'Control+a') upload_file(bid, file)
    drag_and_drop(from_bid, to_bid) scroll(delta_x, delta_y, bid=None) set_viewport(width, height)
    mouse_click(x, y) mouse_move(x, y) mouse_drag_and_drop(from_x, from_y, to_x, to_y)
    keyboard_press(key) keyboard_type(text) noop(wait_ms)
    get_text(bid=None, start=0) or get_html(...): shown in place of the tree.
    accept_dialogs(text=None): for the rest of the call. Otherwise they are dismissed.
    on_site(host): must come first in a call that clicks or types on an outside site.
    """

    name = "browser"
    display = ToolCallDisplayOptions(("code",), category="fetch")
    has_paths = True

    code: Annotated[str, Field(max_length=limits.BROWSER_CODE_CHARS)]
    """Actions with literal arguments, one a line, such as fill('12', 'Ada'). Empty to only look."""

    @field_validator("code")
    @classmethod
    def _parses(cls, code: str) -> str:
        browser_code.steps(code)
        return code

    def steps(self) -> list[browser_code.BrowserStep]:
        return browser_code.steps(self.code)
