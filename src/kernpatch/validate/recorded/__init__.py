"""Launches that `kernpatch record` kept: their files, and how one is run again."""
