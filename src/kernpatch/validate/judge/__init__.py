"""The last stage: run both versions, hunt for a difference, and let the rules give a verdict."""
