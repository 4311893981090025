"""Wrong and harmless edits of the fixture kernels, made by rules that know no kernel."""

import re
import zlib
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

FIXTURES = Path(__file__).parents[2] / "fixtures"


@dataclass(frozen=True)
class Subject:
    name: str
    fixture: str
    spec: str
    start: str = r"^(?:extern \"C\" )?__(?:global|device)__"  # where the code to edit begins
    costly: bool = False  # a sample takes one edit of each kind

    @property
    def path(self):
        return f"kernels/{self.name}.cu"

    @property
    def text(self):
        return (FIXTURES / self.fixture / self.path).read_text()


SUBJECTS = [
    Subject("attention", "attention", "recipe.yaml", r"^__global__ void attention_row", costly=True),
    Subject("drift", "drift", "recipe.yaml"),
    *(
        Subject(name, "primitives", f"specs/{name}.yaml")
        for name in ("softmax", "layernorm", "transpose", "histogram", "matvec")
    ),
]

_LOOP = r"for \(int (?P<v>\w+) = (?P<first>[^;]+); (?P=v) < (?P<end>\w+); (?P<step>[^)]+)\)"
_INDEX = r"(?<!__ float )(?<!__ int )\b(\w+)\[([^\]\[]+)\]"
_CONDITION = r"if \(((?:[^()]|\([^()]*\))*)\)"
_PRODUCT = r"(\w+) \+= ([\w\[\]]+) \* ([\w\[\]]+);"


def _renamed(found):
    return re.sub(rf"\b{found[1]}\b", f"{found[1]}_here", found[0])


def _reversed(found):
    v, first, end = found["v"], found["first"], found["end"]
    step = found["step"].partition("+= ")[2] or "1"
    last = f"{first} + ({end} - 1 - {first}) / {step} * {step}"
    return f"for (int {v} = {first} < {end} ? {last} : -1; {v} >= {first}; {v} -= {step})"


# For each kind, patterns and what replaces one match.
WRONG = {
    "off by one": [
        (r" < (?=\w)", " <= "),
        (r" >= ", " > "),
        (r"(?<=\w) > 0;", " > 1;"),
        (r"(for \(int \w+ = [^;]+);", r"\1 + 1;"),
        (r" \+ 1(?= :)", ""),
    ],
    "dropped tail": [
        (r" < ([a-z]+)(?=[;) ])", r" < \1 - 1"),
        (r"(?<=; )(\w+) < ([a-z]+);", r"\1 < \2 / 4 * 4;"),
        (r" >= ([a-z][\w *]*)\) return", r" >= \1 - 1) return"),
    ],
    "wrong index": [
        (_INDEX, r"\1[\2 + 1]"),
        (rf"(?!\w+\[0\]){_INDEX}", r"\1[(\2) / 2]"),
        (r"\b(threadIdx|blockIdx)\.y", r"\1.x"),
        (r"(?<=\* )cols(?= \+)", "(cols - 1)"),
        (r"(?<=\w) % (?=\w)", " / "),
    ],
    "lost barrier": [(r" *__syncthreads\(\);\n", "")],
    "lost guard": [
        (rf" *{_CONDITION} return;\n", ""),
        (rf"{_CONDITION} (?!return)", ""),
        (r" && [^)]+(?=\))", ""),
        (r"\([^()]+\) \? (\([^()]+\)) : \w+", r"\1"),
        (r"fmaxf\((.+), 1e-\d+f\)", r"\1"),
        (r" \+ 1e-\d+f", ""),
        (r"(expf\(\w+\[[^\]]+\]) - \w+\)", r"\1)"),
    ],
    "narrowed type": [
        (r"\bdouble (\w+) =", r"float \1 ="),
        (
            r"(?<!; )\b(float \w+ =|[a-z]+ \+=) (?![\d-])([^;]*[\[(][^;{]*);\n",
            r"\1 __half2float(__float2half(\2));\n",
        ),
        (r"\bfloat (\w+) = 0\.0f;", r"int \1 = 0;"),
        (r"const int (\w+) = (?=blockIdx)", r"const short \1 = "),
    ],
    "missing store": [
        (r"(?<![\w>] )\b\w+(?:\[[^\]]+\])+ \+?= [^;]+;", ";"),
        (r"atomicAdd\([^;]+;", ";"),
    ],
}
HARMLESS = {
    "rename": [(r"(?s)\b(?:float|double) (\w+) = .*", _renamed), (r"(?s)const int (\w+) = .*", _renamed)],
    "comment": [(r"(?m)^( +)(?=if|for)", r"\1// the same as ever\n\1")],
    "reordered sum": [
        (r"\[(\w+ \* \w+) \+ (\w+)\]", r"[\2 + \1]"),
        (r"(?<!; )\b([a-z]+(?:\[tid\])?) \+= ([^;{]+);\n", r"\1 = \2 + \1;\n"),
    ],
    "reversed loop": [(_LOOP.replace("[^;]+", r"\w+"), _reversed)],
    "unrolled": [(r"(?m)^( +)(for \(int \w+ = [^;]+; \w+ < )", r"\1#pragma unroll 2\n\1\2")],
    "hoisted": [
        (
            r"(?m)^( +)(for \(int c [^\n]*\[)(row \* \w+)( \+ c\][^\n{]*;)$",
            r"\1{ const int at = \3;\n\1\2at\4 }",
        ),
        (r"(?m)^( +)(for [^\n]*) / (part\[0\]);$", r"\1const float inverse = 1.0f / \3;\n\1\2 * inverse;"),
    ],
    "fma": [(_PRODUCT, r"\1 = fmaf(\2, \3, \1);"), (r"= (\w+) \* (\w+) \+ (\w+);", r"= fmaf(\1, \2, \3);")],
    "widened": [
        (r"(?<!const )\bfloat (\w+) = 0\.0f;", r"double \1 = 0.0;"),
        (r"const int (\w+) = (?=blockIdx)", r"const long long \1 = "),
    ],
}


