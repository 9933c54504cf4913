"""Zip and tar files, member by member."""

import shutil
import tarfile
import zipfile
from pathlib import Path

from sagnet_rp.data.destination import Destination
from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import track

ENCRYPTED, UTF_8 = 0x1, 0x800  # a zip member's flags


def unpack_zip(file: Path, destination: Destination) -> None:
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        if any(member.flag_bits & ENCRYPTED for member in members):
            raise UserError(f"{file} is encrypted: unpack it with its password, and give the folder as data.root")
        destination.expect(sum(member.file_size for member in members), len(members))
        for member in track(members, f"Unpacking {file.name}"):
            name = _zip_name(member).replace("\\", "/")  # as some Windows tools write it
            if name.endswith("/"):
                destination.place(name).mkdir(exist_ok=True)
            else:
                with archive.open(member) as source, destination.place(name).open("wb") as output:
                    shutil.copyfileobj(source, output)


def _zip_name(member: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 without saying so, which would otherwise be read as a DOS code page."""
    try:
        return member.filename if member.flag_bits & UTF_8 else member.filename.encode("cp437").decode()
    except UnicodeError:
        return member.filename


def unpack_tar(file: Path, destination: Destination) -> None:
    """Owners, modes and device files are dropped. tarfile's own filter for that came only with Python 3.11.4."""
    with tarfile.open(file) as tar:
        for member in track(iter(tar.next, None), f"Unpacking {file.name}"):
            destination.expect(member.size, 1)
            place = destination.place(member.name)
            if member.isdir():
                place.mkdir(exist_ok=True)
            elif member.issym():
                place.unlink(missing_ok=True)
                place.symlink_to(member.linkname)
            elif member.islnk():
                if not (original := destination.place(member.linkname)).is_file():
                    raise tarfile.ReadError(f"{member.name} links to a file that it lacks")
                if original != place:
                    place.unlink(missing_ok=True)
                    place.hardlink_to(original)
            elif source := tar.extractfile(member):
                place.unlink(missing_ok=True)  # it may be a link, whose original must stay as it is
                with place.open("wb") as output:
                    shutil.copyfileobj(source, output)
        _require_end(tar, destination)
    destination.check_links()


def _require_end(tar: tarfile.TarFile, destination: Destination) -> None:
    """tarfile takes a cut or garbled header for the end, and checks gzip's sum only when it is read that far."""
    stream = tar.fileobj
    stream.seek(tar.offset)
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("it breaks off before its end mark")
    while rest := stream.read(1 << 20):
        destination.expect(len(rest), 0)
        if b"ustar" in rest:
            raise tarfile.ReadError("more members follow its end mark, as when two archives are joined")
