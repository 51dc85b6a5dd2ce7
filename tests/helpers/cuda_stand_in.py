"""A stand-in for NVIDIA's driver library, under the real `cuda-bindings`, for machines with no GPU.

It keeps to the documented rules as strictly as they allow: a call needs a current context, the host
cannot read an address on the device, and nothing in a stream runs until something waits for it.
Other libraries' streams have queues of their own, and may be capturing a graph.
"""

import ctypes
import itertools
import re
import subprocess
import tempfile
import threading
import traceback
from collections import Counter, defaultdict
from functools import cache, partial
from pathlib import Path

import numpy as np
import ptx

INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, NOT_FOUND, IN_CAPTURE = 1, 2, 201, 500, 900
IMPLICIT_CAPTURE, DEFAULT_STREAM, GLOBAL_MODE, RELAXED_MODE = 906, 1, 0, 2
_UNSAFE_IN_A_CAPTURE = re.compile(r"cu(MemAlloc|MemFree|StreamSynchronize|Module(Load|Unload))")
_NEED_NO_CONTEXT = re.compile(r"cu(Init|Device|Driver|CtxPush)")
_LOOKUP = """
int (*lookup)(const char *, void **);
int cuGetProcAddress_v2(const char *name, void **function) { return lookup(name, function); }
"""


class RefusedError(Exception):
    """With the driver's code for it."""


def _library(source, *flags):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "library.so")
        command = ["cc", "-shared", "-fPIC", "-w", "-o", path, "-xc", "-", "-lm", *flags]
        subprocess.run(command, input=source.encode(), check=True)
        return ctypes.CDLL(str(path))


@cache
def _compiled(name, body):
    return _library(ptx.to_c(name, body), "-fwrapv", "-ffp-contract=off")


def _give(pointer, value, kind=ctypes.c_uint64):
    kind.from_address(pointer).value = value


