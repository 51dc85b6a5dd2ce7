"""Translates the PTX that LLVM writes into C, so that a CPU can run it. It raises on what is new.

A thread is a function that returns at each barrier, and resumes after it. A block's threads run one
after another, in an order that alternates, so a missing barrier gives a wrong result. An access
outside the device's allocations or a kernel's own arrays is a fault.
"""

import re

RUNTIME = r"""
#include <math.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
typedef uint8_t u8; typedef uint16_t u16; typedef uint32_t u32; typedef uint64_t u64;
typedef int8_t s8; typedef int16_t s16; typedef int32_t s32; typedef int64_t s64;
typedef float f32; typedef double f64; typedef unsigned __int128 u128; typedef __int128 s128;
typedef struct { u64 start, size; char *memory; } range;
typedef int thread(u64 *registers, u64 **parameters, u64 block, u64 number);
static range *ranges;
static jmp_buf fault;
#ifdef __FLT16_MAX__
typedef _Float16 f16;
static f16 as_f16(u64 x) { f16 y; memcpy(&y, &x, 2); return y; }
static u64 of_f16(f16 x) { u16 y; memcpy(&y, &x, 2); return y; }
#endif
static f32 as_f32(u64 x) { f32 y; memcpy(&y, &x, 4); return y; }
static f64 as_f64(u64 x) { f64 y; memcpy(&y, &x, 8); return y; }
static u64 of_f32(f32 x) { u32 y; memcpy(&y, &x, 4); return y; }
static u64 of_f64(f64 x) { u64 y; memcpy(&y, &x, 8); return y; }
static void *within(char *memory, u64 size, u64 offset, u64 width) {
  if (offset >= size || offset + width > size) longjmp(fault, 700);
  if (offset % width) longjmp(fault, 716);
  return memory + offset;
}
static void *global(u64 address, u64 width) {
  range *r = ranges;
  while (r->size && address - r->start >= r->size) r++;
  return within(r->memory, r->size, address - r->start, width);
}
static u64 permute(u64 bytes, u64 selectors) {
  u64 result = 0;
  for (int n = 0; n < 4; n++, selectors >>= 4) {
    u8 byte = bytes >> 8 * (selectors & 7);
    result |= (u64)(selectors & 8 ? (u8)((s8)byte >> 7) : byte) << 8 * n;
  }
  return result;
}
static u64 dot(u64 a, u64 b, u64 c) {
  for (int n = 0; n < 32; n += 8) c += (u8)(a >> n) * (s8)(b >> n);
  return c;
}
static _Alignas(16) char shared[49152];
int launch(thread *run, u64 words, range *known, u64 **parameters, u64 blocks, u64 threads) {
  u64 *state = malloc(8 * words * threads);
  int status = setjmp(fault);
  ranges = known;
  for (u64 block = 0; !status && block < blocks; block++) {
    memset(shared, 0xFF, sizeof shared);
    for (u64 n = 0; n < threads; n++) state[n * words] = 0;
    for (int waiting = 1; waiting;) {
      for (u64 n = 0; n < threads; n++) {
        u64 number = block % 2 ? threads - 1 - n : n;
        int barrier = run(state + number * words, parameters, block, number);
        if (n && barrier != waiting) longjmp(fault, 719);
        waiting = barrier;
      }
    }
  }
  free(state);
  return status;
}
"""

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%"}
_INFIX |= {"and": "&", "or": "|", "xor": "^"}
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
_ROUNDINGS = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_TYPE = re.compile(r"pred|[busf](8|16|32|64)")


def _comparison(relation, a, b, kind):
    if relation in ("nan", "num"):
        return f"{'!' * (relation == 'num')}isunordered({a}, {b})"
    if kind[0] == "f" and relation == "ne":
        return f"islessgreater({a}, {b})"
    if relation.endswith("u"):
        return f"!({_comparison(_OPPOSITES[relation[:-1]], a, b, kind)})"
    return f"{a} {_RELATIONS[relation]} {b}"


def _conversion(a, flags, target, source):
    a = next((f"{_ROUNDINGS[x]}({a})" for x in flags if x in _ROUNDINGS), a)
    if source[0] != "f" or target[0] == "f":
        return f"({target}){a}"
    top = 2 ** (int(target[1:]) - (target[0] == "s"))
    low = f"-{top - 1}ll - 1" if target[0] == "s" else "0"
    return f"isnan({a}) ? 0 : {a} >= {top}.0 ? {top - 1}ull : {a} <= {low} ? {low} : ({target}){a}"


