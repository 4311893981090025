"""`plan` tries copies on the graph of `analysis.tensors` and keeps the fewest; `spell` turns them into edits."""
