"""The GPU targets that this machine can run. Without NVIDIA's driver, CUDA gets a stand-in."""

import os
import shutil
from collections import Counter
from contextlib import contextmanager

import cuda_stand_in
import pytest

import lamina as lm
from lamina.runtime.gpu.session import open_driver

TARGETS = ("opencl", "cuda")


def driver_for(target):
    """Skips the test if there is none, unless `LAMINA_TEST_GPUS` names the target."""
    needed = os.environ.get("LAMINA_TEST_GPUS", "").split(",")
    if target == "cuda" and "cuda" not in needed and shutil.which("cc"):
        cuda_stand_in.installed()
    try:
        return open_driver(target)
    except lm.DeviceError as error:
        if target in needed:
            raise
        pytest.skip(str(error))


@contextmanager
def transfers(target):
    """Counts the bytes of each, by direction."""
    driver, counts = driver_for(target), {"up": Counter(), "down": Counter()}
    upload, download = driver.upload, driver.download
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "upload", lambda a, x: (counts["up"].update([x.size]), upload(a, x)))
        patch.setattr(
            driver, "download", lambda x, a: (counts["down"].update([x.size]), download(x, a))
        )
        yield counts


def on_host(program):
    return [each.reason for each in program.placements if not each.backend]
