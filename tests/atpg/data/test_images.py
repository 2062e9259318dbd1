"""Folders of images."""

import numpy as np
import pytest
from PIL import Image

from atpg.data import load_inputs
from faultsim import InputError
from tests.support.mutation import count_refusals, damaged
from tests.support.plain_models import taking

PIXELS = np.random.default_rng(0).integers(256, size=(3, 4, 6, 3), dtype=np.uint8)
COLOUR = taking((3, 4, 6))


def save(path, pixels, **options):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(path, **options)


def test_images_come_in_natural_order_and_in_the_model_s_layout(tmp_path):
    for name, pixels in zip(["cat/2.png", "cat/10.BMP", "dog/1.ppm"], PIXELS, strict=True):
        save(tmp_path / name, pixels)
    for ignored in ("cat/._2.png", "notes.txt"):
        (tmp_path / ignored).write_text("not an image")
    np.testing.assert_array_equal(load_inputs(tmp_path, COLOUR, scale=1), PIXELS.transpose(0, 3, 1, 2))
    np.testing.assert_array_equal(load_inputs(tmp_path, taking((4, 6, 3)), scale=1, limit=2), PIXELS[:2])


@pytest.mark.parametrize("shape", [(1, 4, 6), (4, 6, 1), (4, 6), (24,)])
@pytest.mark.parametrize("channels", [0, [0, 0, 0]])
def test_a_grey_image_fits_any_model_with_one_channel(tmp_path, shape, channels):
    save(tmp_path / "one.png", PIXELS[0][..., channels])
    found = load_inputs(tmp_path / "one.png", taking(shape), scale=1)
    np.testing.assert_array_equal(found, PIXELS[0, ..., 0].reshape(1, *shape))


@pytest.mark.parametrize(
    ("pixels", "shape", "message"),
    [
        (PIXELS[0], (3, 8, 8), "6 wide and 4 high, and the model takes"),
        (PIXELS[0], (3, 6, 4), "the inputs have the shape"),
        (PIXELS[0], (1, 4, 6), "it is in colour"),
        (PIXELS[0], (72,), "flatten the images"),
        (PIXELS[0][..., [0, 1, 2, 2]], (3, 4, 6), "transparent"),
        (PIXELS[0, ..., 0].astype(np.uint16), (1, 4, 6), "more than 8 bits"),
    ],
)
def test_an_image_is_never_resized_or_converted_with_a_loss(tmp_path, pixels, shape, message):
    save(tmp_path / "one.png", pixels)
    with pytest.raises(InputError, match=message):
        load_inputs(tmp_path, taking(shape), scale=1)


def test_an_empty_folder_and_pages_that_would_be_lost_are_refused(tmp_path):
    with pytest.raises(InputError, match="no images"):
        load_inputs(tmp_path, COLOUR, scale=1)
    save(tmp_path / "stack.tif", PIXELS[0], save_all=True, append_images=[Image.fromarray(PIXELS[1])])
    with pytest.raises(InputError, match="several pages"):
        load_inputs(tmp_path, COLOUR, scale=1)


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "ppm", "tif", "webp"])
def test_a_damaged_image_is_read_or_refused(tmp_path, suffix, count=100):
    def load(data):
        path.write_bytes(data)
        load_inputs(path, COLOUR, scale=1)

    save(path := tmp_path / f"one.{suffix}", PIXELS[0])
    assert count_refusals(load, damaged(path.read_bytes(), count)) > 0
