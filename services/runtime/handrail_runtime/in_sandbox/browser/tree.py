"""Chromium's accessibility tree as indented lines, each with the id of its element.

Playwright's own snapshot will not do: its ids change with an element's name, and it gives none to
a span that takes clicks.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from .common import BrowserLimits, Json
from .layout import DomLayoutNode, DomSnapshotLayout

_WRAPPERS = {"generic", "none", "paragraph", "LabelText", "MenuListPopup", "RootWebArea"}
_WRAPPERS |= {"strong", "emphasis", "code", "mark", "time", "rowgroup", "Legend", "Pre"}
_WRAPPERS |= {"LayoutTable", "LayoutTableRow", "LayoutTableCell"}
_DROPPED = {"InlineTextBox", "ListMarker"}
_FIELDS = {"INPUT", "TEXTAREA"}
_STATES = ["checked", "pressed", "selected", "expanded", "disabled", "readonly", "required"]
_STATES += ["invalid", "focused", "modal", "multiselectable"]
_CONTROLS = {"button", "link", "checkbox", "radio", "textbox", "combobox", "option", "tab"}


@dataclass
class AccessibilityTreeRow:
    """One line of the accessibility tree, with the rows below it."""

    role: str
    name: str
    place: DomLayoutNode | None
    frame: str
    details: list[str] = field(default_factory=list)
    children: list["AccessibilityTreeRow"] = field(default_factory=list)
    run: DomLayoutNode | None = None
    """For a row of text, the block that the text flows in."""


class AccessibilityTreeRenderer:
    """Renders a page's accessibility nodes as indented text."""

    def __init__(
        self, layout: DomSnapshotLayout, nodes: dict[str, list[Json]], limits: BrowserLimits
    ) -> None:
        """`nodes` has the accessibility nodes of each frame, with the frame's root first."""
        self._layout, self._limits = layout, limits
        self._nodes = {frame: {n["nodeId"]: n for n in each} for frame, each in nodes.items()}
        self._only_near = False

    def fits(self) -> bool:
        lines = self.text(lambda frame, node: "1000", only_near=False).split("\n")
        shown = sum(min(len(line), self._limits.line_chars) + 1 for line in lines)
        return shown <= self._limits.tree_chars

    def text(self, id_of: Callable[[str, int], str], only_near: bool) -> str:
        self._only_near = only_near
        lines, named = [], set()
        for depth, row in _flat(self._frame(next(iter(self._layout.frames)), 0), 0):
            words = ["generic" if row.role == "none" else row.role]
            if (
                row.place
                and row.place not in named
                and (row.place.laid_out or row.role != "option")
            ):
                named.add(row.place)
                words.insert(0, f"[{id_of(row.frame, row.place.node)}]")
            if row.name:
                words.append(_quoted(row.name))
            words += row.details
            lines.append((" " * depth + " ".join(words))[: self._limits.tree_chars])
        return "\n".join(lines)

    def _frame(self, frame: str, depth: int) -> list[AccessibilityTreeRow]:
        root = next(iter(self._nodes.get(frame, {}).values()), None)
        return _joined(self._rows(root, frame, depth)) if root else []

    def _rows(self, node: Json, frame: str, depth: int) -> list[AccessibilityTreeRow]:
        layout_node = self._layout.frames[frame].get(node.get("backendDOMNodeId", 0))
        role = "none" if node["ignored"] else _value(node, "role")
        if role in _DROPPED or (
            self._only_near and layout_node and layout_node.laid_out and not layout_node.near
        ):
            return []
        if role in ("StaticText", "LineBreak"):
            holder = layout_node and layout_node.shared_with(layout_node)
            return [
                AccessibilityTreeRow(
                    "text", _value(node, "name"), holder, frame, run=holder and holder.block
                )
            ]
        if depth > self._limits.depth:
            return [AccessibilityTreeRow("text", "(nested too deeply to show)", layout_node, frame)]
        if not layout_node and "backendDOMNodeId" in node:  # the node is newer than the layout
            layout_node = DomLayoutNode(node["backendDOMNodeId"], None, "#")
        inner = []
        if layout_node and layout_node.frame:
            inner = self._frame(layout_node.frame, depth + 1)
        elif layout_node and layout_node.tag == "IFRAME":  # as when a file frames a site
            inner = [
                AccessibilityTreeRow("text", "(cannot be read here: open its src)", None, frame)
            ]
        elif not (layout_node and layout_node.tag in _FIELDS):
            for child in filter(None, map(self._nodes[frame].get, node.get("childIds", ()))):
                inner += self._rows(child, frame, depth + 1)
        if role == "MenuListPopup" and (more := len(inner) - self._limits.options) > 0:
            inner[-more:] = [
                AccessibilityTreeRow(
                    f"and {more:,} more, which get_html(bid) shows", "", None, frame
                )
            ]
        row = AccessibilityTreeRow(
            role, _value(node, "name").strip(), layout_node, frame, _details(node)
        )
        hidden = any(why["name"] != "uninteresting" for why in node.get("ignoredReasons", ()))
        takes_clicks = layout_node and layout_node.clickable and layout_node.tag not in _FIELDS
        if takes_clicks and role not in _CONTROLS and not hidden:
            row.details.append("clickable")
        if role == "RootWebArea" or (role in _WRAPPERS and not row.name and not row.details):
            return inner
        _adopt(row, _joined(inner))
        if layout_node and layout_node.hint and not row.name and not row.children:
            row.details.append(layout_node.hint)
        return [row]