def _arithmetic(name, flags, kind, a="", b="", c=""):
    bits, is_float = int(kind[1:]), kind[0] == "f"
    if name in ("mul", "mad") and not is_float:
        product = f"({kind[0]}128){a} * {b}" + (f" >> {bits}" if "hi" in flags else "")
        return f"({product}) + {c or 0}"
    if name in ("div", "rem") and not is_float:
        return f"{b} ? (s128){a} {_INFIX[name]} {b} : -1"
    if name in _INFIX:
        return f"{a} {_INFIX[name]} {b}"
    if name in ("min", "max") and is_float:
        return f"isunordered({a}, {b}) ? NAN : " * ("NaN" in flags) + f"f{name}({a}, {b})"
    if name == "shf":
        pair, by = (
            f"((u64){b} << 32 | {a})",
            f"({c} & 31)" if "wrap" in flags else f"({c} < 32 ? {c} : 32)",
        )
        return f"{pair} << {by} >> 32" if "l" in flags else f"{pair} >> {by}"
    suffix = "f" * (bits == 32)
    return {
        "min": f"{a} < {b} ? {a} : {b}",
        "max": f"{a} > {b} ? {a} : {b}",
        "neg": f"-{a}",
        "not": f"~{a}",
        "abs": f"fabs({a})" if is_float else f"{a} < 0 ? -{a} : {a}",
        "mov": a,
        "cvta": a,
        "selp": f"{c} ? {a} : {b}",
        "fma": f"fma{suffix}({a}, {b}, {c})",
        "sqrt": f"sqrt{suffix}({a})",
        "rsqrt": f"1 / sqrt({a})",
        "rcp": f"1 / {a}",
        "ex2": f"exp2({a})",
        "lg2": f"log2({a})",
        "copysign": f"copysign({b}, {a})",
        "shl": f"(u32){b} < {bits} ? (u64){a} << (u32){b} : 0",
        "shr": f"(s128){a} >> ((u32){b} < {bits} ? (u32){b} : {bits})",
        "bfe": f"({kind})((u64){a} << ({bits} - {b} - {c})) >> ({bits} - {c})",
        "prmt": f"permute({a} | (u64){b} << 32, {c})",
        "dp4a": f"dot({a}, {b}, {c})",
        "clz": f"{a} ? __builtin_clzll({a}) - {64 - bits} : {bits}",
    }[name]


