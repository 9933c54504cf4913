"""Run by the released code, in a folder that it fills with what users may have stored."""

import io
import json
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from unittest.mock import patch

import torch
from sagnet_rp.sagnet.module import SagNetModule
from sagnet_rp.stylization.training import DecoderTraining

from sagnet_rp.cli.main import main
from sagnet_rp.stylization.encoder import Encoder


class PowerCut(BaseException):
    pass


def cut_at(kind, step):
    original = kind.training_step

    def training_step(self, batch, *args):
        if self.global_step == step:
            raise PowerCut
        return original(self, batch)

    return patch.object(kind, "training_step", training_step)


def run(*argv):
    with redirect_stdout(io.StringIO()) as printed:
        assert main([*argv, "--json"]) == 0
    return json.loads(printed.getvalue())


commands = json.loads(sys.argv[1])
torch.manual_seed(0)
torch.save(Encoder().state_dict(), "encoder.pth")
for name, command in commands["resumable"].items():
    run(*command, f"--out=whole/{name}")
    kind, step = (DecoderTraining, 1) if name == "decoder" else (SagNetModule, 3)
    with cut_at(kind, step), suppress(PowerCut):
        run(*command, f"--out=broken/{name}")
Path("printed.json").write_text(json.dumps({name: run(*command) for name, command in commands["others"].items()}))
