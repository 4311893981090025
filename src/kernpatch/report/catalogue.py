"""A recipe's explanation as Markdown, for `explain` and the catalogue in the docs."""

import json
import re

from kernpatch.codemod import Example
from kernpatch.engine.splice import FileChange
from kernpatch.model.source import Source
from kernpatch.recipe.model import Recipe
from kernpatch.report.hunks import displayed, split_lines

_FENCES = {"cuda": "cpp", "rust": "rust", "python": "python"}
_SAFETY = {
    "safe": "Keeps the results of correct code.",
    "numerics": "Changes floating-point results on purpose.",
    "unsafe": "Can change behaviour in ways it cannot see; read its diff.",
}


def headline(description: str) -> str:
    return " ".join(description.split("\n\n")[0].split())


def explanation(recipe: Recipe, level: int = 1) -> str:
    languages = dict.fromkeys(language for step in recipe.steps for language in step.codemod.languages)
    facts = [f"Languages: {', '.join(languages)}."] if languages else []
    safety = {step.codemod.safety for step in recipe.steps}
    safety |= {"numerics"} if "regressed" in recipe.allow else set()
    facts += [
        text for name, text in _SAFETY.items() if name in safety and (name != "safe" or len(safety) == 1)
    ]
    facts += ["`apply` validates it by default."] * recipe.auto
    facts += [f"Allows the verdict `{verdict}`." for verdict in recipe.allow]
    body = re.sub(r"(?m)^#{1,3} (?=[A-Z])", "#" * (level + 1) + " ", recipe.description)
    parts = [f"{'#' * level} {recipe.name}", body, " ".join(facts)]
    changed = [example for example in recipe.examples if example.unchanged is None or example.findings]
    misses = [example for example in recipe.examples if example not in changed]
    for title, examples in (("Examples", changed), ("Left alone", misses)):
        parts += [f"{'#' * (level + 1)} {title}", *map(_example, examples)] if examples else []
    return "\n\n".join(filter(None, parts)) + "\n"


def _example(example: Example) -> str:
    sets = " ".join(f"--set {k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in example.set.items())
    caption = " ".join(
        filter(None, (example.note, sets and f"(`{sets}`)", "(reported)" if example.findings else ""))
    )
    if example.unchanged is not None:
        block = f"```{_FENCES[example.language]}\n{example.unchanged.strip(chr(10))}\n```"
    else:
        before, after = (
            (text or "").strip("\n").encode() + b"\n" for text in (example.before, example.after)
        )
        block = "```diff\n" + "\n".join(_whole_diff(Source("", before, example.language), after)) + "\n```"
    return f"{caption}\n\n{block}" if caption else block


def _whole_diff(before: Source, after: bytes) -> list[str]:
    lines: list[str] = []
    position = 0

    def add(mark: str, data: bytes) -> None:
        lines.extend(f"{mark}{displayed(line)}".rstrip() for line in split_lines(data))

    for region in FileChange.between(before, after).regions:
        add(" ", before.data[position : region.old_start])
        add("-", before.data[region.old_start : region.old_end])
        add("+", after[region.new_start : region.new_end])
        position = region.old_end
    add(" ", before.data[position:])
    return lines
