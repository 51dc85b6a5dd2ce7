"""The keys of tuning records never change. Those here were computed by the first release."""

from functools import partial

import numpy as np
import pytest
from xdsl.dialects.builtin import StringAttr
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

import lamina as lm
from lamina import bool_, f16, f32, f64, i8, i32, i64, ops, u8, u32
from lamina.dialects.device import target_of
from lamina.dialects.locations import file_location
from lamina.driver.compile import prepare
from lamina.driver.options import CompileOptions
from lamina.driver.toolchain import Toolchain
from lamina.passes.loop.outline import OutlinePass
from lamina.passes.running import lower_through
from lamina.passes.schedule.keys import recorded_key, tuning_key
from lamina.passes.schedule.passes import kernel_groups

M, N, K = lm.dim("M"), lm.dim("N"), lm.dim("K")
EVEN, ODD_NAME = lm.dim("E", multiple_of=2, min=4, max=64), lm.dim("größe in µm")
FILTERS = np.linspace(-1, 1, 8 * 16 * 9, dtype=np.float32).reshape(8, 16, 3, 3)
BYTES = np.arange(-64, 64, dtype=np.int8).reshape(16, 8)


def product(a: f32[M, K], b: f32[K, N]):
    return ops.relu(a @ b + 0.1)


def padded_convolution(x: f32[1, 16, M, N]):
    return ops.max_pool2d(ops.conv2d(x, FILTERS, padding=1), 3, padding=1)


def checked_gather(table: f64[M, 4], rows: i64[N]):
    return ops.take(table, rows, axis=0) * 1e-300 + 1 / 3 - 123456789.0


def temporaries(q: f32[M, 16], k: f32[N, 16], v: f32[N, 16]):
    return ops.softmax(q @ k.T) @ v, ops.layer_norm(q, (16,))


def copies(x: f16[M, N], y: f16[K, N]):
    return ops.concatenate([x, y])[::-2].T, ops.tile(x, (2, 3))


def requirements(x: f32[EVEN, ODD_NAME], y: f32[EVEN + 1]):
    return ops.sum(x.reshape(2, -1), axis=0), x.T + y[1:]


def quantized(x: u8[M, 16]):
    return ops.matmul_integer(x, BYTES)


def reductions(x: i32[M, N], y: u32[M, N], z: bool_[M, N], w: f32[M, N]):
    return x.min(0), x.prod(1), y.max(), ops.all(z, 0), ops.argmax(w, 1), ops.sum(ops.tril(w), 1)


