"""What a run is made of: arguments, inputs, a compiled program and the machine that runs it."""
