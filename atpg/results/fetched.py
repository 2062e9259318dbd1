"""What a folder says of its set and its model when they came from a server, where the model stays."""

from pathlib import Path

from atpg.results.run_folder import GOOD_RESPONSES, HARDWARE, SUMMARY, RunFolder
from faultsim.interface import BaseSimulator

ORIGIN = "stored_set"
"""The entry of summary.json with the stored set's `id` and `deployment`, and the patterns' `positions`."""


def name_on_server(folder: RunFolder) -> str:
    """Of the model as its set was graded there, or else of the model alone."""
    origin = folder.summary().get(ORIGIN) if (folder.path / SUMMARY).is_file() else None
    return str((isinstance(origin, dict) and origin.get("deployment")) or folder.patterns().model_id)


def hardware_file(folder: RunFolder) -> Path | None:
    """The description of the set's hardware, if the folder has it."""
    path = folder.path / HARDWARE
    return path if path.is_file() and folder.summary().get("hardware") else None


def recorded_responses(folder: RunFolder) -> BaseSimulator | None:
    """What stands in for the model in an export, if the folder has it."""
    if not (folder.path / GOOD_RESPONSES).is_file():
        return None
    from faultsim.remote.recorded import RecordedResponses

    return RecordedResponses.load(folder.path / GOOD_RESPONSES)
