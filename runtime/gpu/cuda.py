"""CUDA's driver, through NVIDIA's `cuda-bindings`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from ...support.errors import DeviceError
from ...support.targets.gpus import ARCHITECTURES
from ..gpu_code import GpuCode
from .driver import Driver, Launch, Module, failed_launch, import_bindings

_MAX_GRAPHS = 32
_MIN_GRAPH_LAUNCHES = 2
_MIN_VERSION = 13000
"""CUDA 13.0, as `cuDriverGetVersion` gives it. NVIDIA's drivers have it from release 580 on."""


class Cuda(Driver):
    """CUDA's driver, on the first visible device's primary context, which other libraries share."""

    ORDINAL = 0

    def __init__(self) -> None:
        super().__init__()
        self.cu = cu = import_bindings("cuda.bindings.driver", "cuda")
        self.name = "CUDA"
        try:
            version = self.call("cuDriverGetVersion")
        except RuntimeError as error:
            raise DeviceError(f"NVIDIA's driver is not installed: {error}") from None
        if version < _MIN_VERSION:
            raise DeviceError(
                f"NVIDIA's driver is for CUDA {version // 1000}.{version % 1000 // 10}, and Lamina "
                "needs one for CUDA 13.0: release 580 or newer"
            )
        (result,) = cu.cuInit(0)
        if result == cu.CUresult.CUDA_ERROR_NO_DEVICE:
            raise DeviceError("CUDA finds no device; is CUDA_VISIBLE_DEVICES empty?")
        self._check("cuInit", result)
        device = self.call("cuDeviceGet", self.ORDINAL)
        name = self.call("cuDeviceGetName", 256, device).partition(b"\0")[0]
        self.name = f"the CUDA device {name.decode(errors='replace')!r}"
        attributes = cu.CUdevice_attribute
        major, minor = (
            self.call("cuDeviceGetAttribute", attribute, device)
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        self.capability: int = 10 * major + minor
        self._context = self.call("cuDevicePrimaryCtxRetain", device)
        with self._current():
            self.stream = self.call("cuStreamCreate", int(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
            self._event = self.call("cuEventCreate", int(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))

    @property
    def architecture(self) -> str:
        """The latest architecture that Lamina knows and the device can run."""
        if self.capability < ARCHITECTURES[0]:
            raise DeviceError(f"{self.name} is sm_{self.capability}, below sm_{ARCHITECTURES[0]}")
        return f"sm_{max(each for each in ARCHITECTURES if each <= self.capability)}"

    def call(self, function: str, *arguments: Any) -> Any:
        result, *values = getattr(self.cu, function)(*arguments)
        self._check(function, result)
        return values[0] if values else None

    def _check(self, function: str, result: Any) -> None:
        if result != self.cu.CUresult.CUDA_SUCCESS:
            raise DeviceError(f"{self.name} gives {result.name} in {function}")

    @contextmanager
    def _current(self) -> Iterator[None]:
        """Makes the context current, in the relaxed mode of stream capture.

        In another mode, an allocation or a wait would break a graph that any library is capturing.
        """
        relaxed = self.cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        with ExitStack() as undo:
            self.call("cuCtxPushCurrent", self._context)
            undo.callback(self.cu.cuCtxPopCurrent)
            mode = self.call("cuThreadExchangeStreamCaptureMode", relaxed)
            undo.callback(self.cu.cuThreadExchangeStreamCaptureMode, mode)
            yield

    def load(self, code: GpuCode, status: int) -> Module:
        needed = int(code.text.partition(".target sm_")[2].split()[0])
        if needed > self.capability:
            raise DeviceError(
                f"the program is for sm_{needed}, and {self.name} is sm_{self.capability}; "
                "compile it again here"
            )
        return _Module(self, code, status)

    def upload(self, address: int, data: np.ndarray) -> None:
        self.call("cuMemcpyHtoDAsync", address, data.ctypes.data, data.nbytes, self.stream)

    def download(self, data: np.ndarray, address: int) -> None:
        self.call("cuMemcpyDtoHAsync", data.ctypes.data, address, data.nbytes, self.stream)

    def wait(self) -> None:
        self.call("cuStreamSynchronize", self.stream)

    def follow(self, streams: Collection[int]) -> bool:
        """Makes its stream wait for the work that is now in other libraries' streams.

        Returns False if one is capturing a graph, which an event on it would join or break.
        """
        for stream in set(streams) - {int(self.stream)}:
            result, status = self.cu.cuStreamIsCapturing(stream)
            if result == self.cu.CUresult.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
                return False
            self._check("cuStreamIsCapturing", result)
            if status != self.cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE:
                return False
            self.call("cuEventRecord", self._event, stream)
            self.call("cuStreamWaitEvent", self.stream, self._event, 0)
        return True

    def take_back(self, address: int, streams: Collection[int]) -> None:
        """Releases a result's memory, once the streams on which others may read it are done."""
        if self.follow(streams):
            self.release_dropped(address)
        else:
            self._postponed.append(partial(self.take_back, address, streams))

    def _allocate(self, size: int) -> int | None:
        result, address = self.cu.cuMemAlloc(size)
        if result == self.cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            return None
        self._check("cuMemAlloc", result)
        return int(address)

    def _free(self, address: int) -> None:
        self.call("cuMemFree", address)


class _Module(Module):
    """Loaded kernels. A sequence of launches that comes a second time becomes a CUDA graph.

    A graph's key is its launches, with every size and address, so it is never stale.
    """

    def __init__(self, driver: Cuda, code: GpuCode, status: int) -> None:
        super().__init__(code, status)
        self.driver = driver
        text = np.frombuffer(code.text.encode() + b"\0", np.uint8)
        self.handle = driver.call("cuModuleLoadData", text.ctypes.data)
        self.functions = [
            driver.call("cuModuleGetFunction", self.handle, kernel.name.encode())
            for kernel in code.kernels
        ]
        self.graphs: dict[tuple[Launch, ...], Any] = {}
        """The graphs, least recently used first. None marks launches that have come only once."""

    def run(self, launches: Sequence[Launch]) -> None:
        if len(launches) < _MIN_GRAPH_LAUNCHES:
            self._launch(launches)
            return
        if (key := tuple(launches)) in self.graphs:
            if (graph := self.graphs.pop(key)) is None:
                graph = self._captured(launches)
            self.graphs[key] = graph
            self.driver.call("cuGraphLaunch", graph, self.driver.stream)
        else:
            self._launch(launches)
            self.graphs[key] = None
            self._forget(keep=_MAX_GRAPHS)

    def _launch(self, launches: Sequence[Launch]) -> None:
        for number, blocks, *words in launches:
            kernel, values = self.code.kernels[number], np.array([self.status, *words], np.int64)
            pointers = values.ctypes.data + values.itemsize * np.arange(len(values), dtype=np.int64)
            grid, block = (blocks, 1, 1), (kernel.threads, 1, 1)
            rest = 0, self.driver.stream, pointers.ctypes.data, 0
            try:
                self.driver.call("cuLaunchKernel", self.functions[number], *grid, *block, *rest)
            except DeviceError as error:
                raise failed_launch(kernel, error) from None

    def _captured(self, launches: Sequence[Launch]) -> Any:
        cu, call, stream = self.driver.cu, self.driver.call, self.driver.stream
        # The other modes would refuse what other threads, or finalizers on this one, ask of CUDA.
        call("cuStreamBeginCapture", stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            self._launch(launches)
        except BaseException:
            if (ended := cu.cuStreamEndCapture(stream))[0] == cu.CUresult.CUDA_SUCCESS:
                cu.cuGraphDestroy(ended[1])
            raise
        graph = call("cuStreamEndCapture", stream)
        try:
            return call("cuGraphInstantiate", graph, 0)
        finally:
            cu.cuGraphDestroy(graph)

    def _forget(self, *, keep: int) -> None:
        while len(self.graphs) > keep:
            if (graph := self.graphs.pop(next(iter(self.graphs)))) is not None:
                self.driver.call("cuGraphExecDestroy", graph)

    def unload(self) -> None:
        self._forget(keep=0)
        self.driver.call("cuModuleUnload", self.handle)
