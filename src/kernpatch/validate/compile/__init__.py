"""The second stage: from a kernel to its two programs, and what differs between them."""
