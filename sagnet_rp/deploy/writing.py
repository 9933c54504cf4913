"""What may be written beside a finished run."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sagnet_rp.files.progress import notice
from sagnet_rp.training.run_folder import RunFolder


def files_read_by(folder: RunFolder) -> list[Path]:
    """The run's data and its starting weights, which no output may replace."""
    if not folder.record.exists():
        return []
    settings = folder.settings()
    return [*filter(None, [settings.data.root]), Path(settings.model.weights).expanduser()]


@contextmanager
def unless_read_only(run: Path, consequence: str) -> Iterator[None]:
    """A run on a read-only share is still of use: what cannot be stored in it costs a notice."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        notice(f"{run} is read-only, so {consequence}.")
