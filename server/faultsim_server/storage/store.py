"""Everything that the server keeps: records in SQLite, and a folder of files for each.

Files are on disk before their record is committed, and a record is committed before its call is answered.
So a crash loses nothing that was acknowledged, and leaves at most files that the next start sweeps away.
"""

import os
import re
import shutil
import sqlite3
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

import filelock
from google.protobuf import json_format
from google.protobuf.message import Message

from faultsim.errors import InputError
from faultsim.remote.errors import ConflictError, NotFoundError
from faultsim_proto.v1.faults_pb2 import FaultList, Variant
from faultsim_proto.v1.jobs_pb2 import Job
from faultsim_proto.v1.models_pb2 import Model
from faultsim_proto.v1.pattern_sets_pb2 import PatternSet

M = TypeVar("M", bound=Message)

SCHEMA_VERSION = 1
DATABASE = "store.sqlite"
# A record's body is its message of the API as JSON, so a new field needs no migration.
_TABLE = """
CREATE TABLE {name} (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    display_name TEXT NOT NULL,
    model TEXT REFERENCES models (id),
    fault_list TEXT REFERENCES fault_lists (id),
    body TEXT NOT NULL
);
CREATE INDEX {name}_by_model ON {name} (model);
"""
_FILTERS = {
    "model": "model = ?",
    "fault_list": "fault_list = ?",
    "display_name": "display_name = ?",
    "prefix": "instr(id, ?) = 1",
    "state": "json_extract(body, '$.state') = ?",
}
_PAGE, _LARGEST_PAGE, _PAGE_BYTES = 100, 1000, 2**21


