"""Declarative recipe steps, as codemods."""

import re

from kernpatch.codemod import Codemod
from kernpatch.model.errors import OptionError
from kernpatch.steps.schema import PatternKeys


def build_step(keys: PatternKeys) -> Codemod:
    """The codemod that does what `keys` say. Raises `OptionError` for keys that cannot work."""
    if (keys.match is None) == (keys.text is None):
        raise OptionError("a step needs exactly one of `match` and `text`")
    for key, value in (("insert_before", keys.insert_before), ("insert_after", keys.insert_after)):
        if keys.replace is not None and value is not None:
            raise OptionError(f"a step has `replace` or `{key}`, not both; use two steps", key)
    if keys.text is not None:
        from kernpatch.steps.text import TextStep

        return TextStep(keys, keys.text)
    if keys.language == "cuda" and isinstance(keys.match, str) and re.fullmatch(r"\s*#.*\s*", keys.match):
        from kernpatch.steps.directive import DirectiveStep

        return DirectiveStep(keys, keys.match.strip())
    from kernpatch.steps.match import MatchStep

    return MatchStep(keys)
