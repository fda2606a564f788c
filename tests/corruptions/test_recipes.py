"""Each corruption against its definition, worked out the slow way."""

import colorsys
import io
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, stats

from tf_freqrobust.corruptions import blur, corrupt, digital, pixels, textures, weather

pytestmark = pytest.mark.once

IMAGEMAGICK = shutil.which("magick") or shutil.which("convert-im6")


@pytest.fixture
def image(rng):
    """A non-square picture, large enough for the 224 px table."""
    smooth = ndimage.gaussian_filter(rng.normal(size=(128, 150, 3)), (1.5, 1.5, 0))
    return (128 + 60 * smooth / smooth.std()).clip(0, 255).astype(np.uint8)


def assert_levels_close(found, expected, levels=0.51):
    np.testing.assert_allclose(found, np.clip(expected, 0, 255), rtol=0, atol=levels)


def zoomed(picture, factor):
    height, width = picture.shape[:2]
    rows, columns = int(np.ceil(height / factor)), int(np.ceil(width / factor))
    crop = picture[(height - rows) // 2 :, (width - columns) // 2 :][:rows, :columns]
    large = ndimage.zoom(crop, (factor, factor, 1)[: picture.ndim], order=1, mode="nearest")
    return large[(len(large) - height) // 2 :, (large.shape[1] - width) // 2 :][:height, :width]


@pytest.mark.parametrize("level", [0, 20, 128, 255])
@pytest.mark.parametrize(("size", "std", "photons"), [(32, 0.04, 500), (224, 0.08, 60)])
def test_noises_have_their_distributions(level, size, std, photons):
    flat = np.full((150_528 // (3 * size**2), size, size, 3), level, np.uint8)
    edges = np.arange(255) + 0.5
    expected = {
        "gaussian_noise": stats.norm.cdf(edges, level, 255 * std),
        "shot_noise": np.array(
            [
                stats.poisson.cdf(count, level / 255 * photons)
                for count in np.searchsorted(np.rint(np.arange(999) * 255 / photons), edges) - 1
            ]
        ),
    }
    for name, cumulative in expected.items():
        noisy = corrupt(flat, name, 1).ravel()
        found = np.bincount(noisy, minlength=256).cumsum()[:255] / noisy.size
        np.testing.assert_allclose(found, cumulative, atol=0.006)


def test_impulses_strike_channels_independently():
    noisy = corrupt(np.full((4, 224, 224, 3), 99, np.uint8), "impulse_noise", 5)
    shares = [np.mean(noisy == level) for level in (0, 99, 255)]
    np.testing.assert_allclose(shares, [0.135, 0.73, 0.135], atol=0.002)
    assert (noisy != 99).all(axis=-1).mean() == pytest.approx(0.27**3, rel=0.1)


@pytest.mark.parametrize(
    ("severity", "radius", "sigma", "half", "reach"), [(1, 3, 0.1, 8, 1), (5, 10, 0.5, 10, 2)]
)
def test_defocus_convolves_with_a_disk(image, severity, radius, sigma, half, reach):
    disk = np.hypot(*np.mgrid[-half : half + 1, -half : half + 1]) <= radius
    kernel = ndimage.gaussian_filter(disk / disk.sum(), sigma, mode="mirror", radius=reach)
    expected = ndimage.convolve(image.astype(float), kernel[..., None], mode="mirror")
    assert_levels_close(corrupt(image[None], "defocus_blur", severity)[0], expected)


@pytest.mark.parametrize(("reach", "passes"), [(1, 1), (2, 3), (4, 2)])
def test_glass_equals_the_pixel_by_pixel_loop(image, reach, passes):
    image = image[:20, :27]
    shape = passes, 2, 20 - 2 * reach, 27 - 2 * reach
    expected = ndimage.gaussian_filter(image.astype(float), (0.7, 0.7, 0), mode="nearest")
    for moves in np.random.default_rng(1).integers(-reach, reach, shape, np.int32):
        for y in range(20 - reach, reach, -1):
            for x in range(27 - reach, reach, -1):
                down, right = moves[:, y - reach - 1, x - reach - 1]
                if y < 20 and x < 27:
                    expected[y, x] = expected[y + down, x + right]
    expected = ndimage.gaussian_filter(expected, (0.7, 0.7, 0), mode="nearest")
    found = blur.glass_blur(image[None], [np.random.default_rng(1)], 0.7, reach, passes)
    assert_levels_close(found[0], expected, 1.5)


def test_a_streak_is_a_one_sided_gaussian(image):
    weights = stats.norm.pdf(np.arange(21), scale=3)
    kernel = np.r_[np.zeros(20), weights / weights.sum()]
    expected = ndimage.correlate1d(image.astype(float), kernel, axis=1, mode="nearest")
    assert_levels_close(pixels.streak(image, 10, 3, 0), expected)


@pytest.mark.skipif(not IMAGEMAGICK, reason="needs ImageMagick")
@pytest.mark.parametrize(("radius", "sigma", "degrees"), [(10, 3, 25), (20, 15, -40), (12, 8, -99)])
def test_a_streak_matches_imagemagick(image, radius, sigma, degrees):
    options = f"-size 150x128 -depth 8 rgb:- -motion-blur {radius}x{sigma}{degrees:+} rgb:-"
    command = [IMAGEMAGICK, *options.split()]
    output = subprocess.run(command, input=image.tobytes(), capture_output=True, check=True)
    expected = np.frombuffer(output.stdout, np.uint8).reshape(image.shape)
    assert_levels_close(pixels.streak(image, radius, sigma, degrees), expected, 1)


def test_zoom_blur_averages_scipys_zooms(image):
    zooms = [zoomed(image.astype(float), factor) for factor in np.arange(1, 1.21, 0.02)]
    expected = np.mean([image, *zooms], axis=0)
    assert_levels_close(corrupt(image[None], "zoom_blur", 3)[0], expected, 1.5)


def test_snow_whitens_the_scene_and_adds_flakes_twice(image):
    generator = np.random.default_rng(1)
    field = zoomed(0.2 + 0.3 * generator.standard_normal((128, 150), np.float32), 2)
    seeds = np.rint(255 * np.where(field < 0.5, 0, field).clip(0, 1)).astype(np.uint8)
    flakes = pixels.streak(seeds, 12, 4, generator.uniform(-135, -45))[..., None].astype(float)
    grey = image @ np.array([[0.299], [0.587], [0.114]])
    scene = 0.7 * image + 0.3 * np.maximum(image, 1.5 * grey + 127.5)
    found = weather.snow(image[None], [np.random.default_rng(1)], 0.2, 0.3, 2, 0.5, 12, 4, 0.7)
    assert np.abs(found[0] - (scene + flakes + np.rot90(flakes, 2)).clip(0, 255)).mean() < 1


def test_frost_is_a_weighted_sum_with_a_textured_bluish_pane(image):
    black = np.zeros((40, *image.shape), np.uint8)
    panes = corrupt(black, "frost", 5) / 0.75
    same_pane = corrupt(image[None], "frost", 5)[0]
    assert_levels_close(same_pane, 0.6 * image + 0.75 * panes[0], 1.01)
    red, green, blue = panes.mean(axis=(0, 1, 2))
    assert 100 < red < green < blue < 180
    assert panes.mean(axis=-1).std(axis=(1, 2)).min() > 8


def test_plasma_is_the_diamond_square_algorithm():
    side, decay = 16, 1.5
    noise = np.random.default_rng(1).random(side * side, np.float32) - 0.5
    heights = np.zeros((side, side))
    for level in range(4):
        n, half = 2**level, side >> (level + 1)
        bumps = noise[n * n : 4 * n * n].reshape(3, n, n) / decay ** (2 * level)
        square, diamond = [(1, 1), (1, -1), (-1, 1), (-1, -1)], [(0, 1), (0, -1), (1, 0), (-1, 0)]
        steps = [((1, 1), square), ((0, 1), diamond), ((1, 0), diamond)]
        for bump, ((row, column), around) in zip(bumps, steps, strict=True):
            for i, j in np.ndindex(n, n):
                y, x = (2 * i + row) * half, (2 * j + column) * half
                near = [heights[(y + a * half) % side, (x + b * half) % side] for a, b in around]
                heights[y, x] = np.mean(near) + bump[i, j]
    found = textures.plasma([np.random.default_rng(1)], 13, decay)[0]
    np.testing.assert_allclose(found, (heights - heights.min()) / np.ptp(heights), atol=1e-5)


def test_fog_keeps_within_the_images_peak(image):
    dim = image // 2
    cloud = textures.plasma([np.random.default_rng(1)], 150, 2)[0, :128, :150, None]
    peak = dim.max() / 255
    found = weather.fog(dim[None], [np.random.default_rng(1)], 1.5, 2)[0]
    assert_levels_close(found, (dim + 255 * 1.5 * cloud) * peak / (peak + 1.5))


def test_brightness_adds_to_the_hsv_value(image):
    image[0, :3] = [(0, 0, 0), (1, 0, 0), (255, 255, 255)]
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in image[:4].reshape(-1, 3) / 255]
    expected = 255 * np.array([colorsys.hsv_to_rgb(h, s, min(v + 0.3, 1)) for h, s, v in hsv])
    assert_levels_close(corrupt(image[None], "brightness", 3)[0, :4].reshape(-1, 3), expected)


def test_contrast_shrinks_about_each_channels_mean(image):
    image[..., 0] //= 3
    mean = image.mean(axis=(0, 1))
    assert_levels_close(corrupt(image[None], "contrast", 2)[0], mean + 0.3 * (image - mean), 0.7)


@pytest.mark.parametrize("settings", [(2, 0.7, 0.1), (0.12, 0.01, 0.02), (0, 0, 0.08)])
def test_elastic_transform_matches_scipy(image, settings):
    amplitude, sigma, jitter = 128 * np.array(settings)
    generator = np.random.default_rng(1)
    corners = np.array([[117, 106], [117, 22], [33, 22]])
    moved = corners + jitter * generator.uniform(-1, 1, (3, 2))
    inverse = np.linalg.solve(np.c_[moved, np.ones(3)], corners)
    y, x = np.indices((128, 150))
    affine = (np.stack([x, y, np.ones_like(x)], -1) @ inverse).transpose(2, 0, 1)[::-1]
    noise = 2 * generator.random((2, 128, 150), np.float32) - 1
    field = (y, x) + amplitude * ndimage.gaussian_filter(noise, (0, sigma, sigma), truncate=3)
    expected = ndimage.map_coordinates(image[..., 0].astype(float), affine, order=1, mode="mirror")
    expected = ndimage.map_coordinates(expected, field, order=1, mode="reflect")
    found = digital.elastic_transform(image[None], [np.random.default_rng(1)], *settings)
    assert np.abs(found[0, ..., 0] - expected).mean() < 0.7


@pytest.mark.parametrize(("severity", "scale"), [(1, 0.6), (2, 0.5), (4, 0.3)])
def test_pixelate_matches_pillow(image, severity, scale):
    small = Image.fromarray(image).resize((int(150 * scale), int(128 * scale)), Image.BOX)
    expected = small.resize((150, 128), Image.BOX)
    np.testing.assert_array_equal(corrupt(image[None], "pixelate", severity)[0], expected)


def test_jpeg_matches_pillow(image):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=15)
    found = corrupt(image[None], "jpeg_compression", 3)[0]
    assert np.abs(found - np.asarray(Image.open(file), float)).mean() < 0.5