class _Kernel:
    def __init__(self, name, body):
        self.name, self.slots, self.barriers = name, {"resume": 0}, 0
        self.addresses, self.sizes = {}, {"shared": 0, "local": 0}
        declarations = re.findall(r"\s\.(shared|local) .*\.\D(\d+)\s+([\w$]+)\[?(\d*)", body)
        for space, bits, symbol, count in declarations:
            self.addresses[symbol] = start = -(-self.sizes[space] // 16) * 16
            self.sizes[space] = start + int(bits) // 8 * int(count or 1)
        self.slots |= {f"local{n}": n + 1 for n in range(-(-self.sizes["local"] // 8))}
        text = re.sub(r"//.*", "", body).replace(":\n", ":;")
        statements = (each.lstrip("{} \t\n").strip() for each in text.split(";"))
        self.lines = [self.statement(each) for each in statements if each and each[0] != "."]

    def text(self):
        resumes = "".join(f"case {n}: goto after{n};" for n in range(1, self.barriers + 1))
        head = f"int {self.name}(u64 *r, u64 **parameters, u64 block, u64 number)"
        body = "\n".join((f"switch (r[0]) {{ {resumes} }}", *self.lines))
        return f"{head} {{\n{body}\n}}\nu64 {self.name}_words = {len(self.slots)};\n"

    def raw(self, operand):
        if match := re.fullmatch(r"\w+_param_(\d+)", operand):
            return f"*parameters[{match[1]}]"
        if re.match(r"0[fd]", operand):
            return f"0x{operand[2:]}ull"
        if re.match(r"-?\d", operand):
            return f"{int(operand.rstrip('U'), 0) % 2**64}ull"
        special = {"%tid.x": "number", "%ctaid.x": "block", **self.addresses}
        if operand in special:
            return str(special[operand])
        assert re.fullmatch(r"%\w+|tmp|_", operand), f"unknown operand {operand}"
        return f"r[{self.slots.setdefault(operand, len(self.slots))}]"

    def read(self, operand, kind):
        return (
            f"as_{kind}({self.raw(operand)})" if kind[0] == "f" else f"({kind}){self.raw(operand)}"
        )

    def write(self, operand, kind, value):
        return f"{self.raw(operand)} = {'of_' + kind if kind[0] == 'f' else f'({kind})'}({value});"

    def statement(self, line):
        if line.endswith(":"):
            return f"{line.replace('$', '')};"
        if match := re.match(r"@(!?)(%\w+)\s+(.*)", line):
            return f"if ({match[1]}{self.raw(match[2])}) {{ {self.statement(match[3])} }}"
        opcode, *rest = line.split(None, 1)
        name, *flags = opcode.split(".")
        operands = re.findall(r"\{.*?\}|\[.*?\]|[^\s,]+", "".join(rest))
        kinds = [x.replace("b", "u").replace("pred", "u8") for x in flags if _TYPE.fullmatch(x)]
        if name == "ret":
            return "return 0;"
        if name == "bra":
            return f"goto {operands[0].replace('$', '')};"
        if name in ("bar", "barrier"):
            self.barriers += 1
            return f"return r[0] = {self.barriers}; after{self.barriers}:;"
        if name in ("ld", "st"):
            return self.access(name, flags, kinds[0], *operands[:: 1 if name == "ld" else -1])
        if name == "mov" and "{" in line:
            return self.packing(int(kinds[0][1:]), *operands)
        return self.operation(name, flags, kinds, *operands)

    def operation(self, name, flags, kinds, target, *operands):
        kind = result = kinds[0]
        values = [self.read(x, kinds[-1] if name == "cvt" else kind) for x in operands]
        if name == "setp":
            return self.write(target, "u8", _comparison(flags[0], *values, kind))
        if name == "cvt":
            return self.write(target, kind, _conversion(*values, flags, *kinds))
        if "cc" in flags or name in ("addc", "subc", "madc"):
            return self.with_carry(name, flags, kind.replace("s", "u"), target, operands)
        if "wide" in flags:
            result = f"{kind[0]}{2 * int(kind[1:])}"
        if len(operands) == 3 and (name == "selp" or "wide" in flags):
            values[2] = self.raw(operands[2])
        value = _arithmetic(name, flags, kind, *values)
        return self.write(target, result, f"({value}) & 1" if "pred" in flags else value)

    def with_carry(self, name, flags, kind, target, operands):
        *first, last = (self.read(x, kind) for x in operands)
        start = _arithmetic("mul", flags, kind, *first) if name.startswith("mad") else first[0]
        sign, carry = "-" if name.startswith("sub") else "+", self.raw("%carry")
        total = f"(u128)({kind})({start}) {sign} {last} {sign} {carry if name[3:] else 0}"
        kept = f"{carry} = t >> {kind[1:]} & 1;" * ("cc" in flags)
        return f"{{ u128 t = {total}; {self.write(target, kind, 't')} {kept} }}"

    def access(self, name, flags, kind, registers, place):
        base, _, offset = place.strip("[]").partition("+")
        if "param" in flags:
            return self.write(registers, kind, self.raw(base))
        registers = re.findall(r"[^\s,{}]+", registers)
        at = f"{self.raw(base)} + {offset or 0}, {len(registers) * int(kind[1:]) // 8}"
        pointer = {
            "global": f"global({at})",
            "shared": f"within(shared, {self.sizes['shared']}, {at})",
            "local": f"within((char *)(r + 1), {self.sizes['local']}, {at})",
        }[flags[0]]
        moves = (
            self.write(x, kind, f"p[{n}]") if name == "ld" else f"p[{n}] = {self.read(x, kind)};"
            for n, x in enumerate(registers)
        )
        return f"{{ {kind} *p = {pointer}; {' '.join(moves)} }}"

    def packing(self, bits, target, source):
        parts = re.findall(r"[^\s,{}]+", target if "{" in target else source)
        width = bits // len(parts)
        if "{" in source:
            shifted = (
                f"(u64){self.read(x, f'u{width}')} << {n * width}" for n, x in enumerate(parts)
            )
            return self.write(target, f"u{bits}", " | ".join(shifted))
        return " ".join(
            self.write(x, f"u{width}", f"{self.raw(source)} >> {n * width}")
            for n, x in enumerate(parts)
        )


def entries(text):
    """Each kernel's name, with its header and its body."""
    return {
        x[1]: (x[2], x[3]) for x in re.finditer(r"(?ms)\.entry (\w+)\((.*?)^\{$(.*?)^\}$", text)
    }


def to_c(name, body):
    return RUNTIME + _Kernel(name, body).text()
