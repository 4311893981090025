"""Declarative recipe steps, as codemods."""
