"""Short ways to parse a snippet and look at its trees."""

from kernpatch.model.source import Source, encode
from kernpatch.syntax import parse


def document(code, language="cuda"):
    return parse(Source("snippet", code if isinstance(code, bytes) else encode(code), language))


def texts(holder, *kinds):
    return [node.text for node in holder.find(*kinds)]


def unparsed(parsed):
    return [parsed.text(*span) for span in parsed.unparsed]


def edited(parsed, *edits):
    """The document of the file after `edits`."""
    data = parsed.source.data
    for edit in sorted(edits, reverse=True):
        data = data[: edit.start] + edit.text + data[edit.end :]
    return document(data, parsed.source.language)


def shape(root):
    """Every node and token under `root`."""
    found, stack = [], [root]
    while stack:
        node = stack.pop()
        found.append((node.kind, node.role, node.start, node.end))
        stack += reversed(node.parts)
    return found


def assert_sound(parsed):
    """Parts lie in order inside their parent, and what is lazy agrees with what is not."""
    fresh = document(parsed.source.data, parsed.source.language)
    for whole, lazy in zip((parsed, *parsed.embedded), (fresh, *fresh.embedded), strict=True):
        for start, end in whole.unparsed:
            assert lazy.unparsed_in(start, end)
        for root in whole.roots:
            for node in root.walk():
                at = node.start
                for part in node.parts if node.kind != "preproc_arm" else ():
                    assert part.parent is node
                    assert at <= part.start <= part.end <= node.end, (node, part)
                    at = part.end
                if node.kind in ("identifier", "Name"):
                    found = lazy.node_at(node.start, node.end)
                    assert (found.kind, found.start, found.end) == (node.kind, node.start, node.end)
        for function in whole.functions:
            assert whole.function_of(function.node) is function
        assert whole.code() is not None and all(macro.name for macro in whole.macros)
