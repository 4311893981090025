"""Wrong and harmless edits of real kernels, as patches for `mutation.py`.

    python benchmarks/mutants.py FOLDER... --out DIR --seed 1 --kernels 60 --wrong 300 --harmless 100

The counts are totals. Kinds take turns, so a kind falls short only where the kernels have no place for it.
A wrong edit may still happen to change nothing: read each survivor. No file of a FOLDER is changed.
"""

import argparse
import json
import random
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path

import tree_sitter_cuda
from patches import Edit, Pools, Sample, Subject, in_turns, options, write
from tree_sitter import Language, Node, Parser

from mutation import CAUGHT, Record, deciding, validate

PARSER = Parser(Language(tree_sitter_cuda.language()))
WIDE = ("int64_t", "long long", "long", "ptrdiff_t", "size_t", "uint64_t", "unsigned long long")
NUMBERS = ("int", "unsigned", *WIDE, "float", "double")  # of two operands, the later type is the result's
FLOATS = ("float", "double")
MATH = r"(__)?(exp|log|r?sqrt|tanh|sin|cos|pow|fabs|fmax|fmin|erf|floor|ceil)f"
CONSTANT = r"-?([\d.]+(e-?\d+)?f?|INFINITY|FLT_MAX)"
INERT = r"(?i)[\w:]*(assert|printf|unused)\w*\s*\(|\(void\)|sizeof\b|(static )?constexpr\b|asm\b"
UNREAD = ("preproc_if", "preproc_ifdef", "template_argument_list", "array_declarator", "comment")
STEPS = r"round|floor|ceil|trunc|\bl*rint|2u?int|[(<]u?int\w*[)>]|\bu?int\w*\("
RARE = {r"absf?\(": 8, r"[aA]tom\w+\(": 4, r"(min|max)f?\(": 2}  # extra odds, or these kinds fall short
SAME_PTX = ("commuted", "for-to-while", "less-to-at-most", "named", "renamed", "return-to-if")  # as a rule
FLIPS = {"<": "<=", "<=": "<", ">": ">=", ">=": ">", "==": "!=", "!=": "=="}
ARITHMETIC = {"+": "-", "-": "+", "*": "+", "/": "*", "%": "/", "<<": ">>", ">>": "<<"}


def text(node: Node | None) -> str:
    return node.text.decode() if node else ""


def parts(node: Node, fields: str = "left operator right") -> list[Node]:
    return [node.child_by_field_name(field) for field in fields.split()]


def sign(node: Node) -> str:
    return text(node.child_by_field_name("operator"))


def walk(node: Node, enter: Callable[[Node], bool] = bool) -> Iterator[Node]:
    yield node
    for child in filter(enter, node.named_children):
        yield from walk(child, enter)


def above(node: Node) -> Iterator[Node]:
    while node := node.parent:
        yield node


def bare(node: Node) -> Node:
    return bare(node.named_children[-1]) if node.type == "parenthesized_expression" else node


def closed(node: Node) -> str:
    return f"({text(node)})" if re.match("binary|conditional|assignment|comma", node.type) else text(node)


def block(node: Node) -> str:
    return text(node) if node.type == "compound_statement" else f"{{ {text(node)} }}"


def names(node: Node) -> set[str]:
    return {text(inner) for inner in walk(node) if inner.type == "identifier"}


def assigned(node: Node) -> tuple[Node, Node] | None:
    """The target and value of a statement that is one assignment, or declares one variable."""
    if node.type == "declaration" and len(found := node.children_by_field_name("declarator")) == 1:
        target, value = parts(found[0], "declarator value")
        return (target, value) if value and not re.search("static|constexpr", text(node)) else None
    if node.type == "expression_statement" and node.children[0].type == "assignment_expression":
        return tuple(parts(node.children[0], "left right"))
    return None


