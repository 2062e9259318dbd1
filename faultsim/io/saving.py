"""The one writer of results, for every command and every `save`. Its rule: nothing is lost.

A file is replaced or removed only if the new one has the same bytes, or if we wrote it for the same job and
nobody has changed it since. Whatever else is in the way is kept under a new name:

    a file               faults.csv becomes faults.kept-1.csv
    another job's result goes whole into the folder kept-1, where it still opens

Where other tools find a file by its name, as in a firmware's source tree, `refuse` stops the write instead.
"""

import itertools
import json
import logging
import os
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from faultsim.errors import InputError
from faultsim.io.files import PathLike, atomic_write, file_digest, write_file
from faultsim.io.folders import Replacement, replacing
from faultsim.io.text import as_text

Record = Mapping[str, Any]
"""The content of an index. Its entry `files` has the SHA-256 of each file of the result, by name."""
Moves = dict[Path, Path]
"""The old and the new path of each thing that was kept."""

_log = logging.getLogger("faultsim")


@contextmanager
def saving(
    path: PathLike, *, refuse: bool = False, is_ours: Callable[[Path], bool] = lambda path: False
) -> Iterator[IO[bytes]]:
    """A single file. It has no index, so an earlier one is ours only if `is_ours` can tell by its content."""
    target = Path(path)
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is to be written, and it is a folder or a device: name a file")

    def make_room(new: Path) -> None:
        if _differs(target, new) and not is_ours(target):
            if refuse:
                raise _refusal(target)
            set_aside([target])

    with atomic_write(target, make_room) as file:
        yield file


def save_file(path: PathLike, content: bytes | str, *, refuse: bool = False) -> None:
    """`saving`, for a content that is at hand. Text is UTF-8."""
    with saving(path, refuse=refuse) as file:
        file.write(as_text(content).encode() if isinstance(content, str) else content)


@dataclass(frozen=True)
class Index:
    """The JSON file in which one kind of result lists its files.

    job: what a record was made for. It raises a LookupError for a record of another kind.
    needs: the files that a result needs and does not list, as they are the user's.
    """

    name: str
    job: Callable[[Record], object]
    needs: Callable[[Record], Collection[str]] = lambda record: ()


CAMPAIGN_INDEX = Index(
    "vulnerability.json", job=lambda record: (record["model"]["id"], record.get("campaign"))
)
"""Of the folder of `atpg vulnerability`, which a server's client writes too."""


@dataclass(frozen=True)
class Earlier:
    """A result that is in a folder. unchanged: those of its files that nobody has changed since."""

    job: object
    files: frozenset[str]
    unchanged: frozenset[str]

    @classmethod
    def find(cls, folder: Path, index: Index) -> "Earlier | None":
        """None unless the folder has a readable index of this kind."""
        try:
            record = json.loads((folder / index.name).read_bytes())
            job = index.job(record)
            listed = {name: _hash_in(entry) for name, entry in record["files"].items()}
            files = {name for name in (*listed, *index.needs(record)) if _holds(folder, name)}
            unchanged = {name for name in files if file_digest(folder / name) == listed.get(name)}
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return None
        return cls(job, frozenset({index.name, *files}), frozenset({index.name, *unchanged}))


