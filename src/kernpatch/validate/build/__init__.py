"""From a repository's sources to the PTX of one kernel."""