class Kernel(Subject):
    def __init__(self, root: Path, path: str, source: bytes, function: Node) -> None:
        head, self.body = parts(function, "declarator body")
        super().__init__(root, path, source, text(head.child_by_field_name("declarator")))
        self.uses: dict[str, list[Node]] = defaultdict(list)
        self.declared: dict[str, Node] = {}
        self.types: dict[str, str] = {}  # empty where two declarations of a name disagree
        for node in chain(walk(head), walk(self.body)):
            if node.type == "identifier":
                self.uses[text(node)].append(node)
            if node.type in ("declaration", "parameter_declaration"):
                base = text(node.child_by_field_name("type"))
                base = "unsigned" if base in ("unsigned int", "uint", "uint32_t") else base
                for declarator in node.children_by_field_name("declarator"):
                    shape = re.sub(r"\b(const|__restrict(__)?)\b|=.*", "", text(declarator), flags=re.S)
                    name = (re.findall(r"\w+", shape) or [""])[0]
                    kind = base + "*" * len(re.findall(r"[*\[]", re.sub(r"\[.*?\]", "[", shape)))
                    self.types[name] = kind if self.types.get(name, kind) == kind and "&" not in shape else ""
                    self.declared[name] = node
        self.aliases = any(node.type == "reference_declarator" for node in walk(self.body))

    def live(self, node: Node) -> bool:
        """False where an edit evidently cannot matter, or needs a constant."""
        if node.type == "if_statement" and re.match(
            INERT, text(parts(node, "consequence")[0]).strip("{ \r\n")
        ):
            return False
        unused = node.type == "init_declarator" and any(
            len(self.uses[n]) < 2 for n in names(node.children[0])
        )
        return not (unused or node.type in UNREAD or re.match(INERT, text(node)))

    def type(self, node: Node) -> str:
        """The type of an expression, or nothing if it is not sure."""
        node = bare(node)
        code = text(node)
        if node.type == "number_literal":
            real = re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?(f?)", code.lower())
            return "int" if re.fullmatch(r"-?\d{1,9}", code) else FLOATS[not real[2]] if real else ""
        if node.type == "subscript_expression":
            return outer[:-1] if (outer := self.type(node.children[0])).endswith("*") else ""
        if node.type == "binary_expression" and sign(node) in ("+", "-", "*", "/", "%"):
            left, right = map(self.type, parts(node, "left right"))
            if left in NUMBERS and right in NUMBERS:
                return max(left, right, key=NUMBERS.index)
            return left if left.endswith("*") and right in NUMBERS else ""
        if node.type == "cast_expression":
            return text(node.child_by_field_name("type"))
        if node.type == "call_expression":
            return "float" if re.fullmatch(rf"{MATH}|static_cast<float>", text(node.children[0])) else ""
        builtin = re.fullmatch(r"(threadIdx|blockIdx|blockDim|gridDim)\.[xyz]", code)
        return "unsigned" if builtin else self.types.get(code, "")

    def pure(self, node: Node) -> bool:
        calls = [text(inner.children[0]) for inner in walk(node) if inner.type == "call_expression"]
        effects = any(re.match("assignment|update|lambda", inner.type) for inner in walk(node))
        known = all(re.fullmatch(rf"{MATH}|min|max|static_cast<.*>", call) for call in calls)
        return known and not effects and b"volatile" not in self.body.parent.text

    def steady(self, name: str) -> bool:
        """Whether a number keeps the value that it was declared with."""
        return self.types.get(name) in NUMBERS and not any(
            self.aliases
            or re.match("update|pointer|argument|gnu_asm|array", use.parent.type)
            or self.set(use)
            for use in self.uses[name]
        )

    def set(self, use: Node) -> bool:
        return use.parent.type == "assignment_expression" and use.parent.children[0] == use

    def overwritten(self, name: Node) -> bool:
        """Whether a variable seems to be assigned anew before its first value is read."""
        use = next((use for use in self.uses[text(name)] if use.start_byte > name.start_byte), name)
        if not self.set(use) or sign(use.parent) != "=" or text(name) in names(use.parent.children[-1]):
            return False
        return all(
            parts(n, "alternative")[0] for n in {*above(use)} - {*above(name)} if n.type == "if_statement"
        )

    def widens(self, use: Node) -> bool:
        """Whether this use of an int means the same with 64 bits: no overload, and no unsigned operand."""
        while re.match("binary|parenthesized", use.parent.type) and self.type(use.parent) == "int":
            use = use.parent
        outer = use.parent
        if outer.type == "binary_expression":
            compared = sign(outer) in FLIPS and {*map(self.type, parts(outer, "left right"))} == {"int"}
            return compared or self.type(outer).endswith("*")
        if outer.type == "init_declarator":
            return self.type(outer.children[0]) == "int"
        if self.set(use) and sign(outer) == "+=" and "-" not in text(outer):
            return (
                self.type(outer.children[-1]) in ("int", "unsigned") and outer.parent.type == "for_statement"
            )
        step = outer.type == "update_expression" and outer.parent.type == "for_statement"
        return step or outer.type == "subscript_argument_list"

    def put(self, *changes: tuple[Node, str]) -> str:
        return self.spliced(*((node.start_byte, node.end_byte, new) for node, new in changes))


