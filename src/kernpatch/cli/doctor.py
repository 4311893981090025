"""`doctor`."""

from dataclasses import asdict

from typer import Exit, style

from kernpatch.cli import options
from kernpatch.cli.options import PlainFormat
from kernpatch.cli.output import show, show_json
from kernpatch.cli.progress import progress_bar


def doctor(
    form: options.PlainOutput = PlainFormat.text,
    quiet: options.IdleQuiet = False,
    verbose: options.IdleVerbose = False,
) -> None:
    """Say what can be validated here, and test each backend.

    \b
    Example:
      kernpatch doctor
    """
    from kernpatch.api.doctor import BACKENDS, diagnose
    from kernpatch.report.text import RESULT_COLOURS

    with progress_bar(form is PlainFormat.text) as progress:
        if progress:
            progress(0, 0, "the backends' checks")
        found = diagnose()
    if form is PlainFormat.json:
        show_json({"version": 1, **asdict(found)})
        raise Exit(int(found.failed))
    lines = [style("Tools", bold=True, underline=True)]
    for tool in found.tools:
        state = tool.found or style("missing", fg="yellow")
        lines.append(
            f"  {tool.name:<19}{state}" + (style(f"  ({tool.purpose})", dim=True) if tool.purpose else "")
        )
        lines += (
            [f"  {'':<19}add it with: {style(tool.remedy, fg='cyan')}"]
            if tool.remedy and not tool.found
            else []
        )
    for name, checks in found.checks.items():
        lines += ["", style(f"{name.upper()} backend", bold=True, underline=True)]
        for check in checks:
            result = style(f"{check.result:<7}", fg=RESULT_COLOURS[check.result])
            lines.append(f"  {result}  {check.name}: {style(check.detail, dim=True)}")
    lines.append("")
    for name in BACKENDS:
        if reason := found.unusable.get(name):
            lines.append(
                style(f"Kernels cannot be validated on the {name.upper()}: ", fg="yellow", bold=True) + reason
            )
        else:
            lines.append(style(f"Kernels can be validated on the {name.upper()}.", fg="green", bold=True))
    show("\n".join(lines))
    raise Exit(int(found.failed))
