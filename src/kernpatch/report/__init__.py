"""One report, several renderers."""