def wrong(kernel: Kernel, node: Node) -> Iterator[Edit]:
    """The wrong edits of one node."""
    code, op, outer = text(node), sign(node), node.parent
    left, right = parts(node, "left right")
    if node.type == "binary_expression":
        a, b, real = text(left), text(right), {kernel.type(left), kernel.type(right)} & {*FLOATS}
        choice = next(
            n for n in above(node) if n.type not in ("parenthesized_expression", "condition_clause")
        )
        arms = re.sub(r"[\s(){};]", "", ":".join(map(text, parts(choice, "consequence alternative"))))
        x, y = (re.sub(r"[\s()]", "", side) for side in (a, b))
        extremum = arms in (
            f"{x}:{y}",
            f"{y}:{x}",
            f"{x}={y}:",
            f"{y}={x}:",
        )  # a tie gives the same either way
        if op in FLIPS and not extremum:
            yield "relational", f"{a} {FLIPS[op]} {b}"
        if op in ("<", "<=", ">", ">=") and not real and not extremum:
            yield "off-by-one", f"{a} {op} {closed(right)} {'+' if op == '>' else '-'} 1"
        if op in ARITHMETIC and b != "0":
            yield "arithmetic", f"{a} {ARITHMETIC[op]} {b}"
        if op in ("-", "/", "%") and a != b and not kernel.type(left).endswith("*"):
            yield "swapped-operands", f"{closed(right)} {op} {closed(left)}"
        if op == "&&":
            yield from [("and-to-or", f"({a} || {b})"), ("conjunct-dropped", a), ("conjunct-dropped", b)]
    elif node.type == "subscript_argument_list" and node.named_child_count == 1:
        yield "off-by-one", f"[{closed(node.named_children[0])} + 1]"
    elif outer.type == "init_declarator" and node == outer.children[-1] and re.fullmatch(CONSTANT, code):
        if not kernel.overwritten(outer.children[0]):
            yield "initialiser-changed", "1" if re.fullmatch(r"[0.]+f?", code) else "0"
    elif node.type == "init_declarator" and re.fullmatch(CONSTANT, text(node.children[-1])):
        if not re.search("const|auto|static", text(outer)) and not kernel.overwritten(node.children[0]):
            yield "initialiser-dropped", text(node.children[0])
    elif node.type == "number_literal" and outer.type != "case_statement":
        if kernel.type(node) == "int" and not re.match(r"-?0\d", code):
            yield "constant", str(int(code) + 1)
        elif kernel.type(node) in FLOATS and abs(value := float(code.rstrip("fF"))) < 1e6:
            changed = value * (1.0625 if abs(value) > 1e-3 else 10) or 0.0625
            yield "constant", f"{changed:#.6g}" + "f" * (kernel.type(node) == "float")
    elif node.type == "identifier" and re.match("binary|subscript_argument", outer.type):
        for name, place in kernel.declared.items():
            visible = place.type == "parameter_declaration" or place.parent in above(node)
            alike = name != code and kernel.types[name] == kernel.type(node) not in ("", "auto")
            if alike and visible and place.end_byte < node.start_byte:
                yield "swapped-identifier", name
    elif node.type == "call_expression":
        name, given = text(node.children[0]), node.children[-1].named_children
        if re.fullmatch(r"(std)?(::)?(f|__h)?(min|max)[fg]?", name) and len(given) == 2:
            swapped = name.replace("min", "max") if "min" in name else name.replace("max", "min")
            yield "min-max", swapped + text(node.children[-1])
            yield from (
                ("clamp-dropped", closed(one)) for one in given if not re.fullmatch(CONSTANT, text(one))
            )
        if re.fullmatch(r"(std)?(::)?(f|l|ll|__h)?abs[fg]?", name):
            yield "abs-dropped", text(node.children[-1])
        atomic = re.fullmatch(r"(?:gpuA|a)tom(?:ic)?(Add|Sub|Or|And|Exch|Min|Max)\w*", name)
        if atomic and len(given) == 2 and outer.type == "expression_statement":
            place, value = f"*{closed(given[0])}", text(given[1])
            plain = {"Add": "+=", "Sub": "-=", "Or": "|=", "And": "&=", "Exch": "="}.get(atomic[1])
            value = value if plain else f"{atomic[1].lower()}({place}, {value})"
            yield "atomic-made-plain", f"{place} {plain or '='} {value}"
    elif node.type == "conditional_expression":
        yield from (("ternary-arm", closed(arm)) for arm in parts(node, "consequence alternative") if arm)
    elif node.type == "if_statement" and not parts(node, "alternative")[0] and "constexpr" not in code[:14]:
        body = parts(node, "consequence")[0]
        yield (
            "guard-dropped",
            "{}" if re.fullmatch(r"\W*(return|continue|break)\W*", text(body)) else block(body),
        )
    elif node.type == "expression_statement" and node.named_children:
        if not re.match(r"__sync(threads|warp)\(|__threadfence|\w+(\.|::)sync\(", code):
            yield "statement-deleted", "{}"
        elif node not in (kernel.body.named_children[0], kernel.body.named_children[-1]):
            yield "barrier-lost", "{}"
    elif outer.type == "for_statement" and node == parts(outer, "update")[0]:
        if op in ("++", "--"):
            yield "step-doubled", f"{text(node.named_children[0])} {op[0]}= 2"
        elif op in ("+=", "-=", "*=", "/=", "<<=", ">>="):
            yield "step-doubled", f"{text(left)} {op} 2 * {closed(right)}"
    elif op == "+=":
        yield "assign-for-add", f"{text(left)} = {text(right)}"
    elif code in WIDE and re.match("type_descriptor|declaration", outer.type):
        product = any(sign(n) == "*" for n in islice(above(node), 6)) and outer.type == "type_descriptor"
        if product or re.fullmatch(r"[\w\s]+=[^/%,]*\*[^/%,]*;", text(outer)):
            yield "narrowed", "int"


