"""Expressions that YAML has cut at their commas, as in `grid: [ceil_div(w, 16), ceil_div(h, 16)]`."""

from msgspec.structs import replace

from kernpatch.recipe.yamltree import Yaml


def rejoined(node: Yaml) -> Yaml:
    """No expression ends inside a bracket, so what follows such a piece belongs to it."""
    if isinstance(node.value, list):
        items: list[Yaml] = []
        for item in node.value:
            if items and _is_open(items[-1]) and item.plain:
                items[-1] = _extended(items[-1], str(item.value))
            else:
                items.append(rejoined(item))
        return replace(node, value=items)
    if isinstance(node.value, dict):
        values: dict[str, Yaml] = {}
        for key, item in node.value.items():
            last = next(reversed(values), "")
            if values and _is_open(values[last]) and item.value == "":
                values[last] = _extended(values[last], key)
            else:
                values[key] = rejoined(item)
        return replace(node, value=values)
    return node


def _is_open(node: Yaml) -> bool:
    text = node.value if node.plain and isinstance(node.value, str) else ""
    return text.count("(") > text.count(")")


def _extended(node: Yaml, text: str) -> Yaml:
    return replace(node, value=f"{node.value}, {text}")
