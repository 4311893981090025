import pytest

from kernpatch.validate.backends.driver import GpuInfo, unusable


@pytest.mark.parametrize(
    ("capability", "driver", "installed", "extra", "reason"),
    [
        ((7, 5), 13, 13, "cuda13", None),
        ((7, 0), 13, 12, "cuda12", None),
        ((7, 0), 13, 13, "cuda12", "does not support sm_70: install kernpatch[cuda12]"),
        ((8, 6), 12, 13, "cuda12", "does not support the driver"),
        ((8, 6), 11, 12, "cuda12", "the driver is too old"),
    ],
)
def test_a_card_is_sent_to_the_extra_that_supports_it(capability, driver, installed, extra, reason):
    gpu = GpuInfo("card", 2**30, f"CUDA {driver}.0", capability, False, (driver, 0), 2**16)
    found = unusable(gpu, True, installed)
    assert gpu.extra == extra and (reason in found if reason else found is None)