def rewritten(kernel: Kernel, node: Node) -> Iterator[Edit]:
    """The harmless edits that replace one node."""
    code, op, outer, kind = text(node), sign(node), node.parent, kernel.type(node)
    left, right = parts(node, "left right")
    if op and left and right and kernel.pure(left) and kernel.pure(right):
        a, b, types = closed(left), closed(right), {kernel.type(left), kernel.type(right)}
        if op in ("+", "*") and kind in FLOATS and a != b:
            yield "commuted", f"{b} {op} {a}"
        if op == "<" and types == {"int"}:
            yield "less-to-at-most", f"{a} <= {b} - 1"
        if re.search(STEPS, text(kernel.body)) or any(sign(n) in FLIPS for n in above(node)):
            types = set()  # a comparison or a conversion to int turns one rounding into a whole step
        if op in ("/", "/=") and types == {"float"} and not re.fullmatch(r"1\.0*f", a):
            yield "reciprocal", f"{a} {op.replace('/', '*')} (1.0f / {b})"
        for inner, other in ((bare(left), b), (bare(right), a)):
            x, y = parts(inner, "left right")
            if x and types == {kernel.type(x), kernel.type(y)} == {"float"}:
                if sign(inner) == "*" and op in ("+", "+="):
                    yield "fmaf", f"{a} = " * (op == "+=") + f"fmaf({text(x)}, {text(y)}, {other})"
                if sign(inner) == op and op in ("+", "*"):
                    yield "reassociated", f"{closed(x)} {op} ({closed(y)} {op} {other})"
    elif node.type == "subscript_expression" and kind in NUMBERS:
        place = kernel.declared.get(text(node.children[0]))
        read = re.match("binary|init_declarator|assignment|cast", outer.type) and not kernel.aliases
        if read and place and place.type == "parameter_declaration" and re.match(r"const\b", text(place)):
            yield "ldg", f"__ldg(&{code})"
    elif node.type == "if_statement":
        test, then, otherwise = parts(node, "condition consequence alternative")
        if otherwise and not re.search(r"[^=!<>]=[^=]|;", text(test)):
            head = "if constexpr" if text(node.children[1]) == "constexpr" else "if"
            yield "if-inverted", f"{head} (!{text(test)}) {block(otherwise.children[-1])} else {block(then)}"
    elif node.type == "for_statement" and not re.search("(?i)pragma|unroll", text(node.prev_sibling)[:30]):
        start, test, step, body = parts(node, "initializer condition update body")
        if test and "continue" not in code:
            loop = f"while ({text(test)}) {{ {text(body)} {text(step)}; }}"
            yield "for-to-while", f"{{ {text(start).rstrip(';')}; {loop} }}"
        if outer.type == "compound_statement" and node.prev_sibling.end_point.row < node.start_point.row:
            yield "unroll-added", f"#pragma unroll 2\n{' ' * node.start_point.column}{code}"
    elif node.type == "preproc_call" and re.match(r"#\s*pragma\s+unroll", code):
        yield "unroll-removed", "\n"
    if (pair := assigned(node)) and bare(pair[1]).type == "conditional_expression" and kernel.pure(pair[0]):
        test, *arms = parts(bare(pair[1]), "condition consequence alternative")
        new = f"{kernel.type(pair[0])} {text(pair[0])}; " if node.type == "declaration" else ""
        known = not new or (kernel.type(pair[0]) in NUMBERS and all(map(kernel.pure, arms)))
        if known and outer.type == "compound_statement" and len({*map(kernel.type, arms)} - {""}) < 2:
            yes, no = (f"{text(pair[0])} {sign(pair[0].parent) or '='} {text(arm)};" for arm in arms)
            yield "ternary-to-if", f"{new}if ({text(test)}) {yes} else {no}"


