"""Runs JAX's own test harnesses for its primitives, and compares each with XLA.

A harness "agrees" if it is within JAX's default tolerance for its dtype, element by element.
"""

import argparse
import collections
import functools
import json
import re
import traceback
import warnings
from pathlib import Path

import jax
import numpy as np

import lamina as lm

_ROUNDING = 16
"""A result only "rounds" if it is within this many tolerances of its largest element."""


@functools.cache
def harnesses():
    """By name: those with one of Lamina's dtypes that JAX can run on a CPU."""
    with jax.enable_x64():  # without which it leaves out the dtypes of 64 bits
        from jax._src.internal_test_util.test_harnesses import all_harnesses

    found = {}
    for harness in all_harnesses:
        if np.dtype(harness.dtype).kind != "c" and harness.filter("cpu"):
            name = harness.fullname
            while name in found:
                name += "_again"
            found[name] = harness
    return found


def sample(count):
    """The names of up to `count` harnesses from each group, evenly spread."""
    groups = collections.defaultdict(list)
    for name, harness in harnesses().items():
        groups[harness.group_name].append(name)
    picks = (x[(2 * n + 1) * len(x) // (2 * count)] for x in groups.values() for n in range(count))
    return list(dict.fromkeys(picks))


def flat(tree):
    """Its arrays, with each random key as its bits."""
    leaves = jax.tree.leaves(tree)
    is_key = [jax.dtypes.issubdtype(jax.typeof(x).dtype, jax.dtypes.prng_key) for x in leaves]
    return [
        np.asarray(jax.random.key_data(x) if key else x)
        for x, key in zip(leaves, is_key, strict=True)
    ]


def _compare(found, expected):
    from jax._src.public_test_util import default_tolerance

    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return "wrong", f"{found.dtype}{found.shape} for {expected.dtype}{expected.shape}"
    if not (tolerance := default_tolerance()[expected.dtype]):
        return ("agrees", "") if np.array_equal(found, expected) else ("wrong", "integers differ")
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    if np.allclose(found, expected, tolerance, tolerance, equal_nan=True):
        return "agrees", ""
    limit = tolerance * (1 + np.abs(expected[np.isfinite(expected)]).max(initial=0))
    rounds = np.allclose(found, expected, 0, _ROUNDING * limit, equal_nan=True)
    return "rounds" if rounds else "wrong", f"off by {np.nanmax(abs(found - expected)) / limit:.3g}"


def _run(lowered, arguments, reference=None):
    try:
        expected = flat((reference or lowered.compile())(*arguments))
    except Exception as error:
        return "fails in JAX", str(error).partition("\n")[0]
    try:
        found = flat(lm.compile(lowered)(*flat(arguments)))
    except lm.CompileError as error:
        return "refused", str(error)
    except Exception:
        return "crashed", traceback.format_exc(-3)
    verdicts = [_compare(*pair) for pair in zip(found, expected, strict=True)]
    return max(verdicts, key=lambda each: ("agrees", "rounds", "wrong").index(each[0]))


def _stable_form(harness):
    """For a harness that leaves the order of ties open: a function that keeps them in order."""
    params = harness.params

    def first_four(x):
        order = jax.numpy.argsort(x, descending=params["is_max"])[..., :4].astype(np.int32)
        return jax.numpy.take_along_axis(x, order, -1), order

    if params.get("is_stable") is False:
        return lambda *x: jax.lax.sort(x, params["dimension"], True, params["num_keys"])
    return first_four if harness.group_name == "approx_top_k" else None


def outcome(name, known):
    """A verdict, such as agrees, rounds, refused, wrong or crashed; and its reason.

    Many harnesses repeat another's program and arguments, so `known` keeps the outcome of each.
    """
    harness = harnesses()[name]
    with jax.enable_x64(), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            arguments = harness.dyn_args_maker(np.random.RandomState(0))
            lowered = jax.jit(harness.dyn_fun).lower(*arguments)
        except Exception as error:
            return "fails in JAX", str(error).partition("\n")[0]
        key = (lowered.as_text(), *(x.tobytes() for x in flat(arguments)))
        if key not in known:
            known[key] = _run(lowered, arguments)
        if known[key][0] == "wrong" and (stable := _stable_form(harness)):
            if _run(lowered, arguments, stable)[0] == "agrees":
                return "breaks ties otherwise", "it agrees with XLA's stable sort"
    return known[key]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--sample", type=int, help="only this many of each group")
    parser.add_argument("--log", type=Path, help="keeps each outcome, and skips those that agree")
    options = parser.parse_args()
    names = sample(options.sample) if options.sample else harnesses()
    names = [name for name in names if re.search(options.pattern, name)]
    log = options.log
    lines = log.read_text().splitlines() if log and log.exists() else []
    verdicts = {name: verdict for name, verdict, _ in map(json.loads, lines)}
    known = {}
    for number, name in enumerate(x for x in names if verdicts.get(x) != "agrees"):
        verdicts[name], reason = outcome(name, known)
        if log:
            with log.open("a") as file:
                print(json.dumps([name, verdicts[name], reason]), file=file)
        if verdicts[name] != "agrees":
            print(f"{verdicts[name]}: {name}: {reason}", flush=True)
        if number % 200 == 199:
            jax.clear_caches()
    counts = collections.Counter(verdicts[name] for name in names)
    print(f"Of {len(names)}:", ", ".join(f"{count} {x}" for x, count in counts.most_common()))
    raise SystemExit(bool(counts["wrong"] or counts["crashed"]))


if __name__ == "__main__":
    main()
