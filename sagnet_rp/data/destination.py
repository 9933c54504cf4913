"""The folder that a file is unpacked into. Nothing is written outside it, or beyond the limits."""

import shutil
from pathlib import Path, PurePosixPath

from sagnet_rp.data.walk import real_path
from sagnet_rp.errors import UserError

GROWTH, ALWAYS_ALLOWED, MOST_FILES = 100, 10**9, 5_000_000


class Destination:
    def __init__(self, file: Path, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.file, self.folder = file, real_path(folder)
        self.allowed = max(ALWAYS_ALLOWED, GROWTH * file.stat().st_size)
        self.free = shutil.disk_usage(folder).free
        self.bytes = self.files = 0

    def expect(self, size: int, files: int) -> None:
        """Count what is about to be written."""
        self.bytes += size
        self.files += files
        if self.bytes > self.allowed or self.files > MOST_FILES:
            raise UserError(
                f"{self.file}: refused, since it unpacks to more than {self.allowed / 1e9:.3g} GB or {MOST_FILES:,} "
                "files. If that is right, unpack it yourself, and give the folder as data.root"
            )
        if self.bytes > self.free:
            raise UserError(f"{self.file} unpacks to more than the {self.free / 1e9:.1f} GB that the disk has free")

    def place(self, name: str) -> Path:
        """Where a member goes. The folders above it are made."""
        written, path = PurePosixPath(name.replace("\\", "/")), self.folder / name
        if written.is_absolute() or ".." in written.parts or not real_path(path).is_relative_to(self.folder):
            raise UserError(f"{self.file}: refused, since {name!r} would land outside the folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def check_links(self) -> None:
        """At the end, since a later link can change where an earlier one leads."""
        for link in filter(Path.is_symlink, self.folder.rglob("*")):
            if link.readlink().is_absolute() or not real_path(link).is_relative_to(self.folder):
                name = link.relative_to(self.folder)
                raise UserError(f"{self.file}: refused, since the link {str(name)!r} leads outside the folder")