def moved(kernel: Kernel, node: Node) -> Iterator[Edit]:
    """The harmless edits that start from a statement and may reach beyond it, each as the whole file."""
    code, outer, following = text(node), node.parent, node.next_named_sibling
    gap = "\n" + " " * node.start_point.column
    if outer == kernel.body and following and re.search("statement|declaration", node.type):
        test, then, otherwise = parts(node, "condition consequence alternative")
        if re.fullmatch(r"\W*return\W*", text(then)) and not otherwise and "constexpr" not in code:
            yield "return-to-if", kernel.put((node, f"if (!{text(test)}) {{"), (outer.children[-1], "}\n}"))
        if not re.search(rb"return|goto", kernel.source[outer.start_byte : node.end_byte]):
            yield "barrier-added", kernel.put((node, f"{code}{gap}__syncthreads();"))
    if not (pair := assigned(node)):
        return
    target, value = pair
    name, uses = text(target), kernel.uses.get(text(target), [])
    private = not re.search(
        rf"#\s*(define|pragma)(.*\\\r?\n)*.*\b{re.escape(name)}\b", kernel.source.decode()
    )
    if node.type == "declaration" and uses[:1] == [target] and private:
        if all(outer in above(use) for use in uses):
            yield "renamed", kernel.put(*((use, f"{name}_renamed") for use in uses))
        scope = [use for use in uses if outer in above(use)]
        if kernel.type(target) == "int" and len(scope) > 1 and all(map(kernel.widens, scope)):
            start = text(value) if kernel.type(value) == "int" else f"(int){closed(value)}"
            if re.match("binary|identifier|field|number|cast", value.type):
                yield "widened", kernel.put((parts(node, "type")[0], "long long"), (value, start))
    if outer.type != "compound_statement" or not kernel.pure(value) or not kernel.pure(target):
        return
    if following and (second := assigned(following)) and kernel.pure(second[1]) and not kernel.aliases:
        apart = name not in names(following) and text(second[0]) not in names(node)
        plain = all(n.type == "identifier" and kernel.type(n) in NUMBERS for n in (target, second[0]))
        if (
            apart
            and plain
            and not any(sign(use.parent) == "&" for use in uses + kernel.uses[text(second[0])])
        ):
            yield "statements-swapped", kernel.put((node, text(following)), (following, code))
    loop = next((n for n in above(node) if n.type == "for_statement"), node)
    top = loop.prev_sibling if loop.prev_sibling.type == "preproc_call" else loop  # keep a pragma at its loop
    for part in walk(
        value, lambda n: not parts(n.parent, "condition")[0] and sign(n.parent) not in ("&&", "||")
    ):
        if part.type != "binary_expression" or kernel.type(part) not in NUMBERS:
            continue
        line = f"const auto named_part = {text(part)};{gap}"
        outside = all(kernel.steady(n) and kernel.declared[n].end_byte < top.start_byte for n in names(part))
        if loop != node and outside and "/" not in line and "%" not in line and top.parent.type == outer.type:
            yield "hoisted", kernel.put((part, "named_part"), (top.children[0], line + text(top.children[0])))
        elif part != value:
            start, end = part.start_byte - node.start_byte, part.end_byte - node.start_byte
            yield (
                "named",
                kernel.put((node, line + (node.text[:start] + b"named_part" + node.text[end:]).decode())),
            )