class StandIn:
    def __init__(self):
        self.calls, self.capability, self.room, self.refusals = Counter(), (9, 0), 2**30, {}
        self.memory, self.objects, self.queue, self.capture = {}, {}, [], None
        self.handles, self.end, self.local = itertools.count(0x1000), 1 << 56, threading.local()
        self.version, self.foreign_queues, self.foreign_capture = 13000, defaultdict(list), None
        self.callbacks = [
            ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)(self._find)
        ]
        self.library = _library(_LOOKUP, "-Wl,-soname,libcuda.so.1")
        hook = ctypes.c_void_p.in_dll(self.library, "lookup")
        hook.value = ctypes.cast(self.callbacks[0], ctypes.c_void_p).value

    def _find(self, name, pointer):
        address = 0
        if method := getattr(self, name.decode(), None):
            words = [ctypes.c_uint64] * (method.__code__.co_argcount - 1)
            self.callbacks.append(
                ctypes.CFUNCTYPE(ctypes.c_int, *words)(partial(self._call, method))
            )
            address = ctypes.cast(self.callbacks[-1], ctypes.c_void_p).value
        _give(pointer, address)
        return 0

    def _call(self, method, *arguments):
        self.calls[name := method.__name__] += 1
        if not (_NEED_NO_CONTEXT.match(name) or getattr(self.local, "depth", 0)):
            return INVALID_CONTEXT
        if self.foreign_capture and _UNSAFE_IN_A_CAPTURE.match(name):
            if getattr(self.local, "mode", GLOBAL_MODE) != RELAXED_MODE:
                return IN_CAPTURE
        try:
            return self.refusals.get(name) or method(*arguments) or 0
        except RefusedError as refusal:
            return refusal.args[0]
        except Exception:
            traceback.print_exc()
            return 999

    def _new(self, pointer, value=None):
        self.objects[handle := next(self.handles)] = value
        _give(pointer, handle)

    def _bytes(self, address, size):
        for start, memory in self.memory.items():
            if start <= address and address + size <= start + memory.size:
                return memory[address - start :][:size]
        raise RefusedError(INVALID_VALUE)

    def _enqueue(self, stream, work):
        assert self.objects[stream] == "stream"
        (self.queue if self.capture is None else self.capture).append(work)

    def _run(self, name, body, values, blocks, threads):
        library = _compiled(name, body)
        ranges = [(start, x.size, x.ctypes.data) for start, x in self.memory.items()]
        ranges = np.array([*ranges, (0, 0, 0)], np.uint64)
        pointers = values.ctypes.data + 8 * np.arange(len(values))
        words = ctypes.c_uint64.in_dll(library, f"{name}_words")
        numbers = map(ctypes.c_uint64, (ranges.ctypes.data, pointers.ctypes.data, blocks, threads))
        if status := library.launch(library[name], words, *numbers):
            raise RefusedError(status)

    # ruff: disable[N802]

    def cuInit(self, flags):
        assert flags & 0xFFFFFFFF == 0

    def cuDriverGetVersion(self, version):
        _give(version, self.version, ctypes.c_int)

    def cuDeviceGet(self, device, ordinal):
        _give(device, 0, ctypes.c_int)

    def cuDeviceGetName(self, name, length, device):
        ctypes.memmove(name, b"stand-in\0", 9)

    def cuDeviceGetAttribute(self, value, attribute, device):
        _give(value, self.capability[(attribute & 0xFFFFFFFF) - 75], ctypes.c_int)

    def cuDevicePrimaryCtxRetain(self, context, device):
        self._new(context, "context")

    def cuCtxPushCurrent(self, context):
        assert self.objects[context] == "context"
        self.local.depth = getattr(self.local, "depth", 0) + 1

    def cuCtxPopCurrent(self, context):
        self.local.depth -= 1

    def cuStreamCreate(self, stream, flags):
        self._new(stream, "stream")

    def cuThreadExchangeStreamCaptureMode(self, pointer):
        mode = ctypes.c_int.from_address(pointer)
        mode.value, self.local.mode = getattr(self.local, "mode", GLOBAL_MODE), mode.value

    def cuStreamIsCapturing(self, stream, status):
        if self.foreign_capture and stream == DEFAULT_STREAM:
            return IMPLICIT_CAPTURE
        _give(status, stream == self.foreign_capture, ctypes.c_int)

    def cuEventCreate(self, event, flags):
        self._new(event, [])

    def cuEventRecord(self, event, stream):
        assert not self.foreign_capture or stream not in (self.foreign_capture, DEFAULT_STREAM)
        self.objects[event] = self.foreign_queues.pop(stream, [])

    def cuStreamWaitEvent(self, stream, event, flags):
        for work in self.objects[event]:
            self._enqueue(stream, work)

    def cuStreamSynchronize(self, stream):
        assert self.objects[stream] == "stream"
        if self.capture is not None:
            return IN_CAPTURE
        queue, self.queue = self.queue, []
        for work in queue:
            work()

    def cuMemAlloc(self, address, size):
        if not size or size + sum(x.size for x in self.memory.values()) > self.room:
            return OUT_OF_MEMORY if size else INVALID_VALUE
        _give(address, self.end)
        self.memory[self.end] = np.full(size, 0xFF, np.uint8)
        self.end += (size // 256 + 4096) * 256

    def cuMemFree(self, address):
        del self.memory[address]

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self._enqueue(
            stream, lambda: ctypes.memmove(self._bytes(target, size).ctypes, source, size)
        )

    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        self._enqueue(
            stream, lambda: ctypes.memmove(target, self._bytes(source, size).ctypes, size)
        )

    def cuModuleLoadData(self, module, image):
        self._new(module, ptx.entries(ctypes.string_at(image).decode()))

    def cuModuleGetFunction(self, function, module, name):
        if (name := ctypes.string_at(name).decode()) not in self.objects[module]:
            return NOT_FOUND
        self._new(function, (module, name))

    def cuModuleUnload(self, module):
        assert not self.queue
        del self.objects[module]

    def cuLaunchKernel(self, function, x, y, z, a, b, c, shared, stream, parameters, extra):
        blocks, *ones, threads = (each & 0xFFFFFFFF for each in (x, y, z, b, c, a))
        module, name = self.objects[function]
        header, body = self.objects[module][name]
        if set(ones) != {1} or not 0 < blocks < 2**31 or f".reqntid {threads}\n" not in header:
            return INVALID_VALUE
        assert header.count(".param") == header.count(".param .u64") and not extra
        pointers = (ctypes.POINTER(ctypes.c_uint64) * header.count(".param")).from_address(
            parameters
        )
        values = np.array([pointer[0] for pointer in pointers], np.uint64)
        self._enqueue(stream, partial(self._run, name, body, values, blocks, threads))

    def cuStreamBeginCapture(self, stream, mode):
        assert self.capture is None
        self.capture = []

    def cuStreamEndCapture(self, stream, graph):
        captured, self.capture = self.capture, None
        self._new(graph, captured)

    def cuGraphInstantiateWithFlags(self, executable, graph, flags):
        self._new(executable, tuple(self.objects[graph]))

    def cuGraphLaunch(self, executable, stream):
        assert isinstance(self.objects[executable], tuple)
        for work in self.objects[executable]:
            self._enqueue(stream, work)

    def cuGraphDestroy(self, graph):
        assert isinstance(self.objects.pop(graph), list)

    def cuGraphExecDestroy(self, executable):
        assert isinstance(self.objects.pop(executable), tuple)

    # ruff: enable[N802]


@cache
def installed():
    """The stand-in, or None if this machine has the real library."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return StandIn()
    return None
