"""`sagnet-rp COMMAND`: finds the command's module, and turns a user's mistake into a short message."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from sagnet_rp import __version__
from sagnet_rp.errors import UserError, describe

COMMANDS = {
    "demo": "train ERM and SagNet on generated shapes, with no download",
    "train": "train one model",
    "evaluate": "accuracy of a run by domain and class, and its confusion matrix",
    "sweep": "train configs x held-out domains x seeds",
    "report": "turn run folders into a table",
    "shape-bias": "how often models decide by shape rather than texture",
    "domain-gap": "proxy A-distance between domains in a model's features",
    "adversary-study": "shape bias and domain gap against the adversarial weight",
    "data": "check a dataset, or download one",
    "predict": "label pictures with a run's model",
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
    command, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help", "--version"):
        print(__version__ if command == "--version" else usage())
        return 0
    try:
        if command not in COMMANDS:
            raise UserError(f"unknown command {command!r}; choose from {', '.join(COMMANDS)}")
        return import_module(f"sagnet_rp.cli.{command.replace('-', '_')}").main(rest) or 0
    except BrokenPipeError:  # `| head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        print(f"error: {describe(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
