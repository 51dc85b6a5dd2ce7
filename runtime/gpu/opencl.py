"""OpenCL, through `pyopencl`."""

from __future__ import annotations

import itertools
import os
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...support.errors import DeviceError
from ..gpu_code import MAX_GROUP, GpuCode
from .driver import Driver, Launch, Module, failed_launch, import_bindings

_OFFSET_BITS = 40
"""OpenCL has no pointers, so an address is a buffer's number and then an offset into it."""
_word = struct.Struct("q").pack


def _choose_device(cl: Any) -> Any:
    """The one that `PYOPENCL_CTX` names, or else the first GPU, or else the first of any kind."""
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise DeviceError(f"no OpenCL driver is installed: {error}") from None
    if "PYOPENCL_CTX" in os.environ:
        try:
            return cl.choose_devices(interactive=False)[0]
        except (cl.Error, RuntimeError) as error:
            raise DeviceError(f"PYOPENCL_CTX names no OpenCL device: {error}") from None
    devices = [device for platform in platforms for device in platform.get_devices()]
    if not devices:
        names = ", ".join(platform.name for platform in platforms)
        raise DeviceError(f"the OpenCL drivers ({names}) have no device")
    return min(devices, key=lambda device: not device.type & cl.device_type.GPU)


class OpenCL(Driver):
    def __init__(self) -> None:
        super().__init__()
        self.cl = cl = import_bindings("pyopencl", "opencl")
        self.device = _choose_device(cl)
        self.name = f"the OpenCL device {self.device.name.strip()!r}"
        with self._reporting("cannot be opened"):
            self.context = cl.Context([self.device])
            self.queue = cl.CommandQueue(self.context)
        self._buffers: dict[int, Any] = {}
        self._transfers: list[Any] = []
        """The events of pending transfers, kept because dropping one would wait for it."""

    @contextmanager
    def _reporting(self, problem: str) -> Iterator[None]:
        try:
            yield
        except self.cl.Error as error:
            raise DeviceError(f"{self.name} {problem}: {error}") from None

    @property
    def has_f64(self) -> bool:
        return "cl_khr_fp64" in self.device.extensions.split()

    def has_buffer_at(self, address: int) -> bool:
        return address >> _OFFSET_BITS in self._buffers

    def locate(self, address: int) -> tuple[Any, int]:
        number, offset = divmod(address, 1 << _OFFSET_BITS)
        return self._buffers[number], offset

    def load(self, code: GpuCode, status: int) -> Module:
        for kernel in code.kernels:
            if kernel.uses_f64 and not self.has_f64:
                raise DeviceError(f"{self.name} has no float64", kernel.place or None)
        # A kernel's own limit, which its registers may set, is known only once it is built.
        limit = min(self.device.max_work_group_size, self.device.max_work_item_sizes[0])
        while True:
            functions = self._build(code, limit)
            allowed = (self._info(each, "WORK_GROUP_SIZE") for each in functions)
            pairs = zip(code.kernels, allowed, strict=True)
            if not (lower := [most for kernel, most in pairs if most < min(kernel.threads, limit)]):
                break
            limit = min(lower)
        groups = [self._info(each, "COMPILE_WORK_GROUP_SIZE")[0] for each in functions]
        return _Module(self, code, status, functions, groups)

    def _build(self, code: GpuCode, max_group: int) -> list[Any]:
        options = ["-w"]
        if self.device.single_fp_config & self.cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        if any(kernel.threads > max_group for kernel in code.kernels):
            options.append(f"-D{MAX_GROUP}={max_group}")
        with self._reporting("cannot build the kernels"), warnings.catch_warnings():
            warnings.simplefilter("ignore", self.cl.CompilerWarning)
            program = self.cl.Program(self.context, code.text).build(options)
            return [self.cl.Kernel(program, kernel.name) for kernel in code.kernels]

    def _info(self, function: Any, name: str) -> Any:
        with self._reporting("cannot describe a kernel"):
            key = getattr(self.cl.kernel_work_group_info, name)
            return function.get_work_group_info(key, self.device)

    def upload(self, address: int, data: np.ndarray) -> None:
        buffer, offset = self.locate(address)
        self._copy(buffer, data, dst_offset=offset)

    def download(self, data: np.ndarray, address: int) -> None:
        buffer, offset = self.locate(address)
        self._copy(data, buffer, src_offset=offset)

    def _copy(self, target: Any, source: Any, **offset: int) -> None:
        with self._reporting("failed in a transfer"):
            event = self.cl.enqueue_copy(self.queue, target, source, is_blocking=False, **offset)
        self._transfers.append(event)

    def wait(self) -> None:
        with self._reporting("failed in a kernel or a transfer"):
            self.queue.finish()
            transfers, self._transfers = self._transfers, []
            for event in transfers:
                event.wait()

    @property
    def max_buffer_bytes(self) -> int:
        return min(self.device.max_mem_alloc_size, (1 << _OFFSET_BITS) // 4)

    def _limit(self, size: int) -> str:
        if size <= self.max_buffer_bytes:
            return super()._limit(size)
        return f"one tensor there may have {self.max_buffer_bytes:,} (CL_DEVICE_MAX_MEM_ALLOC_SIZE)"

    def _allocate(self, size: int) -> int | None:
        if size > self.max_buffer_bytes:
            return None
        try:
            buffer = self.cl.Buffer(self.context, self.cl.mem_flags.READ_WRITE, size)
        except self.cl.Error:
            return None
        number = next(n for n in itertools.count(1) if n not in self._buffers)
        self._buffers[number] = buffer
        return number << _OFFSET_BITS

    def _free(self, address: int) -> None:
        self._buffers.pop(address >> _OFFSET_BITS).release()


class _Module(Module):
    def __init__(
        self, driver: OpenCL, code: GpuCode, status: int, kernels: list[Any], groups: list[int]
    ) -> None:
        super().__init__(code, status)
        self.driver, self.kernels = driver, kernels
        self.groups = groups
        """The work-items that run each kernel's block of threads."""

    def run(self, launches: Sequence[Launch]) -> None:
        driver, cl = self.driver, self.driver.cl
        for number, blocks, *words in launches:
            kernel, function = self.code.kernels[number], self.kernels[number]
            arguments = [driver.locate(self.status)[0], *map(_word, words[: kernel.sizes])]
            for address in words[kernel.sizes :]:
                # A view of no elements may start anywhere, and any buffer will do for it.
                base = (address + (1 << _OFFSET_BITS - 1)) >> _OFFSET_BITS << _OFFSET_BITS
                if not driver.has_buffer_at(base):
                    base = address = self.status
                arguments += (driver.locate(base)[0], _word(address - base))
            try:
                for position, argument in enumerate(arguments):
                    function.set_arg(position, argument)
                grid = (blocks * self.groups[number],), (self.groups[number],)
                cl.enqueue_nd_range_kernel(driver.queue, function, *grid)
            except cl.Error as error:
                raise failed_launch(kernel, error) from None

    def unload(self) -> None:
        self.kernels.clear()
