"""Reading upstream MLIR: its attributes, its named ops, its entry, and what is refused."""

import os
import random
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import upstream_table
from commands import status
from mlir_runner import assert_agrees, compile_text, lamina_results, mlir_opt, needs_mlir
from random_linalg import Program
from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.ir.affine import AffineDimExpr, AffineExpr
from xdsl.parser import Parser

import lamina as lm
from lamina.dialects.modules import module_text, verify
from lamina.dialects.upstream import linalg
from lamina.dialects.upstream.linalg.bodies import ARITIES
from lamina.dialects.upstream.linalg.named import DEFINITIONS
from lamina.driver.toolchain import Toolchain
from lamina.frontends.mlir.importer import convert, read_text


def read(text):
    verify(module := read_text(text, "text", Toolchain().context))
    return module


def returning(*constants, rest=""):
    """A function that returns these attributes, each with its type."""
    types = ", ".join(each.rpartition(" : ")[2] for each in constants)
    lines = "\n".join(f"%c{n} = arith.constant {each}" for n, each in enumerate(constants))
    values = ", ".join(f"%c{n}" for n in range(len(constants)))
    return f"func.func @main() -> ({types}) {{\n{lines}\nreturn {values} : {types}\n}}\n{rest}"


def refusal(text, **options):
    with pytest.raises(lm.CompileError) as raised:
        compile_text(text, **options)
    return re.sub(r"\S*source\.mlir", "file", str(raised.value))


TRUTHS = np.random.default_rng(0).random(203) < 0.5
CONSTANTS = returning(
    "dense<[0x7F800000, 1.5, 0xFF800000, -0.0]> : tensor<4xf32>",
    "dense<0xFFF0000000000000> : tensor<2x2xf64>",
    "dense<[[0x7C00, 6.0e-8], [0.1, -2.0]]> : tensor<2x2xf16>",
    "dense<[0x7F80, 0.1]> : tensor<2xbf16>",
    "dense<[0.0, -0.0]> : tensor<2xf32>",
    "dense<[255, -128, 0x7F]> : tensor<3xi8>",
    "dense<[-1, 9223372036854775807]> : tensor<2xindex>",
    "dense<> : tensor<0x3xi32>",
    "dense<true> : tensor<200xi1>",
    f"dense<{str(TRUTHS.tolist()).lower()}> : tensor<203xi1>",
    f"dense<{list(range(-60, 60))}> : tensor<120xi16>",
    "0x7F800000 : f32",
)


@needs_mlir
def test_constants_are_read_as_mlir_reads_and_prints_them():
    assert_agrees(CONSTANTS)
    found = [x.tobytes() for x in lamina_results(CONSTANTS, ())]
    assert found[4] == np.float32([0.0, -0.0]).tobytes() and found[9] == TRUTHS.tobytes()
    assert [x.tobytes() for x in lamina_results(mlir_opt(CONSTANTS), ())] == found


@needs_mlir
def test_constants_are_printed_as_mlir_reads_them():
    assert mlir_opt(module_text(read(CONSTANTS))) == mlir_opt(CONSTANTS)


def resource(values):
    blobs = f'torch_tensor_3_torch.float32: "0x04000000{values.tobytes().hex().upper()}"'
    rest = f"\n{{-#\n  dialect_resources: {{\n    builtin: {{\n      {blobs}\n    }}\n  }}\n#-}}\n"
    return returning("dense_resource<torch_tensor_3_torch.float32> : tensor<3xf32>", rest=rest)


def test_each_file_has_its_own_resources():
    for values in (np.float32([1, 2, 3]), np.float32([4, 5, np.inf])):
        assert np.array_equal(compile_text(resource(values))(), values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (resource(np.float32([1, 2])), "expected the values of a tensor<3xf32>"),
        (returning("dense_resource<__elided__> : tensor<3xf32>"), "no data for the resource"),
        (returning("dense<[[1, 2], [3], [4]]> : tensor<2x2xi8>"), "expected the values"),
        (returning("dense<[1, 256]> : tensor<2xi8>"), "expected the values"),
        (returning("dense<0.0> : tensor<100000x100000xf32>"), "would pass the limit"),
    ],
    ids=range(5),
)
def test_a_bad_constant_is_refused(text, message):
    assert message in refusal(text)