def kernels(root: Path, rng: random.Random) -> Iterator[Kernel]:
    """The kernels of a folder whose bodies parse and have 5 to 80 lines, in random order."""
    found = []
    for file in sorted(root.rglob("*")):
        path = file.relative_to(root).as_posix()
        if not re.search(r"\.(cuh?|h|hpp)$", path) or "/." in f"/{path}" or file.is_symlink():
            continue
        if b"__global__" not in (source := file.read_bytes()) or "\ufffd" in source.decode(errors="replace"):
            continue
        for node in walk(PARSER.parse(source).root_node, lambda n: n.parent.type != "function_definition"):
            head, body = parts(node, "declarator body")
            if node.type == "function_definition" and body and "__global__" in map(text, node.children):
                guarded = any(
                    n.type[:7] == "preproc" and n.children[0].type != "#ifndef" for n in above(node)
                )
                if 5 <= body.text.count(b"\n") - 1 <= 80 and not (
                    guarded or head.has_error or body.has_error
                ):
                    odds = 1 + sum(n for word, n in RARE.items() if re.search(word, text(body)))
                    found.append((rng.expovariate(odds), path, source, node))
    return (Kernel(root, *one[1:]) for one in sorted(found, key=lambda one: one[0]))


def choose(arguments: argparse.Namespace, rng: random.Random) -> tuple[list[Kernel], list[Record]]:
    """The kernels to edit, one from each folder in turn, and those that failed the canary."""
    earlier = [edit for path in arguments.skip for edit in json.loads(path.read_text())["edits"]]
    seen = {(Path(edit["root"]).name, edit["kernel"]) for edit in earlier}  # by name, as files copy kernels
    chosen: list[Kernel] = []
    left_out: list[Record] = []

    def usable(kernel: Kernel) -> bool:
        key = (kernel.root.name, kernel.name)
        if key in seen or sum((k.root, k.path) == (kernel.root, kernel.path) for k in chosen) == 2:
            return False
        seen.add(key)
        if not any(next(wrong(kernel, node), None) for node in walk(kernel.body, kernel.live)):
            return False
        if not arguments.compiling:
            return True
        canary = arguments.out / "canary.patch"
        canary.write_bytes(kernel.diff(kernel.put((kernel.body.children[0], "{ return;"))).encode())
        verdict, reason = deciding(validate(arguments.compiling, canary, str(kernel.root)))
        canary.unlink()
        print(f"canary: {verdict:13}{kernel.root.name}/{kernel.path} {kernel.name}", flush=True)
        if verdict not in CAUGHT:
            left_out.append(kernel.place | {"verdict": verdict, "reason": reason})
        return verdict in CAUGHT

    queues = deque(filter(usable, kernels(folder.resolve(), rng)) for folder in arguments.folders)
    while queues and len(chosen) < arguments.kernels:
        if kernel := next(queue := queues.popleft(), None):
            chosen.append(kernel)
            queues.append(queue)
    return chosen, left_out


def sample(chosen: list[Kernel], group: str, rng: random.Random) -> Sample:
    pools: Pools = defaultdict(lambda: defaultdict(list))
    for kernel in chosen:
        for node in islice(walk(kernel.body, kernel.live), 1, None):
            rule = wrong if group == "wrong" else rewritten
            edits = [(kind, kernel.put((node, new))) for kind, new in rule(kernel, node)]
            for kind, after in chain(edits, moved(kernel, node) if group == "harmless" else ()):
                pools[kind][kernel].append(after)
    return in_turns(pools, rng, dict.fromkeys(SAME_PTX, 4))  # these seldom make the validator run


def main() -> None:
    parser = options(__doc__, kernels=60, wrong=300, harmless=100)
    parser.add_argument(
        "--skip", type=Path, action="append", default=[], help="leave out this index's kernels"
    )
    parser.add_argument(
        "--compiling", metavar="COMMAND", help="keep kernels where it catches an early return"
    )
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    rng = random.Random(arguments.seed)
    chosen, left_out = choose(arguments, rng)
    verdicts = dict(Counter(kernel["verdict"] for kernel in left_out))
    facts = {"left_out_by_verdict": verdicts, "left_out": left_out}
    edits = write(arguments, lambda group: sample(chosen, group, rng), **facts)
    print(f"{len(edits)} edits of {len(chosen)} kernels; {len(left_out)} kernels left out {verdicts}")


if __name__ == "__main__":
    main()
