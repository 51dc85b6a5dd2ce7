"""`lm.from_torch`, where PyTorch is installed."""

import pytest
from graphs import assert_same

import lamina as lm

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
pytestmark = pytest.mark.filterwarnings("ignore")


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(8, 16), torch.nn.Dropout(), torch.nn.LayerNorm(16), torch.nn.GELU()
        )

    def forward(self, x, scale):
        return torch.topk(self.layers(x).cumsum(1) * scale, 3).values


def test_a_module_in_evaluation_mode_at_other_sizes():
    torch.manual_seed(0)
    module, shapes = Tagger(), {"x": {0: "batch", 1: "length"}, "scale": None}
    program = lm.compile(lm.from_torch(module, (torch.randn(2, 4, 8), torch.ones(16)), shapes))
    assert module.training
    x, scale = torch.randn(3, 9, 8), torch.randn(16)
    assert_same(program(x=x, scale=scale), module.eval()(x, scale).detach().numpy())


def test_what_pytorch_cannot_export():
    with pytest.raises(lm.CompileError, match="PyTorch cannot export Tagger"):
        lm.from_torch(Tagger(), (torch.randn(2, 4, 5), torch.ones(16)))
    with pytest.raises(lm.CompileError, match=r"takes a torch\.nn\.Module"):
        lm.from_torch(print, ())