class Output:
    """A result that is being written. Put its files in `staged`, and then call `commit`.

    ours: the files of the earlier result that may be replaced or removed.
    """

    def __init__(self, replacement: Replacement, index: Index, inputs: Collection[PathLike]) -> None:
        self.staged = replacement.staged
        self._folder = folder = replacement.folder
        self._replacement = replacement
        self._index = index
        self._digests: dict[tuple[Path, int, int], str] = {}
        self._earlier = Earlier.find(folder, index)
        unchanged = self._earlier.unchanged if self._earlier else ()
        read = {Path(path).resolve() for path in inputs}
        self.ours = {name for name in unchanged if (folder / name).resolve() not in read}

    def hashes(self) -> dict[str, str]:
        """Of the files that are staged so far."""
        paths = sorted(path for path in self.staged.rglob("*") if path.is_file())
        return {path.relative_to(self.staged).as_posix(): self._digest(path) for path in paths}

    def _digest(self, path: Path) -> str:
        """A fault list can take gigabytes, so a file is read only once."""
        status = path.stat()
        key = (path, status.st_ino, status.st_mtime_ns)
        if key not in self._digests:
            self._digests[key] = file_digest(path)
        return self._digests[key]

    def commit(self, record: Record, *, refuse: bool = False) -> Moves:
        """Write the index, and put all the files in place in one step. `files` defaults to all of them."""
        folder = self._folder
        hashes = self.hashes()
        text = json.dumps({**record, "files": record.get("files", hashes)}, indent=2, allow_nan=False)
        write_file(self.staged / self._index.name, text + "\n")
        foreign = [name for name in (self._index.name, *hashes) if name not in self.ours]
        in_the_way = [folder / name for name in foreign if _differs(folder / name, self.staged / name)]
        if refuse and in_the_way:
            raise _refusal(in_the_way[0])
        moved = {}
        if self._earlier and self._earlier.job != self._index.job(json.loads(text)):
            moved[folder] = self._keep(self._earlier)
        moved |= set_aside(in_the_way)
        self._replacement.commit(remove=self.ours, last=self._index.name)
        for parent in {(folder / name).parent for name in self.ours} - {folder}:
            with suppress(OSError):  # it is not empty
                parent.rmdir()
        return moved

    def _keep(self, earlier: Earlier) -> Path:
        copy = self._replacement.scratch / "kept"
        for name in earlier.files:
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            # A file that stays in the folder gets a copy, or a later edit would change both.
            keep = _second_name if name in self.ours else shutil.copy2
            keep(self._folder / name, copy / name)
        kept = copy.rename(_free(self._folder, "kept-"))
        _log.warning("%s held the result of another job. That is now in %s.", self._folder, kept)
        return kept


@contextmanager
def saving_folder(folder: PathLike, index: Index, *, inputs: Collection[PathLike] = ()) -> Iterator[Output]:
    """A result of several files, all or nothing. inputs: files that the job has read, and that must stay."""
    with replacing(Path(folder)) as replacement:
        yield Output(replacement, index, inputs)


def set_aside(paths: Collection[Path]) -> Moves:
    """Keep these files, which are about to be replaced, under new names.

    Where it can, a file keeps its old name too, so that the old result stays whole until it is replaced.
    """
    moved = {}
    for path in paths:
        moved[path] = _free(path.parent, f"{path.stem}.kept-", path.suffix)
        try:
            os.link(path, moved[path], follow_symlinks=False)
        except (OSError, NotImplementedError):
            path.rename(moved[path])
        _log.warning("Kept the earlier %s as %s.", path, moved[path].name)
    return moved


def _refusal(path: Path) -> InputError:
    return InputError(
        f"{path} is in the way, and is no unchanged file of this job: move it, or write elsewhere"
    )


def _hash_in(entry: Any) -> object:
    """An export's manifest gives more than the hash of each file."""
    return entry if isinstance(entry, str) else entry["sha256"]


def _holds(folder: Path, name: str) -> bool:
    """An index may come from anywhere, so a name that leads out of the folder counts for nothing."""
    return (folder / name).is_file() and (folder / name).resolve().is_relative_to(folder.resolve())


def _differs(old: Path, new: Path) -> bool:
    """Whether something is at `old` that `new` would not stand in for."""
    return os.path.lexists(old) and not (old.is_file() and file_digest(old) == file_digest(new))


def _free(folder: Path, start: str, end: str = "") -> Path:
    """The first numbered name that nothing has."""
    paths = (folder / f"{start}{number}{end}" for number in itertools.count(1))
    return next(path for path in paths if not os.path.lexists(path))


def _second_name(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
