"""`python -m atpg` is the `atpg` command."""

from atpg.cli.main import main

raise SystemExit(main())
