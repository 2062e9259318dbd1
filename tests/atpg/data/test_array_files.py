"""The .npy, .npz and IDX readers."""

import gzip
import io
import struct

import numpy as np
import pytest

from atpg.data import load_inputs
from faultsim import InputError, LimitError
from tests.support.mutation import count_refusals, damaged
from tests.support.plain_models import taking

MODEL = taking((1, 2, 3))
VALUES = np.arange(24, dtype=np.float32).reshape(4, 1, 2, 3)


def saved(save, *arrays, **named):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named)
    return buffer.getvalue()


def idx(code, dtype, shape=(4, 2, 3)):
    return struct.pack(f">xxBB{len(shape)}I", code, len(shape), *shape) + VALUES.astype(dtype).tobytes()


FILES = {
    "plain.npy": saved(np.save, VALUES),
    "big-endian.NPY": saved(np.save, VALUES.astype(">f8")),
    "column-major.npy": saved(np.save, np.asfortranarray(VALUES[:, 0])),
    "half.npy.gz": gzip.compress(saved(np.save, VALUES.astype(np.float16)), mtime=0),
    "only.npz": saved(np.savez, VALUES),
    "with-labels.npz": saved(np.savez_compressed, x=VALUES, y=np.arange(4)),
    "images-idx3-ubyte": idx(0x08, "u1"),
    "images-idx3-ubyte.gz": gzip.compress(idx(0x08, "u1"), mtime=0),
    "shorts.idx": idx(0x0B, ">i2"),
    "floats.idx": idx(0x0D, ">f4"),
}


@pytest.fixture
def load(tmp_path):
    def load(name, data, model=MODEL, **options):
        (tmp_path / name.partition(":")[0]).write_bytes(data)
        return load_inputs(tmp_path / name, model, **options)

    return load


@pytest.mark.parametrize("limit", [None, 3, 99])
@pytest.mark.parametrize("name", FILES)
def test_every_container_gives_the_same_inputs(load, name, limit):
    np.testing.assert_array_equal(load(name, FILES[name], scale=1, limit=limit), VALUES[:limit], strict=True)


def test_one_of_several_arrays_is_never_guessed(load):
    data = saved(np.savez, x_train=VALUES, x_test=-VALUES, y_test=np.arange(4))
    with pytest.raises(InputError, match=r"choose one of x_test, x_train, as in set\.npz:x_test"):
        load("set.npz", data)
    with pytest.raises(InputError, match="Did you mean 'x_train'"):
        load("set.npz:xtrain", data)
    np.testing.assert_array_equal(load("set.npz", data, key="x_test"), -VALUES)
    np.testing.assert_array_equal(load("set.npz:x_train", data, key="x_test"), VALUES)


def test_several_inputs_are_taken_by_name(load):
    data = saved(np.savez, b=np.float32([[3], [6]]), a=np.float32([[1, 2], [4, 5]]))
    assert load("two.npz", data, taking((2,), (1,))).tolist() == [[1, 2, 3], [4, 5, 6]]


def with_wrong_checksum(data):
    return data[:-8] + bytes([data[-8] ^ 1]) + data[-7:]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("x.npy", b"", "the file is empty"),
        ("x.npz", b"", "the file is empty"),
        ("x.npy", FILES["plain.npy"][:-5], "cut short: it has 91 of 96 bytes"),
        ("x.npy", FILES["plain.npy"][:30], "damaged or cut short"),
        ("x.npy", FILES["plain.npy"] * 2, "more than the one array"),
        ("x.npz", FILES["only.npz"][:-30], "damaged or cut short"),
        ("x.gz", FILES["images-idx3-ubyte.gz"][:-12], "damaged or cut short"),
        ("x.gz", with_wrong_checksum(FILES["images-idx3-ubyte.gz"]), "CRC check failed"),
        ("x.xlsx", FILES["only.npz"], "it is not an .npy"),
        ("x.npy", saved(np.save, VALUES[:0]), "holds no inputs"),
        ("x.npy", saved(np.save, 3.0), "holds no inputs"),
        ("x.npy", saved(np.save, VALUES.astype(object)), "real numbers, not object"),
        ("x.npy", saved(np.save, np.where(VALUES == 13, np.nan, VALUES)), "pattern 2 holds NaN"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_name_with_the_cause(load, name, data, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load(name, data)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*none\.npz: No such file"):
        load_inputs(tmp_path / "none.npz", MODEL)


def test_an_oversized_file_is_refused_from_its_header_unless_only_a_part_is_wanted(load):
    data = idx(0x0D, ">f4", (2**31, 2, 3))
    with pytest.raises(LimitError, match="too many bytes of inputs"):
        load("huge.idx", data)
    np.testing.assert_array_equal(load("huge.idx", data, limit=2), VALUES[:2])


@pytest.mark.filterwarnings("ignore:Reading `.npy`", "ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["plain.npy", "with-labels.npz", "floats.idx", "images-idx3-ubyte.gz"])
def test_a_damaged_file_is_read_or_refused(load, name, count=300):
    assert 0 < count_refusals(lambda data: load(name, data, scale=1), damaged(FILES[name], count)) < count
