"""Options that several commands take."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, cast, get_args

from typer import Option

from kernpatch.model.errors import KernpatchError, did_you_mean
from kernpatch.model.verdict import BackendName, Verdict


class Format(StrEnum):
    text = "text"
    diff = "diff"
    json = "json"
    sarif = "sarif"
    github = "github"


class PlainFormat(StrEnum):
    text = "text"
    json = "json"


class Backend(StrEnum):
    auto = "auto"
    gpu = "gpu"
    cpu = "cpu"

    @property
    def choice(self) -> BackendName:
        return self.value


Root = Annotated[
    Path | None,
    Option("--root", metavar="DIR", help="The project's root [default: the git work tree, else here]."),
]
Codemods = Annotated[
    list[Path] | None, Option("--codemods", metavar="DIR", help="A folder of Python codemods.")
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override `function` or an option.")
]
Since = Annotated[str | None, Option("--since", metavar="REV", help="Keep to the lines changed since REV.")]
Output = Annotated[Format | None, Option("--format", help="How results are printed.")]
PlainOutput = Annotated[PlainFormat, Option("--format", help="How results are printed.")]
Page = Annotated[
    Path | None, Option("--report", metavar="FILE.html", help="Also write a self-contained HTML report.")
]
Strict = Annotated[
    bool, Option("--strict", help="Also fail on new kernels, unusual witnesses and skipped commands.")
]
BackendChoice = Annotated[
    Backend, Option("--backend", help="Where kernels run; auto takes the GPU if there is one.")
]
Allow = Annotated[list[str] | None, Option("--allow", metavar="VERDICT", help="Accept this verdict.")]
Minutes = Annotated[
    float | None,
    Option("--minutes", metavar="N", min=0, help="Time for validating all kernels; 0 for any [default: 10]."),
]
Kernels = Annotated[
    list[str] | None, Option("--kernel", metavar="GLOB", help="Only the kernels of this name.")
]
Recordings = Annotated[
    list[Path] | None,
    Option(
        "--recordings",
        metavar="DIR",
        help="Launches that `record` kept [default: as configured, and in .kernpatch].",
    ),
]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print only what needs action.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Also print each step and each validation case.")]
# A script may pass these to every command, also to one that has no more or less to say.
IdleQuiet = Annotated[bool, Option("--quiet", "-q", hidden=True)]
IdleVerbose = Annotated[bool, Option("--verbose", "-v", hidden=True)]
Hook = Annotated[
    bool, Option("--hook", help="Run as a commit hook: no `expect`, no prompt, no `verify` unless asked.")
]


def parse_settings(pairs: list[str] | None) -> dict[str, str]:
    for pair in pairs or ():
        if "=" not in pair:
            raise KernpatchError(f"--set takes KEY=VALUE, not `{pair}`")
    return {key.strip(): value for key, _, value in (pair.partition("=") for pair in pairs or ())}


def parse_verdicts(texts: list[str] | None) -> list[Verdict]:
    names = [name.strip() for text in texts or () for name in text.split(",")]
    for name in names:
        if name not in get_args(Verdict):
            hint = (
                did_you_mean(name, get_args(Verdict)) or f"; the verdicts are {', '.join(get_args(Verdict))}"
            )
            raise KernpatchError(f"--allow: unknown verdict `{name}`{hint}")
    return cast(list[Verdict], names)


def complete_recipe(incomplete: str) -> list[str]:
    """Built-in names, with the files that the shell would no longer offer beside them."""
    from glob import escape, glob

    from kernpatch.recipe.load import Loader

    names = [name for name in Loader().names() if name.startswith(incomplete)]
    return names and [*names, *sorted(glob(f"{escape(incomplete)}*"))]
