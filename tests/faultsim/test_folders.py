"""A process is killed at each step of a replacement in turn."""

import subprocess
import sys

import pytest

from faultsim.io.folders import replacing, tidy, write_together

OLD = {"both": "old", "gone": "old", "deep/both": "old", "summary": "old"}
NEW = {"both": "new", "fresh": "new", "deep/both": "new", "summary": "new"}
# One child for each step, forked from a process that has no threads.
KILLER = f"""
import itertools, os, sys
from pathlib import Path
from faultsim.io.folders import write_together

def refuse(*_, **__):
    raise PermissionError("no links here")

if sys.argv[2] == "no links":
    os.symlink = refuse
for step in itertools.count():
    folder = Path(sys.argv[1], str(step))
    write_together(folder, {OLD})
    (folder / "mine").write_text("mine")
    if not os.fork():
        calls, changes = itertools.count(), ("os.rename", "os.remove", "os.rmdir", "os.link", "os.symlink")
        sys.addaudithook(lambda call, _: call in changes and next(calls) == step and os.kill(os.getpid(), 9))
        write_together(folder, {NEW}, remove=["gone", "both", "never there"])
        os._exit(0)
    if os.wait()[1] != 9:
        break
"""


def readable(folder):
    return {name: (folder / name).read_text() for name in OLD | NEW if (folder / name).exists()}


def entries(folder):
    assert not any(path.is_symlink() for path in folder.rglob("*"))
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*")} - {"deep"}


def killed(root, links):
    subprocess.run([sys.executable, "-c", KILLER, root, links], check=True)
    return sorted(root.iterdir(), key=lambda path: int(path.name))


def test_any_reader_finds_the_old_set_or_the_new_after_a_kill(tmp_path):
    folders = killed(tmp_path, "links")
    found = [readable(folder) for folder in folders]
    assert found == [OLD] * found.count(OLD) + [NEW] * found.count(NEW)
    assert min(found.count(OLD), found.count(NEW)) > 5
    for folder, before in zip(folders, found, strict=True):
        tidy(folder)
        assert readable(folder) == before and entries(folder) == {*before, "mine"}


def test_without_links_the_summary_vouches_and_tidying_finishes(tmp_path):
    for folder in killed(tmp_path, "no links"):
        assert "summary" not in readable(folder) or readable(folder) in (OLD, NEW)
        tidy(folder)
        assert readable(folder) in (OLD, NEW, NEW | {"gone": "old"})
        assert entries(folder) == {*readable(folder), "mine"}


def test_a_writer_clears_up_but_is_left_alone_and_changes_nothing_until_it_commits(tmp_path):
    (tmp_path / ".partial-abcd1234").mkdir()
    write_together(tmp_path, OLD)
    with pytest.raises(ZeroDivisionError), replacing(tmp_path) as replacement:
        tidy(tmp_path)
        (replacement.staged / "both").write_text("new")
        raise ZeroDivisionError
    assert readable(tmp_path) == OLD and entries(tmp_path) == set(OLD)
