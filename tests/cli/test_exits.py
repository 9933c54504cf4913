import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from sagnet_rp.cli.main import exit_status
from sagnet_rp.cli.output import print_json, print_table
from sagnet_rp.errors import UserError
from sagnet_rp.files.writing import check_outputs, write_text

ODD = os.fsdecode(b"caf\xe9 \x1b[2J\r\xc2\x9b\xc3\xa9.png")


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
@pytest.mark.parametrize("disguise", [None, SystemExit(1), RuntimeError("worker died")])
def test_a_signal_decides_the_status_whatever_a_library_makes_of_it(number, status, disguise):
    cleaned, before = [], signal.getsignal(signal.SIGTERM)

    def command():
        try:
            signal.default_int_handler(0, None) if number == signal.SIGINT else signal.raise_signal(number)
        finally:
            cleaned.append(True)
            if disguise:
                raise disguise

    assert exit_status(command) == status
    assert cleaned
    assert signal.getsignal(signal.SIGTERM) == before


@pytest.mark.parametrize("allocate", [lambda: torch.empty(2**58), lambda: bytearray(2**60)])
def test_running_out_of_memory_is_one_line(allocate, capsys):
    assert exit_status(allocate) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("error: out of memory")


def vanish(batch):
    raise UserError("gone.png: No such file")


def test_a_workers_error_comes_without_its_traceback(capsys):
    assert exit_status(lambda: list(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=vanish))) == 2
    assert capsys.readouterr().err == "error: gone.png: No such file\n"


def test_a_name_that_a_library_cannot_encode_is_named(capsys):
    assert exit_status(ODD.encode) == 2
    assert capsys.readouterr().err.startswith(r"error: caf\udce9")


def test_a_fault_of_the_program_keeps_its_traceback():
    with pytest.raises(ZeroDivisionError):
        exit_status(lambda: 1 // 0)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_under_standard_output():
    with Path("/dev/full").open("w") as full:
        ran = subprocess.run([sys.executable, "-m", "sagnet_rp"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (ran.returncode, ran.stderr) == (2, "error: [Errno 28] No space left on device\n")


def test_odd_names_are_shown_escaped_and_read_back_from_json(capsys, cli, tmp_path):
    print_table([ODD], [[ODD]], ODD, [ODD])
    assert capsys.readouterr().out.count(r"caf\udce9 \x1b[2J\r\x9bé.png") == 4
    print_json({ODD: Path(ODD), "score": float("nan")})
    text = capsys.readouterr().out
    assert text.replace("\n", "").isprintable()
    assert json.loads(text) == {ODD: ODD, "score": None}
    write_text(tmp_path / "a.json", json.dumps(ODD, ensure_ascii=False))
    assert json.loads((tmp_path / "a.json").read_text(encoding="utf-8")) == ODD
    assert cli("train", f"--{ODD}").err.replace("\n", "").isprintable()


def test_an_input_is_not_overwritten_through_a_link(tmp_path):
    (tmp_path / "a").touch()
    (tmp_path / "b").symlink_to("a")
    check_outputs([tmp_path / "new"], [tmp_path / "a"])
    with pytest.raises(UserError, match="would overwrite"):
        check_outputs([tmp_path / "b"], [tmp_path / "missing", tmp_path / "a"])
