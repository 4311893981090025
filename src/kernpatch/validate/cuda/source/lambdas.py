"""A `__device__` lambda in host code as a functor, so that a kernel can be instantiated with it."""

from collections.abc import Iterable, Iterator

from kernpatch.preprocess.tokens import Token, Tokens, closing, is_name, lex, spell, text_at, words
from kernpatch.validate.cuda.source.blocks import local_definition
from kernpatch.validate.cuda.source.declarations import QUALIFIERS, TYPE_WORDS, Declaration, names_used
from kernpatch.validate.cuda.source.deduction import deduced, template_parameters, type_of

_KEYWORDS = TYPE_WORDS | QUALIFIERS
_SPACES = ("__device__", "__host__")


def with_functors(found: Iterable[Declaration]) -> Iterator[Declaration]:
    """Each host function makes a struct where it had such a lambda, and that struct follows it."""
    for declaration in found:
        if declaration.kind != "function" or declaration.on_device or "__device__" not in declaration.uses:
            yield declaration
            continue
        tokens, at = list(declaration.tokens), declaration.body_at or len(declaration.tokens)
        functors: list[Declaration] = []
        while (at := at + 1) < len(tokens):
            if tokens[at].text == "[" and (body := _body(tokens, at)):
                name = f"{declaration.name}_lambda{len(functors) + 1}"
                struct, made = _functor(declaration, name, tokens, at, body)
                tokens = [*tokens[:at], *made, *tokens[closing(tokens, body) + 1 :]]  # a scope never changes
                functors.append(declaration.rewritten(struct))
        yield declaration.rewritten(tokens) if functors else declaration
        yield from functors


def _body(tokens: Tokens, at: int) -> int | None:
    """Where the body opens, if a lambda for the device that captures plain variables starts at `at`."""
    end = closing(tokens, at)
    if "__device__" not in words(tokens[end + 1 : end + 3]):
        return None
    captures = words(tokens[at + 1 : end])
    if "=" in captures[1:] or "&" in captures or "this" in captures:
        return None
    return next((it for it in range(end, len(tokens)) if tokens[it].text == "{"), None)


def _functor(
    host: Declaration, name: str, tokens: Tokens, at: int, body: int
) -> tuple[list[Token], list[Token]]:
    """The struct, and the expression that makes one."""
    head = [it for it in tokens[closing(tokens, at) + 1 : body] if it.text not in (*_SPACES, "mutable")]
    code = tokens[body : closing(tokens, body) + 1]
    cut = closing(head, 0) + 1 if text_at(head, 0) == "(" else 0
    parameters, result = head[:cut], head[cut:]
    outer = {it.name: it.type or "class" for it in template_parameters(host)} | {"scalar_t": "class"}
    fields: dict[str, Tokens] = {}
    for word in sorted(filter(is_name, names_used(code) - names_used(parameters) - outer.keys() - _KEYWORDS)):
        if _is_alias(tokens, at, word):
            continue
        if "::" not in word and (type_ := deduced((), type_of(tokens, at, lex(word)))):
            fields[word] = type_
    used = names_used([*head, *code, *(token for it in fields.values() for token in it)])
    outer |= {word: "class" for word in sorted(used) if _is_alias(tokens, at, word)}
    template = {word: kind for word, kind in outer.items() if word in used}
    declared = ", ".join(f"{kind} {word}" for word, kind in template.items())
    members = "".join(f"{spell(type_)} {word}; " for word, type_ in fields.items())
    start = (
        f"template <{declared}> " * bool(template) + f"struct {name} {{ {members}__device__ auto operator()"
    )
    constant = lex("" if "mutable" in words(tokens[at:body]) else "const", tokens[at])
    struct = [*lex(start, tokens[at]), *(parameters or lex("()", tokens[at])), *constant, *result, *code]
    made = name + f"<{', '.join(template)}>" * bool(template) + f"({', '.join(fields)})"
    return [*struct, *lex("};", code[-1])], list(lex(made, tokens[at]))


def _is_alias(tokens: Tokens, at: int, name: str) -> bool:
    found = local_definition(tokens, at, name)
    return found is not None and (tokens[found[0]].text == "typedef" or tokens[found[0] - 1].text == "using")
