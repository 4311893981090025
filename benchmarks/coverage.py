"""How many kernels and launches kernpatch's trees hold, against a token scan that needs no tree.

    python benchmarks/coverage.py FOLDER [NAME...] [--list]

FOLDER holds one repository in each subfolder; NAMEs choose among them. The exit status is 1 if less than
99.5% are found or if anything is found that the scan does not know.
"""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from kernpatch.model.source import Source, language_of
from kernpatch.syntax import parse, unreadable
from kernpatch.syntax.document import Document
from kernpatch.syntax.tokens import Token, scan

TARGET = 0.995
COLUMNS = ("files", "with errors", "kernels", "kernels found", "launches", "launches found", "false")
DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\r?\n|.)*", re.MULTILINE)


def regions(code: str) -> Iterator[list[Token]]:
    """The tokens outside directives, then those of each `#define`. A token's `start` is its line."""
    data = code.encode("ascii", "replace")
    text, lines = data.decode(), Source("", data, "cuda")
    directives = {found.start() + found[0].index("#"): found for found in DIRECTIVE.finditer(text)}
    outside: list[Token] = []
    current, end = outside, 0
    defines = []
    for token in scan(data):
        if token.start in directives:
            current, end = [], directives[token.start].end()
            defines.append(current)
        (current if token.start < end else outside).append(token._replace(start=lines.line(token.start)))
    yield outside
    yield from (tokens for tokens in defines if tokens[1:] and tokens[1].text == "define")


def scanned(code: str) -> tuple[list[range], list[int]]:
    """For each kernel definition the lines of its head, and the line of each launch."""
    kernels, launches = [], []
    for tokens in regions(code):
        for index, token in enumerate(tokens):
            before = tokens[index - 1].text
            spaced = token.text == "<<" and tokens[index + 1 :][:1] and tokens[index + 1].text == "<"
            if (token.text == "<<<" or spaced) and before != "operator":
                launches.append(token.start)
            elif token.text == "__global__" and (brace := body_after(tokens, index)):
                kernels.append(range(token.start, brace.start + 1))
    return kernels, launches


def body_after(tokens: list[Token], index: int) -> Token | None:
    depth = 0
    for token in tokens[index : index + 4000]:
        depth += (token.text == "(") - (token.text == ")")
        if depth <= 0 and token.text in ("{", ";"):
            return token if token.text == "{" else None
    return None


def measure(document: Document, notes: list[str]) -> Counter[str]:
    kernels, launches = scanned(document.code())
    line = document.source.line
    unmatched = Counter(line(node.start) for node in document.find("kernel_call_syntax") if not node.damaged)
    missed = Counter(launches) - unmatched
    false = list((unmatched - Counter(launches)).elements())
    remaining = list(kernels)
    for function in document.functions:
        if function.space == "kernel":
            head = next((lines for lines in remaining if function.body.line in lines), None)
            if head is not None:
                remaining.remove(head)
            elif "__global__" in document.text(function.node.start, function.body.start):
                false.append(function.node.line)
            else:
                notes.append(f"{document.path}:{function.node.line}: a kernel by way of a macro, not counted")
    notes += [f"{document.path}:{at}: missed launch" for at in missed.elements()]
    notes += [f"{document.path}:{lines.start}: missed kernel" for lines in remaining]
    notes += [f"{document.path}:{at}: false match" for at in false]
    found = len(kernels) - len(remaining), len(launches) - missed.total()
    counts = 1, bool(document.unparsed), len(kernels), found[0], len(launches), found[1], len(false)
    return Counter(dict(zip(COLUMNS, counts, strict=True)))


def documents(folder: Path) -> Iterator[Document]:
    for path in sorted(folder.rglob("*")):
        if (language := language_of(path.name)) and path.is_file():
            source = Source(path.as_posix(), path.read_bytes(), language)
            if not unreadable(source):
                document = parse(source)
                yield from [document] if language == "cuda" else document.embedded


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--list", action="store_true", help="name each miss and false match")
    arguments = parser.parse_args()
    if not arguments.folder.is_dir():
        parser.error(f"{arguments.folder} is not a folder")
    notes: list[str] = []
    total: Counter[str] = Counter()
    print(f"{'':20}", *COLUMNS, sep="  ")
    for name in arguments.names or sorted(path.name for path in arguments.folder.iterdir() if path.is_dir()):
        counts = sum(
            (measure(document, notes) for document in documents(arguments.folder / name)), Counter[str]()
        )
        total += counts
        print(f"{name:20}", *(f"{counts[column]:{len(column)}}" for column in COLUMNS), sep="  ")
    wanted = total["kernels"] + total["launches"]
    if not wanted:
        parser.error("there is no kernel or launch to find")
    share = (total["kernels found"] + total["launches found"]) / wanted
    print(f"found {share:.2%} of {wanted}, with {total['false']} false", *notes * arguments.list, sep="\n")
    return 0 if share >= TARGET and not total["false"] else 1


if __name__ == "__main__":
    sys.exit(main())
