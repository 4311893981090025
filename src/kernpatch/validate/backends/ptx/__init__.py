"""Reads PTX text."""
