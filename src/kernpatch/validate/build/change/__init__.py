"""From a change in the source to the kernels that it reaches, and the lines that show it ran."""
