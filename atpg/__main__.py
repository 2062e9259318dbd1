"""`python -m atpg` is the `atpg` command."""

from atpg.cli.main import as_process

raise SystemExit(as_process())
