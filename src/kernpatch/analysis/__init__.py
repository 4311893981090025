"""Facts about code that codemods and the validator share: scopes, types, kernels, launch sites."""
