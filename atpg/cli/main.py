"""The `atpg` command: finds the subcommand, and turns errors into exit statuses."""

import gc
import io
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from functools import partial

from atpg.cli.commands import Stated
from atpg.cli.junit import RequirementLog
from atpg.cli.parser import read_command_line
from atpg.cli.project_file.config import with_project_file
from atpg.cli.streams import readers_may_leave
from faultsim.errors import InputError
from faultsim.io.text import as_text

DONE = 0
NOT_MET = 1
BAD_INPUT = 2
INTERNAL_ERROR = 70
INTERRUPTED = 130


def as_process() -> int:
    """`main`, for a process that does nothing else."""
    # numpy's and scipy's own threads spin while they wait, which costs each core time and stalls a busy host.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    status = main()
    gc.freeze()  # or Python's exit searches all the libraries' objects for cycles, several times over
    return status


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that it cannot spell is no reason to fail
    stated = read_command_line(sys.argv[1:] if argv is None else argv)
    refusal = None
    try:
        stated = with_project_file(stated)
    except (InputError, OSError) as bad_file:
        refusal = bad_file  # it is reported like any other bad input, in the JUnit file too
    log = RequirementLog(" ".join(["atpg", *stated.names]), stated.words.get("junit"))
    with readers_may_leave():
        status, error = _outcome(partial(_run, stated, log, refusal))
        stopped = "interrupted" if status == INTERRUPTED else None
        late_status, late_error = _outcome(partial(_close, log, status, error or stopped))
        for message in filter(None, (error, late_error)):
            print(f"atpg: error: {as_text(message)}", file=sys.stderr)
    return late_status or status


def _run(stated: Stated, log: RequirementLog, refusal: Exception | None) -> int:
    with log.watching():
        if refusal:
            raise refusal
        return stated.command.run(stated.arguments(log))


def _close(log: RequirementLog, status: int, error: str | None) -> int:
    log.close(met=status == DONE, error=error)
    return DONE


def _outcome(work: Callable[[], int]) -> tuple[int, str | None]:
    """The exit status, and the message of any error."""
    try:
        return work(), None
    except (InputError, OSError, UnicodeEncodeError) as error:
        return BAD_INPUT, _one_line(error)
    except MemoryError:
        return BAD_INPUT, "out of memory: use fewer patterns or faults"
    except KeyboardInterrupt:
        return INTERRUPTED, "interrupted"
    except Exception:
        # Python's own status would be 1, which a test flow reads as a requirement that was not met.
        traceback.print_exc()
        return INTERNAL_ERROR, "internal error: please report it, with the lines above"


def _one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).splitlines())
