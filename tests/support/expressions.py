"""Random integer expressions that C, Rust and Python all accept, with calls of `F1` and `F2` in them."""

BINARY = {
    "cuda": ["+", "-", "*", "&", "|", "^", "<", "==", "&&", "||"],
    "rust": ["+", "-", "*", "&", "|", "^"],
    "python": ["+", "-", "*", "&", "|", "^", "<", "==", "and", "or"],
}
UNARY = {"cuda": ["- ", "~", "!", "+ ", "(long)"], "rust": ["-", "!"], "python": ["-", "~", "+"]}


def expression(rng, language, leaves, depth, calls=True):
    """Parentheses fall at random, so the text need not have the shape that it was built in."""

    def part():
        text = expression(rng, language, leaves, depth - 1, calls)
        return f"({text})" if rng.random() < 0.15 else text

    roll = rng.random()
    if depth <= 0 or roll < 0.1:
        return rng.choice(leaves)
    if calls and roll < 0.4:
        gap = rng.choice([" ", "", "\n    ", " /* c */ " if language != "python" else "  # c\n  "])
        return f"F1({part()})" if roll < 0.25 else f"F2({part()},{gap}{part()})"
    if roll < 0.52:
        return rng.choice(UNARY[language]) + part()
    if roll > 0.9:
        forms = {
            "cuda": ["{} ? {} : {}"],
            "rust": ["({} as i32 as i64)", "if ({}) > 0 {{ {} }} else {{ {} }}", "({}).abs()"],
            "python": ["({} if ({}) else {})", "(not {})", "({}) ** 2"],
        }
        text = rng.choice(forms[language]).format(part(), part(), part())
        return f"({text})" if text.startswith("if") else text
    return f"{part()} {rng.choice(BINARY[language])} {part()}"


def template(rng, language, holes):
    """An expression over `holes`, at times without parentheses around its loosest operator."""
    text = expression(rng, language, [*holes, *holes, "3"], 2, calls=False)
    loosest = {"cuda": "{} ? {} : 2", "rust": "({}) as i32 as i64", "python": "{} if {} else 2"}[language]
    return loosest.format(text, holes[-1]) if rng.random() < 0.25 else text
