"""The compile gate: a file that could be built before a change must build after it."""