def integers(a: i32[N], b: i32[N], c: u32[N], d: i8[N]):
    signed = ((a // b) ^ (a % b) | ops.fmod(a, b) & (a << b) - (a >> 3)) + ops.abs(d)
    return ops.where(a <= b, signed, -7) + (c // c % c >> c).astype(i32), (c < 5) != (a == b)


def floats(x: f32[N], y: f64[N]):
    library = ops.exp(x) + ops.tanh(x) - ops.erf(x) * ops.log1p(x) / ops.sqrt(-x) + x**x
    special = ops.where(ops.isnan(x), np.inf, ops.where(x < -0.0, np.nan, 16777217.0))
    return ops.fmod(ops.floor(library), special) + y, y.astype(u8), ops.bitcast(x, i32)


@lm.kernel(inline=False)
def double(a: f32[M, N], b: f32[M, N], scale: f32):
    b[:] = a * scale


def views(a: f32[16, 16], b: f32[8, 8], n: i64):
    ops.matmul(a[8:, 4:12], a[::2, ::2].T, out=b)
    double(a[:8, ::2], b.T, 2.0)
    b[:n] = ops.exp(b[:n])


KEYS = {
    product: "6b6a31474443a0925e61ca81",
    padded_convolution: "14cd29482137a30201602c1e ff6a4d98040fb34cce456819",
    checked_gather: "63eb3cef4910d24752c45472",
    temporaries: "a7a86c89ad08a7fcb426abf4 f7f4d0b1745eb04e24ef71f3",
    copies: "a00d6ab71c6999a384b3211b c76a142d8d1ee5d12a767e76",
    requirements: "3138d1159e65c166a9d99dea 5425707e71f781a2857ad989",
    quantized: "2ab62d27da3c657c11b9c852",
    reductions: """
        1b5b4e8b8ae291c99b337c99 38808af14c829c720fd45d7c 427875e5c67676a2a9582e8b
        a5831f8b7eff06df19871a06 c02f5ee484d35aea49b9c770 d3a4549c9eddd3173346e5a7
    """,
    integers: "da88fc34b57542a9e509c09a dfed45ab5541aac8adfae1a3",
    floats: "30ab4b52e5ac68d6a8aacd4f 9338c72c1df5da70c6adfcfd f59d939a11a5de25ca21be6d",
    views: "41b97050b3f0cc0d6fa71c75 5596c3612fd2dee5c15e8d52 6d23a1c9a550ccf31869b9b2",
}


def outlined(function, line=1):
    if function is checked_gather:  # its check's message names the file and the line
        function.__code__ = function.__code__.replace(co_filename="model.py", co_firstlineno=line)
    source = lm.kernel(function) if function is views else lm.graph(function)
    pipeline = lm.Pipeline.default().without("graph-transpose-ends")  # it makes other kernels
    options = CompileOptions("x86_64-linux-gnu", threads=2, toolchain=Toolchain(pipeline=pipeline))
    lower_through(options.toolchain.context, module := prepare(source, options), OutlinePass)
    return options.toolchain.context, module


def keys_of(module, key=tuning_key):
    return {key(group, target_of(module)) for group in kernel_groups(module).values()}


@pytest.mark.parametrize("function", KEYS, ids=lambda function: function.__name__)
def test_a_kernel_keeps_its_key(function):
    keys = set(KEYS[function].split())
    assert keys_of(outlined(function)[1], partial(recorded_key, records=keys)) == keys


@pytest.mark.parametrize("function", [temporaries, checked_gather])
def test_names_locations_and_notes_are_no_part_of_a_key(function):
    context, module = outlined(function, line=20)
    for op in module.walk():
        op.attributes["user.note"], op.location = StringAttr("text"), file_location("a.py", 3)
        for value in op.results:
            value.name_hint = "value"
    CommonSubexpressionElimination().apply(context, module)
    assert keys_of(module) == keys_of(outlined(function)[1])


BY_HAND = """
loop.func @main(%x: !loop.buffer<f32[N, 4]>, %y: !loop.buffer<f32[N]>)
    attributes {inputs = ["x"], outputs = ["y"]} {
  loop.group {
    %t = loop.alloc : !loop.buffer<f32[N]>
    loop.compute %t[#row] {
      %two = arith.constant 2.0 : f32
      %v = loop.reduce addf [#k < 4] : f32 {
        %0 = arith.constant 2.0 : f32
        %element = loop.load %x[#row, #k] : f32
        %1 = arith.mulf %element, %0 : f32
        loop.yield %1 : f32
      }
      %2 = arith.divf %v, %two : f32
      loop.yield %2 : f32
    }
    loop.compute %y[#row] {
      %v = loop.load %t[#row] : f32
      %again = loop.load %t[#row] : f32
      %3 = arith.mulf %v, %again : f32
      loop.yield %3 : f32
    }
  }
}
"""


def test_a_record_for_hand_written_ir_is_found(tmp_path):
    (path := tmp_path / "by-hand.mlir").write_text(BY_HAND)
    options, keys = CompileOptions("x86_64-linux-gnu", threads=2), {"0c244b641339601a004a66ca"}
    lower_through(options.toolchain.context, module := prepare(path, options), OutlinePass)
    assert keys_of(module, partial(recorded_key, records=keys)) == keys