class Store(ExitStack):
    """Only one process at a time can open a store. The lock goes with the process, even if that is killed."""

    def __init__(self, root: Path) -> None:
        super().__init__()
        self.root, self.lock = root.resolve(), threading.RLock()
        self.models = Table(self, "models", "model", Model)
        self.fault_lists = Table(self, "fault_lists", "fault list", FaultList)
        self.variants = Table(self, "variants", "variant", Variant)
        self.pattern_sets = Table(self, "pattern_sets", "pattern set", PatternSet)
        self.jobs = Table(self, "jobs", "job", Job)
        self._scratch = self.root / "faultsim-scratch"
        try:
            self._open([self.models, self.fault_lists, self.variants, self.pattern_sets, self.jobs])
        except BaseException:
            self.close()
            raise

    def query(self, sql: str, *values: object) -> list[Any]:
        with self.lock:
            return self._database.execute(sql, values).fetchall()

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """An empty folder for a new record's files, which `Table.add` moves into place."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as parent:
            (Path(parent) / "files").mkdir()
            yield Path(parent) / "files"

    def _open(self, tables: list["Table[Any]"]) -> None:
        if self.root.is_file():
            raise InputError(f"the store {self.root} is a file: give a folder")
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            self.enter_context(
                filelock.FileLock(self.root / "store.lock", blocking=False, thread_local=False)
            )
        except filelock.Timeout:
            raise InputError(f"the store {self.root} is in use by another server") from None
        try:
            self._database = sqlite3.connect(
                self.root / DATABASE, isolation_level=None, check_same_thread=False
            )
            self.callback(self._database.close)
            # EXTRA also syncs the journal's removal, which is the commit.
            self._database.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = EXTRA;")
            ((version,),) = self.query("PRAGMA user_version")
            if version > SCHEMA_VERSION:
                raise InputError(
                    f"the store {self.root} has schema version {version}, and this release reads up to "
                    f"{SCHEMA_VERSION}: upgrade dnn-atpg"
                )
            if not version:
                # With no records, the sweep would take every file for the remains of a crash.
                if any(table.strays([]) for table in tables):
                    raise InputError(
                        f"the store {self.root} has files, and its {DATABASE} is missing or empty"
                    )
                schema = "".join(_TABLE.format(name=table.name) for table in tables)
                self._database.executescript(
                    f"BEGIN; {schema} PRAGMA user_version = {SCHEMA_VERSION}; COMMIT;"
                )
            shutil.rmtree(self._scratch, ignore_errors=True)
            self._scratch.mkdir(exist_ok=True)
            for table in tables:
                table.root.mkdir(exist_ok=True)
                for stray in table.strays([row[0] for row in self.query(f"SELECT id FROM {table.name}")]):
                    shutil.rmtree(stray)
        except sqlite3.Error as error:
            raise InputError(f"cannot open {self.root / DATABASE}: {error}") from None
        sync_folder(self.root)


class Table(Generic[M]):
    """The records of one kind, oldest first."""

    def __init__(self, store: Store, name: str, noun: str, kind: type[M]) -> None:
        self._store, self.name, self.noun, self._kind = store, name, noun, kind
        self.root = store.root / name

    def find(self, id: str) -> M | None:
        rows = self._store.query(f"SELECT body FROM {self.name} WHERE id = ?", id)
        return self._parse(rows[0][0]) if rows else None

    def get(self, id: str) -> M:
        if (record := self.find(id)) is None:
            raise NotFoundError(f"the server has no {self.noun} {id!r}")
        return record

    def where(self, field: str, value: str) -> list[M]:
        sql = f"SELECT body FROM {self.name} WHERE {_FILTERS[field]} ORDER BY position"
        return [self._parse(body) for (body,) in self._store.query(sql, value)]

    def page(self, size: int, token: str, model: str = "") -> tuple[list[M], str]:
        """Some records, and the token of the next page."""
        if size < 0 or not re.fullmatch(r"[0-9]{0,18}", token):
            raise InputError("the page size is negative, or the page token is not one that the server gave")
        size = min(size or _PAGE, _LARGEST_PAGE)
        sql = f"SELECT position, length(body) FROM {self.name} WHERE position > ? AND ? IN ('', model)"
        with self._store.lock:
            rows = self._store.query(f"{sql} ORDER BY position LIMIT ?", int(token or 0), model, size + 1)
            records: list[M] = []
            room = _PAGE_BYTES
            for position, length in rows:
                if records and (len(records) == size or length > room):
                    return records, token
                ((body,),) = self._store.query(f"SELECT body FROM {self.name} WHERE position = ?", position)
                records.append(self._parse(body))
                room, token = room - length, str(position)
        return records, ""

    def add(self, record: Any, files: Path | None = None) -> M:
        """Store a record with its staged files. If its id is here already, that record is returned."""
        record.create_time.GetCurrentTime()
        if files:
            sync_folder(files)
        with self._store.lock:
            if (known := self.find(record.id)) is not None:
                return known
            if files:
                shutil.rmtree(self.folder(record.id), ignore_errors=True)
                files.rename(self.folder(record.id))
                sync_folder(self.root)
            links = [getattr(record, field, "") or None for field in ("model", "fault_list")]
            sql = f"INSERT INTO {self.name} VALUES (NULL, ?, ?, ?, ?, ?)"
            try:
                self._store.query(sql, record.id, record.display_name, *links, _body(record))
            except sqlite3.IntegrityError:
                shutil.rmtree(self.folder(record.id), ignore_errors=True)
                raise NotFoundError(f"the {self.noun}'s model or fault list has just been deleted") from None
        return record

    def update(self, record: Any) -> None:
        sql = f"UPDATE {self.name} SET display_name = ?, body = ? WHERE id = ?"
        self._store.query(sql, record.display_name, _body(record), record.id)

    def delete(self, id: str) -> None:
        with self._store.staging() as trash, self._store.lock:
            self.get(id)
            try:
                self._store.query(f"DELETE FROM {self.name} WHERE id = ?", id)
            except sqlite3.IntegrityError:
                raise ConflictError(f"the {self.noun} {id} is used by a job or a pattern set") from None
            if self.folder(id).exists():
                self.folder(id).rename(trash / id)

    def folder(self, id: str) -> Path:
        """The id must come from a record, never from a request."""
        return self.root / id

    @contextmanager
    def reading(self, id: str) -> Iterator[Path]:
        """A record's folder. A file there that cannot be read is our failure, and not the caller's."""
        self.get(id)
        try:
            yield self.folder(id)
        except (InputError, OSError) as error:
            self.get(id)  # it may have been deleted meanwhile
            raise RuntimeError(f"the files of the {self.noun} {id} are damaged") from error

    def strays(self, ids: list[str]) -> list[Path]:
        """Folders that are named like a record's and have none. Nothing else in the store is ever removed."""
        known = set(ids)
        folders = (path for path in self.root.glob("*") if path.name not in known and path.is_dir())
        return [path for path in folders if re.fullmatch(r"([0-9a-f]{32}){1,2}", path.name)]

    def _parse(self, body: str) -> M:
        return json_format.Parse(body, self._kind(), ignore_unknown_fields=True)


def sync_folder(folder: Path) -> None:
    """Make the names in a folder outlast a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _body(record: Message) -> str:
    return json_format.MessageToJson(record, preserving_proto_field_name=True, indent=None, sort_keys=True)
