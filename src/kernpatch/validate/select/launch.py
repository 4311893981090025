"""The text of a kernel's launches, with what feeds them, for telling whether a change touched one."""

from kernpatch.validate.cuda.source.declarations import Declaration, names_used
from kernpatch.validate.cuda.source.tokens import outermost, statements, words
from kernpatch.validate.cuda.source.unit import Unit


def launch_text(unit: Unit, kernel: Declaration) -> list[tuple[str, ...]]:
    text = []
    for user in unit.users(kernel.name):
        if user.kind == "function" and user.body_at is not None and not user.is_kernel:
            parts = [user.tokens[start:end] for start, end in statements(user.tokens, user.body_at + 1)]
            names: set[str] = set()
            for part in reversed(parts):
                used = names_used(part)
                stop = next((at for at in outermost(part) if part[at].text[-1] in "=(" and at), 0)
                sets = part[0].text not in ("if", "for", "while") and not names.isdisjoint(
                    words(part[:stop])[-3:]
                )
                if kernel.name in used or sets:
                    text.append(words(part))
                    names |= {name for name in used if name not in ("int", "const", "float", "dim3", "auto")}
            constants = (d for name in sorted(names) for d in unit.index.get(name) if d.kind == "variable")
            text += [words(constant.tokens) for constant in constants]
    return text
