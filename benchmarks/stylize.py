"""AdaIN at 512 px beside a textbook float32 pipeline: encode both images, transfer, decode."""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

import torch
from torch import Tensor

from benchmarks import style_inputs as inputs
from benchmarks import style_textbook as textbook
from benchmarks.measure import Row, median_seconds, seconds
from sagnet_rp.rp import RandomProjection
from sagnet_rp.stylization.method import Method, match
from sagnet_rp.stylization.stylizer import Stylizer

GOALS = {"bf16": 2.5, "float32": 1.15}
ROUNDS = 5


def render(method: Method, content: Tensor, style: Tensor, rp: RandomProjection | None) -> Tensor:
    return method.render(method.content(content), [(method.style(style), 1)], rp)


@torch.no_grad()
def run(device: torch.device, precision: str) -> Iterator[Row]:
    with inputs.weights(device, precision) as options:
        method, networks = Stylizer(**options).loaded.method, inputs.textbook_networks(options)
    pair = inputs.pair(device)
    calls: dict[str, Callable[[], Tensor]] = {
        "textbook": partial(textbook.stylize, *networks, *pair),
        "plain": partial(render, method, *pair, None),
        "fast": partial(render, method, *pair, RandomProjection.preset("fast").eval()),
    }
    images = {name: call() for name, call in calls.items()}
    rounds = [{name: seconds(call, device) for name, call in calls.items()} for _ in range(ROUNDS)]
    theirs, plain, fast = (median(times[name] for times in rounds) for name in calls)

    detail = f"{plain:.3g} s against {theirs:.3g} s"
    yield Row("plain AdaIN: faster than textbook", theirs / plain, at_least=GOALS[precision], detail=detail)
    yield Row("with fast RP, end to end: time added", 100 * (fast / plain - 1), "%", at_most=15)
    yield from _rp_alone(method, pair, plain)
    if inputs.TRAINED:
        yield Row("PSNR against textbook", inputs.psnr(images["plain"], images["textbook"]), "dB", at_least=35)


def _rp_alone(method: Any, pair: tuple[Tensor, Tensor], plain: float) -> Iterator[Row]:
    content, style = (method.content(image).features for image in pair)
    for preset in ("fast", "paper", "adain"):
        call = partial(match, content, style, method.matcher, RandomProjection.preset(preset).eval())
        first, warm = seconds(call, content.device), median_seconds(call, content.device, repeats=1, warmup=0)
        detail = f"{warm:.3g} s; first call {first:.3g} s"
        yield Row(f"RP alone, {preset}: share of plain AdaIN's time", 100 * warm / plain, "%", detail=detail)
