"""Terminal styles. Typer has the same function, but importing it would double a hook's run time."""

_COLOURS = {"red": 31, "green": 32, "yellow": 33, "blue": 34, "magenta": 35, "cyan": 36}


def style(
    text: str,
    *,
    fg: str | None = None,
    bold: bool = False,
    dim: bool = False,
    underline: bool = False,
    reverse: bool = False,
) -> str:
    codes = (_COLOURS[fg] if fg else 0, bold * 1, dim * 2, underline * 4, reverse * 7)
    return "".join(f"\x1b[{code}m" for code in codes if code) + text + "\x1b[0m"
