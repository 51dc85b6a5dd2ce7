"""A small decoder as ONNX models: one step with a cache, and a whole greedy search as one Loop."""

import numpy as np
import onnx
from onnx import numpy_helper

_LAYER = """
    n{n} = LayerNormalization(h{n}, ones)
    qkv{n} = MatMul(n{n}, qkv_weight{n})
    heads{n} = Reshape(qkv{n}, head_shape)
    turned{n} = Transpose <perm = [0, 2, 1, 3]> (heads{n})
    q{n}, k{n}, v{n} = Split <axis = 1, num_outputs = 3> (turned{n})
    present_key{n} = Concat <axis = 2> (past_key{n}, k{n})
    present_value{n} = Concat <axis = 2> (past_value{n}, v{n})
    keys{n} = Transpose <perm = [0, 1, 3, 2]> (present_key{n})
    scores{n} = MatMul(q{n}, keys{n})
    masked{n} = Where(is_seen, scores{n}, lowest)
    weights{n} = Softmax(masked{n})
    mixed{n} = MatMul(weights{n}, present_value{n})
    rows{n} = Transpose <perm = [0, 2, 1, 3]> (mixed{n})
    joined{n} = Reshape(rows{n}, row_shape)
    attended{n} = MatMul(joined{n}, out_weight{n})
    middle{n} = Add(h{n}, attended{n})
    wide{n} = MatMul(middle{n}, up_weight{n})
    active{n} = Relu(wide{n})
    narrow{n} = MatMul(active{n}, down_weight{n})
    h{next} = Add(middle{n}, narrow{n})
"""
_STEP = """
    before = Shape <start = 2, end = 3> (past_key0)
    count = Shape <start = 1> (ids)
    first = Squeeze(before)
    added = Squeeze(count)
    total = Add(first, added)
    positions = Range(first, total, one)
    all_positions = Range(zero, total, one)
    column = Unsqueeze(positions, axis1)
    is_seen = LessOrEqual(all_positions, column)
    words = Gather(embeddings, ids)
    places = Gather(position_embeddings, positions)
    h0 = Add(words, places)
    {layers}
    last = Gather <axis = 1> (h{count}, minus_one)
    logits = MatMul(last, head_weight)
"""
_NUMBERS = """
    int64 zero = {{0}}, int64 one = {{1}}, int64 minus_one = {{-1}}, int64[1] axis1 = {{1}},
    float lowest = {{-1e30}}, int64[4] head_shape = {{0, 0, {thrice}, {head}}},
    int64[3] row_shape = {{0, 0, {width}}}
"""


class Decoder:
    """A transformer with seeded random weights."""

    def __init__(self, layers=1, heads=2, head=16, vocabulary=50, positions=200):
        self.layers, self.heads, self.head, self.vocabulary = layers, heads, head, vocabulary
        self.caches = [f"{kind}{n}" for n in range(layers) for kind in ("key", "value")]
        width, random = heads * head, np.random.default_rng(0)
        shapes = {"head_weight": (width, vocabulary)}
        for n in range(layers):
            shapes |= {f"qkv_weight{n}": (width, 3 * width), f"out_weight{n}": (width, width)}
            shapes |= {f"up_weight{n}": (width, 4 * width), f"down_weight{n}": (4 * width, width)}
        self.weights = {x: random.standard_normal(y) / y[0] ** 0.5 for x, y in shapes.items()}
        self.weights |= {
            "embeddings": random.standard_normal((vocabulary, width)),
            "position_embeddings": random.standard_normal((positions, width)),
            "ones": np.ones(width),
        }

    def step(self):
        """From `ids` and each `past_*`, to the last position's `logits` and each `present_*`."""
        return self._model(
            f"(int64[batch, length] ids, {self._typed('past_')})",
            f"(float[batch, {self.vocabulary}] logits, {self._typed('present_', 'total')})",
            self._nodes(),
        )

    def search(self):
        """From a `prompt` to `tokens`: it, and at most `most` more, up to the token `stop`."""
        empty = ", ".join("empty" for _ in self.caches)
        return self._model(
            "(int64[batch, length] prompt, int64 most, int64 stop)",
            "(int64[batch, all] tokens)",
            f"""
            rows = Shape <end = 1> (prompt)
            rest = Constant <value_ints = [{self.heads}, 0, {self.head}]> ()
            empty_shape = Concat <axis = 0> (rows, rest)
            empty = ConstantOfShape(empty_shape)
            go = Greater(most, zero)
            tokens, final_ids, {", ".join(f"final_{x}" for x in self.caches)} = Loop(
                most, go, prompt, prompt, {empty}
            ) <body = turn (
                int64 number, bool going, int64[batch, so_far] old_tokens,
                int64[batch, given] ids, {self._typed("past_")}
            ) => (
                bool more, int64[batch, longer] new_tokens, int64[batch, 1] best,
                {self._typed("present_", "total")}
            ) {{
                {self._nodes()}
                best = ArgMax <axis = 1> (logits)
                new_tokens = Concat <axis = 1> (old_tokens, best)
                stopped = Equal(best, stop)
                all_stopped = ReduceMin <keepdims = 0> (stopped)
                more = Not(all_stopped)
            }}>""",
        )

    def _typed(self, prefix, length="past"):
        type = f"float[batch, {self.heads}, {length}, {self.head}]"
        return ", ".join(f"{type} {prefix}{name}" for name in self.caches)

    def _nodes(self):
        layers = "".join(_LAYER.format(n=n, next=n + 1) for n in range(self.layers))
        return _STEP.format(layers=layers, count=self.layers)

    def _model(self, inputs, outputs, nodes):
        width = self.heads * self.head
        numbers = _NUMBERS.format(thrice=3 * self.heads, head=self.head, width=width)
        header = '<ir_version: 10, opset_import: ["": 21]>'
        model = onnx.parser.parse_model(
            f"{header} net {inputs} => {outputs} <{numbers}> {{{nodes}}}"
        )
        weights = (numpy_helper.from_array(x.astype("f"), name) for name, x in self.weights.items())
        model.graph.initializer.extend(weights)
        return model
