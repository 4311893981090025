"""Matching code against patterns, and filling templates."""