@dataclass(frozen=True)
class Mutant:
    subject: Subject
    kind: str
    text: str

    @property
    def name(self):
        """The first line that changes and what it becomes, which stays the same when the fixture grows."""
        old, new = self.subject.text.splitlines(), self.text.removeprefix(_HALF).splitlines()
        at = next(i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
        now = f"no `{old[at].strip()}`" if len(new) < len(old) else f"`{new[at].strip()}`"
        return f"{self.subject.name}:{at + 1} {self.kind}: {now}"


_HALF = "#include <cuda_fp16.h>\n"


def _bodies(subject):
    """The spans between the braces of its device functions."""
    text = subject.text
    for found in re.finditer(subject.start, text, re.MULTILINE):
        yield text.index("{", found.end()), text.index("\n}", found.end())


def _edits(subject, pattern, replacement):
    text = subject.text
    for start, end in _bodies(subject):
        for found in re.compile(pattern).finditer(text, start, end + 1):
            if "//" not in text[text.rfind("\n", 0, found.start()) : found.start()]:
                new = replacement(found) if callable(replacement) else found.expand(replacement)
                header = _HALF if "half" in new and _HALF not in text else ""
                yield header + text[: found.start()] + new + text[found.end() :]


def _by_hash(mutants):
    return sorted(mutants, key=lambda it: zlib.crc32(it.name.encode()))


def _in_turns(lists):
    return [it for turn in zip_longest(*lists) for it in turn if it]


def generate(rules, most=None):
    """Every edit that the rules allow, or `most` of each kind.

    Rules and kernels take turns, and a hash chooses among the places, so that nobody picks the easy ones.
    """
    mutants = []
    for kind, patterns in rules.items():
        by_rule = []
        for rule in patterns:
            places = (_by_hash(Mutant(it, kind, text) for text in _edits(it, *rule)) for it in SUBJECTS)
            by_rule.append([it for turn in zip_longest(*places) for it in _by_hash(filter(None, turn))])
        edits = list(dict.fromkeys(_in_turns(by_rule)))
        spared = [it for it in edits if it.subject.costly][1:] if most else []
        mutants += [it for it in edits if it not in spared][:most]
    return mutants