def named_ops():
    """A use of each, with dynamic sizes, and with casts where it takes them."""
    for name, definition in DEFINITIONS.items():
        if name == "contract":
            continue
        operands = (definition.subscripts or "i," * definition.inputs + "i").split(",")
        ranks = [len(re.findall(r"\(.\)|.", each)) for each in operands]
        choices = [("f32", "f32"), ("i8", "i32"), ("i1", "i1"), ("f16", "f64"), ("i16", "f32")]
        if not definition.subscripts and name not in ("copy", "fill"):
            is_general = name in ("add", "sub", "mul", "div", "max", "min", "select")
            choices = [("f32", "f32")] * (name != "div_unsigned")
            choices += [("i32", "i32")] * (is_general or name == "div_unsigned")
        elif definition.inputs == 4 or name.endswith("unsigned"):
            choices = choices[1:2]
        elif name == "fill" or "pooling" in name:
            choices = choices[:1] if name == "fill" else choices[:2]
        steps = [2, 3, 4][: operands[0].count("(")]
        attributes = ""
        if steps and not re.fullmatch(r"conv_\dd", name):
            type = f"tensor<{len(steps)}xi64>"
            attributes = f"{{strides = dense<{steps}> : {type}, dilations = dense<5> : {type}}}"
        for source, result in choices:
            types = [f"tensor<{'?x' * rank}{source}>" if rank else "i32" for rank in ranks[:-1]]
            types[0] = {"fill": source, "select": "tensor<?xi1>"}.get(name, types[0])
            yield f"{name} {attributes}", types, f"tensor<{'?x' * ranks[-1]}{result}>"
    matrices = ["tensor<?x?xi8>"] * 2, "tensor<?x?xi32>"
    maps = ", ".join(f"affine_map<(m, n, k) -> ({x})>" for x in ("k, m", "n, k", "m, n"))
    for name in ("matmul", "contract"):
        yield (
            f"{name} indexing_maps = [{maps}] {{cast = #linalg.type_fn<cast_unsigned>}}",
            *matrices,
        )
    for kind, count in ARITIES.items():
        type = f"tensor<?x{'i32' if 'unsigned' in kind else 'f32'}>"
        types = ["tensor<?xi1>"] * (count == 3) + [type] * min(count, 2)
        yield f"elementwise kind=#linalg.elementwise_kind<{kind}>", types, type


def meaning(op):
    """Its maps, with the loops numbered by their first use, and its body as a tree."""
    used = (x for map in op.maps[::-1] for expr in map.results for x in expr.dfs())
    order = list(dict.fromkeys(x.position for x in used if isinstance(x, AffineDimExpr)))
    point = [1000 ** order.index(n) for n in range(len(order))]

    def tree(value):
        if value in op.body.block.args:
            return value.index
        return value.owner.name, str(value.type), *map(tree, value.owner.operands)

    indices = [[AffineExpr.eval(x, point, []) for x in map.results] for map in op.maps]
    return indices, [op.reduces[n] for n in order], tree(op.body.block.last_op.operands[0])


@needs_mlir
def test_each_named_op_means_what_mlir_generalizes_it_to():
    text = ""
    for n, (name, inputs, output) in enumerate(uses := list(named_ops())):
        values = [f"%x{m}" for m in range(len(inputs))]
        text += f"""
        func.func @f{n}({", ".join(map("{}: {}".format, values, inputs))}, %y: {output})
            -> {output} {{
          %z = linalg.{name} ins({", ".join(values)} : {", ".join(inputs)})
                             outs(%y : {output}) -> {output}
          return %z : {output}
        }}"""
    ours, printed = read(text), mlir_opt(text)
    forms = (
        mlir_opt(text, "--linalg-generalize-named-ops"),
        mlir_opt(text, "--mlir-print-op-generic"),
    )
    found = [
        [meaning(op) for op in module.walk() if isinstance(op, linalg.StructuredOp)]
        for module in (ours, *map(read, (printed, *forms)))
    ]
    for (name, *_), first, *others in zip(uses, *found, strict=True):
        assert others == [first] * 3, name
    assert mlir_opt(module_text(ours)) == printed


THREE = """
ml_program.global private mutable @seed(dense<0> : tensor<i64>) : tensor<i64>
func.func @double(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = func.call @add(%x, %x) : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}
func.func @add(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %z = arith.addf %x, %y : tensor<?xf32>
  return %z : tensor<?xf32>
}
func.func @odd(%x: complex<f32>) -> f32 {
  %y = complex.abs %x : complex<f32>
  return %y : f32
}
"""
X = np.float32([1, 2])


