"""Everything that the server keeps: records in SQLite, and a folder of files for each.

Files are on disk before their record is committed, and a record is committed before its call is answered.
So a crash loses nothing that was acknowledged, and leaves at most files that the next start sweeps away.
"""

import shutil
import sqlite3
from pathlib import Path
from typing import Any

from faultsim.errors import InputError
from faultsim_proto.v1.faults_pb2 import FaultList, Variant
from faultsim_proto.v1.jobs_pb2 import Job
from faultsim_proto.v1.models_pb2 import Deployment, Model
from faultsim_proto.v1.pattern_sets_pb2 import PatternSet
from faultsim_proto.v1.verdicts_pb2 import Verdict
from faultsim_server.storage.database import DATABASE, Database
from faultsim_server.storage.files import sync_folder
from faultsim_server.storage.table import Table


class Store(Database):
    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.models = Table(self, "model", Model, "upload the model again")
        self.deployments = Table(
            self, "deployment", Deployment, "open the model with its runtime and hardware again"
        )
        self.fault_lists = Table(self, "fault list", FaultList, "register the list again")
        self.variants = Table(self, "variant", Variant, "create it again")
        self.pattern_sets = Table(self, "pattern set", PatternSet, "store the set again, or delete it")
        self.jobs = Table(self, "job", Job, "delete the job, and submit it again")
        self.verdicts = Table(self, "verdict", Verdict, "delete it, or restore the store from a copy")
        tables: list[Table[Any]] = [table for table in vars(self).values() if isinstance(table, Table)]
        try:
            self._open(has_files=any(table.strays([]) for table in tables))
            for table in tables:
                table.root.mkdir(exist_ok=True)
                for stray in table.strays(table.ids()):
                    shutil.rmtree(stray)
            sync_folder(self.root)
        except BaseException as error:
            self.close()
            if isinstance(error, sqlite3.Error):
                raise InputError(f"cannot open {self.root / DATABASE}: {error}") from None
            raise
