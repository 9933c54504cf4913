"""A sweep's process, which runs one command after another. The first to fail ends it, with that command's status."""

import gc
import os
import sys
from multiprocessing.connection import Connection

import torch

from sagnet_rp.cli.main import main


def serve(sweep: Connection) -> int:
    while True:
        arguments, log = sweep.recv()
        with log.open("ab") as file:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(file.fileno(), stream.fileno())
        if status := main(arguments):
            return status
        gc.collect()
        torch.cuda.empty_cache()  # the next job, and those beside it, judge by the card's free memory
        sweep.send("finished")


if __name__ == "__main__":
    sys.exit(serve(Connection(int(sys.argv[1]))))
