"""Strict loading of recipes and validation specs."""
