"""Models as applications ship them: a detector, a segmenter, a recurrent network and a voice.

Heights, widths and lengths are symbolic. Networks that are built here have seeded random weights.
"""

from __future__ import annotations

import shutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from models import MODELS, Inputs, Model, calibrated

_DETECTIONS = 300
"""About this many of the detector's scores pass its threshold, as on a crowded photograph."""


def _pictures(side: int, batch: int, length: int) -> Inputs:
    """They are square at the usual length of 128, and narrower at a smaller one."""
    shape = batch, 3, side, max(side * length // 128 // 32, 1) * 32
    return {"images": np.random.default_rng(0).random(shape, dtype=np.float32)}


def _export(network: Any, inputs: Inputs, axes: dict[int, str], path: Path) -> None:
    """Uses PyTorch's older exporter, as the usual tools for these networks do."""
    import torch

    ((name, example),) = inputs.items()
    torch.onnx.export(
        network,
        (torch.from_numpy(example),),
        path,
        input_names=[name],
        output_names=["output"],
        dynamic_axes={name: axes},
        opset_version=17,
        dynamo=False,
    )


_PICTURE_AXES = {0: "batch", 2: "height", 3: "width"}


def _yolo(path: Path) -> None:
    from networks import Detector

    _export(calibrated(Detector()), _pictures(640, 1, 128), _PICTURE_AXES, path)


def _yolo_with_nms(path: Path) -> None:
    import onnx
    from engines import onnx_runtime

    model = onnx.load(YOLO.path())
    found = onnx_runtime(YOLO.path())(**YOLO.inputs(1, 128))
    ranked = np.sort(found[:, 4:], axis=None)
    threshold = ranked[-_DETECTIONS - 1 : -_DETECTIONS + 1].mean()
    ending = onnx.parser.parse_graph(f"""
        ending (float[batch, 84, anchors] output) => (int64[kept, 3] selected)
        <int64[2] parts = {{4, 80}}, int64[1] most = {{100}},
         float[1] iou = {{0.45}}, float[1] least = {{{threshold:.9f}}}> {{
            columns, scores = Split <axis = 1> (output, parts)
            boxes = Transpose <perm = [0, 2, 1]> (columns)
            selected = NonMaxSuppression <center_point_box = 1> (boxes, scores, most, iou, least)
        }}""")
    model.graph.node.extend(ending.node)
    model.graph.initializer.extend(ending.initializer)
    model.graph.output[0].CopyFrom(ending.output[0])
    onnx.save(model, path)


def _unet(path: Path) -> None:
    from networks import UNet

    _export(calibrated(UNet()), _pictures(256, 1, 128), _PICTURE_AXES, path)


def _steps(batch: int, length: int) -> Inputs:
    """There are 100 at the usual length of 128."""
    shape = max(100 * length // 128, 1), batch, 256
    return {"steps": np.random.default_rng(0).standard_normal(shape, dtype=np.float32)}


def _lstm(path: Path) -> None:
    from networks import Recurrent

    _export(Recurrent().eval(), _steps(1, 128), {0: "length", 1: "batch"}, path)


def _phonemes(_batch: int, length: int) -> Inputs:
    """The scales turn the voice's noise off, so that two runtimes can be compared."""
    ids = np.random.default_rng(0).integers(3, 60, (1, length))
    scales = np.array([0, 1, 0], np.float32)
    return {"input": ids, "input_lengths": np.array([length]), "scales": scales}


def _piper(path: Path) -> None:
    from huggingface_hub import hf_hub_download

    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copyfile(hf_hub_download("rhasspy/piper-voices", file), path)


def _quantized_minilm(path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), path)


YOLO = Model("yolov8n", _yolo, partial(_pictures, 640), has_length=True)
UNET = Model("unet", _unet, partial(_pictures, 256), has_length=True)
LSTM = Model("lstm", _lstm, _steps, has_length=True)
PIPER = Model("piper-ljspeech", _piper, _phonemes, has_length=True)
APPLICATIONS = (
    YOLO,
    Model("yolov8n-nms", _yolo_with_nms, YOLO.inputs, has_length=True),
    UNET,
    LSTM,
    PIPER,
    Model("minilm-int8", _quantized_minilm, MODELS["minilm"].inputs, has_length=True),
)
