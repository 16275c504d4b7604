"""What an accessibility tree leaves out: where each node is, and whether it takes clicks."""

from collections.abc import Iterator
from dataclasses import dataclass

from .common import Json

STYLES = ["cursor", "display"]
HINTED_CLASSES = 3


@dataclass(eq=False)
class DomLayoutNode:
    """A DOM node, with how it is drawn and whether it takes clicks."""

    node: int
    parent: "DomLayoutNode | None"
    tag: str
    hint: str = ""
    """The element's id or classes, written as a CSS selector."""
    text: str = ""
    """The node's text as it is drawn."""
    laid_out: bool = False
    inline: bool = True
    pointer: bool = False
    listens: bool = False
    near: bool = False
    """Whether the node or a descendant is in the window or just below it."""
    frame: str | None = None
    """The id of the frame that the node holds."""

    @property
    def clickable(self) -> bool:
        if not self.laid_out or not self.parent or self.tag[0] == "#":
            return False
        pointed = self.pointer and not self.parent.pointer
        return pointed or (self.listens and self.tag not in ("HTML", "BODY", "LABEL"))

    def lineage(self) -> Iterator["DomLayoutNode"]:
        layout_node: DomLayoutNode | None = self
        while layout_node:
            yield layout_node
            layout_node = layout_node.parent

    def shared_with(self, other: "DomLayoutNode") -> "DomLayoutNode":
        """Return the innermost element that holds both nodes."""
        ancestors = set(other.lineage())
        holders = (each for each in self.lineage() if each in ancestors and each.laid_out)
        return next((each for each in holders if each.tag[0] not in "#:"), self)

    @property
    def block(self) -> "DomLayoutNode":
        """The element whose run of text this is part of."""
        return next((each for each in self.lineage() if not each.inline or each.clickable), self)


class DomSnapshotLayout:
    """The layout nodes of every frame of a page, read from a DOM snapshot."""

    def __init__(self, snapshot: Json, width: int, height: int) -> None:
        self._strings: list[str] = [*snapshot["strings"], ""]  # -1 stands for none
        self._documents: list[Json] = snapshot["documents"]
        self._window = (width, height)
        self.frames = {self._strings[each["frameId"]]: self._read(each) for each in self._documents}
        """Each frame's nodes in document order, keyed by node id. The top frame is first."""
        self.scrolled = round(self._documents[0].get("scrollOffsetY", 0))
        self.height = round(self._documents[0].get("contentHeight", 0))

    def drawn_text(self) -> str:
        layout_nodes = (
            layout_node for frame in self.frames.values() for layout_node in frame.values()
        )
        return "".join(layout_node.text for layout_node in layout_nodes if layout_node.near)

    def _read(self, document: Json) -> dict[int, DomLayoutNode]:
        nodes, strings = document["nodes"], self._strings
        layout_nodes: list[DomLayoutNode] = []
        rows = zip(nodes["backendNodeId"], nodes["parentIndex"], nodes["nodeName"], strict=True)
        for node, parent, tag in rows:
            layout_nodes.append(
                DomLayoutNode(
                    node, layout_nodes[parent] if parent >= 0 else None, strings[tag] or "#"
                )
            )
        for layout_node, flat in zip(layout_nodes, nodes["attributes"], strict=True):
            if flat:
                words = [strings[each] for each in flat]
                layout_node.hint = _hint(dict(zip(words[::2], words[1::2], strict=True)))
        for index in nodes["isClickable"]["index"]:
            layout_nodes[index].listens = True
        for index, inner in _sparse(nodes["contentDocumentIndex"]):
            layout_nodes[index].frame = strings[self._documents[inner]["frameId"]]
        for index, value in (*_sparse(nodes["inputValue"]), *_sparse(nodes["textValue"])):
            layout_nodes[index].text = strings[value]
        self._lay_out(document, layout_nodes)
        return {layout_node.node: layout_node for layout_node in layout_nodes}

    def _lay_out(self, document: Json, layout_nodes: list[DomLayoutNode]) -> None:
        columns = (document["layout"][name] for name in ("nodeIndex", "bounds", "styles", "text"))
        left, top = document.get("scrollOffsetX", 0), document.get("scrollOffsetY", 0)
        right, bottom = left + self._window[0], top + 2 * self._window[1]
        for index, (x, y, width, height), styles, text in zip(*columns, strict=True):
            layout_node = layout_nodes[index]
            layout_node.laid_out = True
            layout_node.text += self._strings[text]
            if styles and layout_node.tag[0] != "#":
                cursor, display = (self._strings[each] for each in styles)
                layout_node.pointer, layout_node.inline = cursor == "pointer", display == "inline"
            if x <= right and x + width >= left and y <= bottom and y + height >= top:
                for each in layout_node.lineage():
                    if each.near:
                        break
                    each.near = True
        layout_nodes[0].near = True


def _hint(attributes: dict[str, str]) -> str:
    if name := attributes.get("id", "").split():
        return f"#{name[0]}"
    return "".join(f".{each}" for each in attributes.get("class", "").split()[:HINTED_CLASSES])


def _sparse(column: Json) -> Iterator[tuple[int, int]]:
    return zip(column["index"], column["value"], strict=True)
