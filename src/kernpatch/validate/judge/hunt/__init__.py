"""The search for an input that tells two versions apart. Sources of inputs plug into one loop."""
