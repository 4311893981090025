"""What every reading of host code shares."""