def _flat(
    rows: list[AccessibilityTreeRow], depth: int
) -> Iterator[tuple[int, AccessibilityTreeRow]]:
    for row in rows:
        yield depth, row
        yield from _flat(row.children, depth + 1)


def _adopt(row: AccessibilityTreeRow, children: list[AccessibilityTreeRow]) -> None:
    """Give a row its children, leaving out text that only repeats the row's name."""
    if len(children) == 1 and children[0].role == "text" and not row.name:
        row.name = children[0].name
    text = "".join(child.name for child in children)
    if any(child.role != "text" for child in children) or text.split() != row.name.split():
        row.children = children
        if row.role in ("cell", "row", "gridcell") and children:
            row.name = ""


def _joined(rows: list[AccessibilityTreeRow]) -> list[AccessibilityTreeRow]:
    """Join continuous text into one row, however it is marked up."""
    kept: list[AccessibilityTreeRow] = []
    for row in rows:
        last = kept[-1] if kept else None
        if last and row.role == last.role == "text" and row.run is last.run:
            if not last.name.strip():
                last.place = row.place
            elif last.place and row.place and row.name.strip():
                last.place = last.place.shared_with(row.place)
            last.name += row.name
        else:
            kept.append(row)
    for row in kept:
        row.name = row.name.strip()
    return [row for row in kept if row.name or row.role != "text"]


def _details(node: Json) -> list[str]:
    has = {each["name"]: each["value"].get("value") for each in node.get("properties", ())}
    details = [f"value={_quoted(value)}"] if (value := _value(node, "value")) else []
    for state in _STATES:
        if has.get(state) not in (None, False, "false"):
            details.append(f"{state}=mixed" if has[state] == "mixed" else state)
    if has.get("expanded") is False:
        details.append("collapsed")
    role = _value(node, "role")
    if role == "generic" and has.get("focusable"):
        details.append("editable" if has.get("editable") else "focusable")
    if role == "heading" and "level" in has:
        details.append(f"level={has['level']}")
    if role == "link" and str(has.get("url")).startswith(("http", "file:", "mailto:")):
        details.append(f"url={has['url']}")
    return details


def _value(node: Json, key: str) -> str:
    return str(node.get(key, {}).get("value", ""))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