def test_the_entry_is_named_or_main_or_the_only_public_function():
    assert compile_text(THREE, entry="add")(x=X, y=X + 1).tolist() == [3, 5]
    assert compile_text(THREE.replace("@double", "@main"))(X).tolist() == [2, 4]
    hidden = re.sub(r"func (@add|@odd)", r"func private \1", THREE)
    assert compile_text(hidden)(X).tolist() == [2, 4]
    assert "with entry= or --entry; it has double, add, odd" in refusal(THREE)
    assert "no function named 'ad'; did you mean 'add'" in refusal(THREE, entry="ad")
    with pytest.raises(lm.CompileError, match="this source has none"):
        lm.compile(Path(__file__).parents[2] / "examples" / "layer.mlir", entry="add")


def test_a_module_of_xdsls_own_classes_compiles():
    context = Context()
    for name, dialect in get_all_dialects().items():
        context.register_dialect(name, dialect)
    module = Parser(context, THREE).parse_module()
    before = str(module)
    assert lm.compile(module, entry="double")(X).tolist() == [2, 4]
    assert str(module) == before


def test_the_command_lines_take_an_entry(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("three.mlir").write_text(THREE)
    np.save("x.npy", X)
    assert status("lamina run three.mlir --entry double --input x=x.npy -o y.npy") == 0
    assert np.load("y.npy").tolist() == [2, 4]
    assert status("lamina-opt three.mlir --entry add -p lamina-lower{to=loop}") == 0
    assert "loop.func @main" in capsys.readouterr().out


UNSUPPORTED = """#sparse = #sparse_tensor.encoding<{map = (i) -> (i : compressed)}>
func.func @main(%x: tensor<4xf32>, %s: tensor<4xf32, #sparse>) -> tensor<4xf32> {
  %a = tosa.abs %x : (tensor<4xf32>) -> tensor<4xf32>
  %b:2 = shard.split %a on @grid
      axes = [0] {
    %c = shard.inner %a {note = "} %"} : tensor<4xf32>
  } : tensor<4xf32>
  %z = "complex.create"(%b#0, %b#1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xcomplex<f32>>
  %h = arith.truncf %a downward : tensor<4xf32> to tensor<4xf16>
  %n = arith.fptosi %a : tensor<4xf32> to tensor<4xi4> loc(callsite("net.py":7:1 to :9 at #l))
  %y = tosa.abs %a : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
#l = loc("train.py":1:1)
"""


def test_one_error_lists_all_that_is_not_supported():
    assert refusal(UNSUPPORTED).splitlines() == [
        "Lamina does not support:",
        "  the type tensor<4xf32, #sparse_tensor.encoding<{map = (i) -> (i : compressed)}>>, "
        "at file:2",
        "  tosa.abs, at file:3, file:11",
        "  shard.split, at file:4",
        "  shard.inner, at file:6",
        "  complex.create, at file:8",
        "  the type tensor<4xcomplex<f32>>, at file:8",
        "  arith.truncf with this rounding mode, at file:9",
        "  the type tensor<4xi4>, at net.py:7",
    ]


@needs_mlir
@pytest.mark.parametrize("name", ["a.mlir", "a.mlirbc"])
def test_bytecode_is_refused_with_the_command_that_converts_it(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command = ["mlir-opt-22", "--emit-bytecode", "-o", name]
    subprocess.run(command, input=THREE, text=True, check=True)
    for line in (f"lamina run {name}", f"lamina-opt {name}"):
        assert status(line) == 1
        assert f"mlir-opt {name} -o text.mlir" in capsys.readouterr().err


def test_the_manual_lists_the_ops_that_are_taken():
    """`make docs` writes the table."""
    assert upstream_table.page() == upstream_table.PAGE.read_text()


@pytest.mark.parametrize("seed", range(int(os.environ.get("LAMINA_FUZZ", "4"))))
def test_damaged_files_of_upstream_mlir_are_converted_or_refused(seed):
    choices, context = random.Random(seed), Toolchain().context
    words = re.findall(r"[%\w.]+|.", Program(seed).text, re.DOTALL)
    places = [n for n, word in enumerate(words) if word.strip()]
    for _ in range(8):
        damaged, n = list(words), choices.choice(places)
        start = re.compile(r"\d" if words[n].isdigit() else re.escape(words[n][0]))
        alike = [word for word in words if start.match(word)]
        damaged[n] = choices.choice(["", *choices.choices(alike, k=4)])
        try:
            convert(context, module := read_text("".join(damaged), "text", context))
        except lm.CompileError as error:
            assert "text:" in str(error) or "say which function" in str(error)
        else:
            verify(module)
