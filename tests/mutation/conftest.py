from collections import Counter, defaultdict


def pytest_terminal_summary(terminalreporter):
    """The verdicts of the mutation test, by kind of edit."""
    counts = defaultdict(Counter)
    for report in (*terminalreporter.stats.get("passed", ()), *terminalreporter.stats.get("failed", ())):
        for name, value in report.user_properties:
            if name == "mutation":
                group, kind, mode, verdict = value
                counts[group, mode, kind][verdict] += 1
                counts[group, mode, "all"][verdict] += 1
    if counts:
        terminalreporter.section("mutation test")
    for key, verdicts in sorted(counts.items()):
        shown = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
        terminalreporter.write_line(f"{', '.join(key)}: {shown}")
