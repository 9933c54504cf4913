"""`sagnet-rp COMMAND`: finds the command's module, and runs it."""

import io
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from sagnet_rp import __version__
from sagnet_rp.cli.exits import exit_status
from sagnet_rp.errors import UserError, brief
from sagnet_rp.files.text import printable

COMMANDS = {
    "demo": "train ERM and SagNet on generated shapes, with no download",
    "train": "train one model",
    "auto": "choose a model for your data, estimate how it does at a new site, and train it",
    "evaluate": "score a run by domain and class, and write a page of its mistakes",
    "sweep": "train configs x held-out domains x seeds",
    "report": "turn run folders into a table",
    "shape-bias": "how often models decide by shape rather than texture",
    "domain-gap": "proxy A-distance between domains in a model's features",
    "adversary-study": "shape bias and domain gap against the adversarial weight",
    "data": "check a dataset, or download one",
    "predict": "label pictures with a run's model",
    "adapt": "fit a run's model to unlabelled pictures of a new site",
    "export": "write a run's model as safetensors or ONNX",
    "stylize": "transfer a style to pictures",
    "train-decoder": "fit a decoder for stylize",
    "style-metrics": "score stylized pictures",
    "style-grid": "compare stylize settings in one picture",
}


def usage() -> str:
    lines = "\n".join(f"  {name:<17}{job}" for name, job in COMMANDS.items())
    return f"usage: sagnet-rp COMMAND [--help]\n\n{lines}"


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and give its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a file's name need not be UTF-8
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    warnings.formatwarning = lambda message, *_, **__: printable(f"warning: {message}\n", keep="\n")
    warnings.filterwarnings("ignore", module=r"PIL\.")  # on metadata and sizes, which the image reader judges itself
    return exit_status(lambda: _run(*(sys.argv[1:] if argv is None else argv)))


def _run(command: str = "--help", *rest: str) -> int | None:
    if command in ("-h", "--help", "--version"):
        print(__version__ if command == "--version" else usage())
        return 0
    if command not in COMMANDS:
        raise UserError(f"unknown command {brief(command)}; choose from {', '.join(COMMANDS)}")
    return import_module(f"sagnet_rp.cli.{command.replace('-', '_')}").main(list(rest))
