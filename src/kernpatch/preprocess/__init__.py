"""What the C preprocessor decides: where an include leads, what a macro becomes, which `#if` arm is taken."""
