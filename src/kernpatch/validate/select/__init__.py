"""The first stage: from two versions of a repository to the kernels that the change reaches."""
