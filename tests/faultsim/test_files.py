"""Atomic writes, and the archive that the binary formats share."""

import io
import zipfile

import numpy as np
import pytest

from faultsim import InputError
from faultsim.io.files import atomic_write, pack_archive, unpack_archive, write_file
from tests.support.mutation import count_refusals, damaged

ARCHIVE = pack_archive("thing", 2, {"name": "é"}, {"values": np.arange(3.0)})


def unpack(data):
    return unpack_archive(data, "thing", 2)


def with_values(entry):
    """The archive with other bytes for its array, and a checksum that suits them."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("header.npy", zipfile.ZipFile(io.BytesIO(ARCHIVE)).read("header.npy"))
        archive.writestr("values.npy", entry)
    return buffer.getvalue()


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write_file(tmp_path / "file", "old")
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "file") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_archive_opens_only_as_its_kind_and_from_its_version_on():
    header, arrays = unpack_archive(ARCHIVE, "thing", 3)
    assert (header["name"], arrays["values"].tolist()) == ("é", [0, 1, 2])
    with pytest.raises(InputError, match="upgrade dnn-atpg"):
        unpack_archive(ARCHIVE, "thing", 1)
    with pytest.raises(InputError, match="holds a thing, not a model"):
        unpack_archive(ARCHIVE, "model", 2)
    with pytest.raises(InputError, match="too many bytes"):
        unpack_archive(ARCHIVE, "thing", 2, max_bytes=100)


@pytest.mark.parametrize(
    ("descr", "shape"),
    [
        ("'<f8'", "((3,"),
        ("'<f8'", f"({10**30},)"),
        ("'<f8'", f"({10**15},)"),
        ("',f8'", "(3,)"),
        ("()", "(3,)"),
    ],
)
def test_a_damaged_array_header_is_refused(descr, shape):
    text = f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}\n".encode()
    with pytest.raises(InputError, match="cannot read the data as a thing"):
        unpack(with_values(np.lib.format.magic(1, 0) + len(text).to_bytes(2, "little") + text))


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_archive_is_read_or_refused(count=300):
    entry = zipfile.ZipFile(io.BytesIO(ARCHIVE)).read("values.npy")
    for cases in (damaged(ARCHIVE, count), map(with_values, damaged(entry, count))):
        assert 0 < count_refusals(unpack, cases) < count
