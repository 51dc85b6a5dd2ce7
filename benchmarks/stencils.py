"""Image pipelines with no schedule, beside the best of Halide's autoschedulers.

Run it alone, or as `run.py --only stencils`.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tables import print_table
from turns import THREADS, contest

import lamina as lm
from lamina import f32

HEIGHT, WIDTH = 1536, 2560
"""The size of the result."""
H, W = lm.dim("H"), lm.dim("W")
AUTOSCHEDULERS = ("Adams2019", "Mullapudi2016", "Li2018")
"""All that Halide ships for CPUs. Its fourth, Anderson2021, needs a GPU."""
_ROOM = 64


# Each function of slices runs as it is in NumPy, and as a graph in Lamina.


def blur(image: Any) -> Any:
    across = (image[:, :-2] + image[:, 1:-1] + image[:, 2:]) / 3
    return (across[:-2] + across[1:-1] + across[2:]) / 3


def _box(a: f32[H, W]) -> Any:
    return (
        (a[:-2, :-2] + a[:-2, 1:-1] + a[:-2, 2:])
        + (a[1:-1, :-2] + a[1:-1, 1:-1] + a[1:-1, 2:])
        + (a[2:, :-2] + a[2:, 1:-1] + a[2:, 2:])
    )


def harris(image: Any) -> Any:
    g = 0.299 * image[0] + 0.587 * image[1] + 0.114 * image[2]
    dx = g[:-2, 2:] - g[:-2, :-2] + 2 * (g[1:-1, 2:] - g[1:-1, :-2]) + g[2:, 2:] - g[2:, :-2]
    dy = g[2:, :-2] - g[:-2, :-2] + 2 * (g[2:, 1:-1] - g[:-2, 1:-1]) + g[2:, 2:] - g[:-2, 2:]
    dx, dy = dx * (1 / 12), dy * (1 / 12)
    xx, yy, xy = _box(dx * dx), _box(dy * dy), _box(dx * dy)
    trace = xx + yy
    return xx * yy - xy * xy - 0.04 * trace * trace


box = lm.graph(_box)


def blur_kernel(image: f32[H, W], out: f32[H - 2, W - 2]) -> None:
    across = (image[:, :-2] + image[:, 1:-1] + image[:, 2:]) / 3
    out[:] = (across[:-2] + across[1:-1] + across[2:]) / 3


def harris_kernel(image: f32[3, H, W], out: f32[H - 4, W - 4]) -> None:
    g = 0.299 * image[0] + 0.587 * image[1] + 0.114 * image[2]
    dx = g[:-2, 2:] - g[:-2, :-2] + 2 * (g[1:-1, 2:] - g[1:-1, :-2]) + g[2:, 2:] - g[2:, :-2]
    dy = g[2:, :-2] - g[:-2, :-2] + 2 * (g[2:, 1:-1] - g[:-2, 1:-1]) + g[2:, 2:] - g[:-2, 2:]
    dx, dy = dx * (1 / 12), dy * (1 / 12)
    xx, yy, xy = box(dx * dx), box(dy * dy), box(dx * dy)
    trace = xx + yy
    out[:] = xx * yy - xy * xy - 0.04 * trace * trace


# The same arithmetic in Halide, whose first index is the last of NumPy's.


def _halide_func(element: Callable[[Any, Any], Any]) -> Any:
    import halide as hl

    func, x, y = hl.Func(), hl.Var("x"), hl.Var("y")
    func[x, y] = element(x, y)
    return func


def _halide_blur(image: Any) -> Any:
    across = _halide_func(lambda x, y: (image[x, y] + image[x + 1, y] + image[x + 2, y]) / 3)
    return _halide_func(lambda x, y: (across[x, y] + across[x, y + 1] + across[x, y + 2]) / 3)


def _halide_harris(image: Any) -> Any:
    import halide as hl

    func, number = _halide_func, hl.f32
    red, green, blue, twelfth, k = map(number, (0.299, 0.587, 0.114, 1 / 12, 0.04))
    g = func(lambda x, y: red * image[x, y, 0] + green * image[x, y, 1] + blue * image[x, y, 2])

    def slope(at: Callable[[int, int], Any]) -> Any:
        return (at(2, 0) - at(0, 0) + 2 * (at(2, 1) - at(0, 1)) + at(2, 2) - at(0, 2)) * twelfth

    def box_of_product(a: Any, b: Any) -> Any:
        p = func(lambda x, y: a[x, y] * b[x, y])

        def row(x: Any, y: Any) -> Any:
            return p[x, y] + p[x + 1, y] + p[x + 2, y]

        return func(lambda x, y: row(x, y) + row(x, y + 1) + row(x, y + 2))

    dx = func(lambda x, y: slope(lambda along, across: g[x + along, y + across]))
    dy = func(lambda x, y: slope(lambda along, across: g[x + across, y + along]))
    xx, yy, xy = box_of_product(dx, dx), box_of_product(dy, dy), box_of_product(dx, dy)
    trace = func(lambda x, y: xx[x, y] + yy[x, y])
    return func(lambda x, y: xx[x, y] * yy[x, y] - xy[x, y] * xy[x, y] - k * trace[x, y] ** 2)


@dataclass(frozen=True)
class ImagePipeline:
    function: Callable[[Any], Any]
    kernel: Callable[..., None]
    in_halide: Callable[[Any], Any]
    margin: int
    """How many more rows and columns the image has than the result."""
    channels: tuple[int, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.channels, HEIGHT + self.margin, WIDTH + self.margin)

    def image(self) -> np.ndarray:
        return np.random.default_rng(0).random(self.shape, np.float32)

    def checked(self, run: Callable[[np.ndarray, np.ndarray], Any]) -> Callable[[], object]:
        """The call to time, once it has matched NumPy. `run` returns a result, or writes `out`."""
        expected = self.function(image := self.image())
        result = run(image, out := np.zeros_like(expected))
        np.testing.assert_allclose(
            out if result is None else result, expected, rtol=1e-5, atol=1e-6
        )
        return partial(run, image, out)


PIPELINES = {
    "blur": ImagePipeline(blur, blur_kernel, _halide_blur, 2),
    "Harris": ImagePipeline(harris, harris_kernel, _halide_harris, 4, (3,)),
}


def _graph(pipeline: ImagePipeline, height: Any, width: Any) -> Callable[..., object]:
    @lm.graph
    def traced(image: f32[*pipeline.channels, height, width]) -> Any:
        return pipeline.function(image)

    program = lm.compile(traced, threads=THREADS)
    return lambda image, _: program(image)


FORMS: dict[str, Callable[[ImagePipeline], Callable[..., object]]] = {
    "graph, fixed sizes": lambda pipeline: _graph(pipeline, *pipeline.shape[-2:]),
    "graph, symbolic sizes": lambda pipeline: _graph(pipeline, H, W),
    "kernel, symbolic sizes": lambda x: lm.compile(lm.kernel(x.kernel), threads=THREADS),
}


def _lamina(name: str, form: str) -> Callable[[], object]:
    return PIPELINES[name].checked(FORMS[form](PIPELINES[name]))


def _halide(name: str, autoscheduler: str) -> Callable[[], object]:
    os.environ["HL_NUM_THREADS"] = str(THREADS)
    import halide as hl

    pipeline, library = PIPELINES[name], f"libautoschedule_{autoscheduler.lower()}.*"
    hl.load_plugin(str(next(Path(hl.__file__).parent.rglob(library))))
    shape = pipeline.shape[::-1]
    image = hl.ImageParam(hl.Float(32), len(shape))
    image.set_estimates([(0, extent) for extent in shape])
    result = pipeline.in_halide(image)
    result.set_estimates([(0, WIDTH), (0, HEIGHT)])
    whole, target = hl.Pipeline(result), hl.get_host_target()
    options = hl.AutoschedulerParams(autoscheduler, {"parallelism": str(THREADS)})
    whole.apply_autoscheduler(target, options)
    compiled = whole.compile_to_callable([image], target)
    # Adams2019's tiles may read past the image, which Halide refuses unless there is room for it.
    roomy = np.pad(pipeline.image(), [(0, 0)] * len(pipeline.channels) + [(_ROOM, _ROOM), (0, 0)])
    (buffer := hl.Buffer(roomy)).translate(1, -_ROOM)
    return pipeline.checked(lambda _, out: compiled(buffer, out))


def stencils(_: Iterable[object] = ()) -> Iterator[tuple[str, ...]]:
    """Milliseconds for a float32 image of 1536 by 2560, and their spread."""
    yield "Pipeline", "Written as", "Lamina", *AUTOSCHEDULERS, "Ratio to the best"
    for name in PIPELINES:
        ours = {form: partial(_lamina, name, form) for form in FORMS}
        theirs = {each: partial(_halide, name, each) for each in AUTOSCHEDULERS}
        (timings,) = contest(ours | theirs, [dict], rounds=3)
        peers = [timings[each] for each in AUTOSCHEDULERS]
        for form in FORMS:
            ratio = timings[form].median / min(each.median for each in peers)
            yield name, form, str(timings[form]), *map(str, peers), f"{ratio:.2f}"


if __name__ == "__main__":
    print_table("stencils", stencils)
