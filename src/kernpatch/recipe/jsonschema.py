"""A JSON Schema of the recipe format, for editors."""

from typing import Any, Literal

import msgspec

from kernpatch.recipe.schema import NamedStep, PatternStep, RecipeFile
from kernpatch.recipe.spec import Entry


def recipe_schema(names: list[str]) -> dict[str, Any]:
    """`names` are offered for completion under `codemod` and `recipe`."""
    types = (RecipeFile, NamedStep, PatternStep, Literal["auto"] | bool | list[Entry])
    (_, named, pattern, validate), parts = msgspec.json.schema_components(
        types, ref_template="#/$defs/{name}"
    )
    recipe = parts.pop("RecipeFile")
    for name, keys in (("NamedStep", ("codemod", "recipe")), ("PatternStep", ("match", "text"))):
        parts[name]["oneOf"] = [{"required": [key]} for key in keys]
    for key in ("codemod", "recipe"):
        parts["NamedStep"]["properties"][key]["examples"] = names
    recipe["properties"]["steps"] = {"type": "array", "items": {"anyOf": [named, pattern]}}
    recipe["properties"]["validate"] = validate
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **recipe, "$defs": parts}
