"""The rewrites of `cudarc-upgrade`."""
