"""Where CUPTI is. A process that has loaded a copy of its own keeps to that."""

import os
import shutil
import sys
from pathlib import Path

from kernpatch.validate.backends.driver import gpu_info


def find_cupti() -> str | None:
    """KERNPATCH_CUPTI, else that of NVIDIA's wheel or of a toolkit, in the newest release that the driver runs."""
    nvcc = shutil.which("nvcc")
    homes = [
        os.environ.get("CUDA_HOME"),
        os.environ.get("CUDA_PATH"),
        nvcc and Path(nvcc).resolve().parents[1],
        "/usr/local/cuda",
    ]
    folders = [Path(it, "nvidia", part, "lib") for it in sys.path for part in ("cu13", "cuda_cupti")]
    folders += [Path(home, it) for home in homes if home for it in ("lib64", "extras/CUPTI/lib64")]
    releases = [it for it in (13, 12) if not (gpu := gpu_info()) or it <= gpu.cuda[0]]
    found = (folder / f"libcupti.so.{release}" for release in releases for folder in folders)
    return os.environ.get("KERNPATCH_CUPTI") or next((str(it) for it in found if it.is_file()), None)
