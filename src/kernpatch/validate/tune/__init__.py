"""`kernpatch tune`: search for the cheapest edits that bring a kernel's error under a target."""
