"""PyTorch networks with the layouts of well-known models, for `applications.py` to export."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def _unit(inputs: int, outputs: int, side: int = 1, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class _Split(nn.Module):
    """Half the channels go through a chain of blocks, and every step's result is kept."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = False) -> None:
        super().__init__()
        half, self.residual = outputs // 2, residual
        self.first, self.last = _unit(inputs, outputs), _unit((2 + depth) * half, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(_unit(half, half, 3), _unit(half, half, 3)) for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(block(parts[-1]) + parts[-1] if self.residual else block(parts[-1]))
        return self.last(torch.cat(parts, 1))


class _Pyramid(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.last = _unit(width, width // 2), _unit(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.first(x)]
        for _ in range(3):
            parts.append(functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.last(torch.cat(parts, 1))


class Detector(nn.Module):
    """YOLOv8n's layout. It gives a box and 80 scores for each anchor."""

    BINS, CLASSES, STRIDES = 16, 80, (8, 16, 32)

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)

        def stage(width: int, depth: int) -> nn.Sequential:
            return nn.Sequential(_unit(width // 2, width, 3, 2), _Split(width, width, depth, True))

        def head(inputs: int, width: int, outputs: int) -> nn.Module:
            units = _unit(inputs, width, 3), _unit(width, width, 3)
            return nn.Sequential(*units, nn.Conv2d(width, outputs, 1))

        self.fine = nn.Sequential(_unit(3, 16, 3, 2), stage(32, 1), stage(64, 2))
        self.middle, self.coarse = stage(128, 2), nn.Sequential(stage(256, 1), _Pyramid(256))
        self.up = nn.ModuleList([_Split(384, 128), _Split(192, 64)])
        self.shrink = nn.ModuleList([_unit(64, 64, 3, 2), _unit(128, 128, 3, 2)])
        self.down = nn.ModuleList([_Split(192, 128), _Split(384, 256)])
        self.boxes = nn.ModuleList(head(n, 64, 4 * self.BINS) for n in (64, 128, 256))
        self.scores = nn.ModuleList(head(n, self.CLASSES, self.CLASSES) for n in (64, 128, 256))
        self.mean = nn.Conv2d(self.BINS, 1, 1, bias=False)
        self.mean.weight.data[:] = torch.arange(self.BINS).view(1, -1, 1, 1)

    def forward(self, images: Tensor) -> Tensor:
        fine = self.fine(images)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = self.up[0](torch.cat([functional.interpolate(coarse, scale_factor=2), middle], 1))
        fine = self.up[1](torch.cat([functional.interpolate(middle, scale_factor=2), fine], 1))
        middle = self.down[0](torch.cat([self.shrink[0](fine), middle], 1))
        coarse = self.down[1](torch.cat([self.shrink[1](middle), coarse], 1))
        return self._decoded([fine, middle, coarse])

    def _decoded(self, levels: list[Tensor]) -> Tensor:
        batch, found, anchors, strides = levels[0].shape[0], [], [], []
        for x, boxes, scores, stride in zip(
            levels, self.boxes, self.scores, self.STRIDES, strict=True
        ):
            both = torch.cat([boxes(x), scores(x)], 1)
            found.append(both.view(batch, 4 * self.BINS + self.CLASSES, -1))
            height, width = x.shape[2:]
            centres = (torch.arange(n, dtype=x.dtype) + 0.5 for n in (height, width))
            rows, columns = torch.meshgrid(*centres, indexing="ij")
            anchors.append(torch.stack([columns, rows], -1).view(-1, 2))
            strides.append(torch.full((height * width, 1), stride, dtype=x.dtype))
        bins, scores = torch.cat(found, 2).split([4 * self.BINS, self.CLASSES], 1)
        shares = bins.view(batch, 4, self.BINS, -1).transpose(1, 2).softmax(1)
        before, after = self.mean(shares).view(batch, 4, -1).chunk(2, 1)
        centre = torch.cat(anchors).T.unsqueeze(0)
        low, high = centre - before, centre + after
        boxes = torch.cat([(low + high) / 2, high - low], 1) * torch.cat(strides).T
        return torch.cat([boxes, scores.sigmoid()], 1)


class UNet(nn.Module):
    """Four levels, from 32 channels to 256, with bilinear upsampling."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)

        def twice(inputs: int, outputs: int) -> nn.Module:
            layers: list[nn.Module] = []
            for n in inputs, outputs:
                convolution = nn.Conv2d(n, outputs, 3, padding=1, bias=False)
                layers += convolution, nn.BatchNorm2d(outputs), nn.LeakyReLU(0.1)
            return nn.Sequential(*layers)

        widths = 32, 64, 128, 256
        self.down = nn.ModuleList(twice(a, b) for a, b in pairwise((3, *widths)))
        self.up = nn.ModuleList(twice(a + b, b) for a, b in pairwise(reversed(widths)))
        self.last = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skipped: list[Tensor] = []
        for block in self.down:
            skipped.append(x := block(functional.max_pool2d(x, 2) if skipped else x))
        for block, skip in zip(self.up, reversed(skipped[:-1]), strict=True):
            larger = functional.interpolate(x, scale_factor=2, mode="bilinear")
            x = block(torch.cat([skip, larger], 1))
        return self.last(x)


class Recurrent(nn.Module):
    """Two bidirectional LSTM layers, 256 wide."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.LSTM(256, 256, num_layers=2, bidirectional=True)

    def forward(self, steps: Tensor) -> Tensor:
        return self.layers(steps)[0]
