import io
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image

from prep import images, scene
from prep.labels import Labels, outlines
from prep.render import effects, median, picture
from prep.render.colour import to_planes, write_rgb
from prep.render.paint import DecodedImage, paint, paint_sample
from prep.render.resample import spans_inside, stretch
from prep.samples.source_images import ImageCache, read_images
from tests.render import plain
from tests.shapes import scanned, spec_for

NO_EFFECTS = dict.fromkeys(("blur", "median_blur", "to_gray", "clahe"), 0)
CASES = {
    "default": ("yolov5", NO_EFFECTS),
    "everything": (
        "yolov5",
        NO_EFFECTS
        | {"degrees": 20, "perspective": 5e-4, "mixup": 0.5, "cutmix": 1, "copy_paste": 0.5},
    ),
    "yolov4": ("yolov4", {}),
    "darknet": ("darknet", {}),
}


def decoded(data):
    return np.asarray(Image.open(io.BytesIO(data)))


@pytest.fixture(scope="module")
def photos(photos_like):
    catalog = scanned(photos_like("coco16-seg", 16))
    return catalog, list(catalog.train), list(read_images(catalog.roots, catalog.train))


@pytest.mark.parametrize("case", CASES)
def test_both_pixel_layouts_agree_with_a_plain_rendering(photos, case):
    catalog, pool, files = photos
    recipe, values = CASES[case]
    fast, lossless = (spec_for(catalog, recipe, plan={"quality": q}, **values) for q in (90, None))
    planes, rgbs = (
        ImageCache().load(j, catalog.roots, dict(enumerate(pool))) for j in (fast, lossless)
    )
    pixels = [images.decode(f, size=fast.working_size(i)) for f, i in zip(files, pool, strict=True)]
    after_jpeg, exact, in_a_pack = [], [], []
    for position in range(16 if case == "default" else 6):
        composed = fast.compose(pool, position, 0, position).scene
        expected = plain.painted(composed, pool, pixels)
        file = io.BytesIO()
        Image.fromarray(expected).save(file, "JPEG", quality=90, subsampling="4:2:0")
        ours = decoded(picture.encode(paint(composed, planes, planar=True), 90))
        after_jpeg.append(cv2.PSNR(ours, decoded(file.getvalue())))
        if recipe == "yolov5":
            ours = picture.to_rgb(paint(composed, planes, planar=True))
            *earlier, colour = composed.operations
            painted = paint(replace(composed, operations=tuple(earlier)), planes, planar=True)
            write_rgb(painted, in_one_pass := np.empty_like(ours), colour)
            in_a_pack.append(cv2.PSNR(in_one_pass, expected))
            assert cv2.PSNR(in_one_pass, ours) >= 46
        ours = decoded(picture.encode(paint(composed, rgbs, planar=False), None))
        exact.append(cv2.PSNR(ours, expected))
    print(case, np.mean(after_jpeg), np.mean(exact), in_a_pack and np.mean(in_a_pack))
    assert np.mean(after_jpeg) >= 38
    assert min(exact) >= 45
    assert not in_a_pack or np.mean(in_a_pack) >= 38


@pytest.mark.parametrize("in_bytes", [True, False])
@pytest.mark.parametrize("planar", [True, False])
@pytest.mark.parametrize(
    "change",
    [
        {"hue_gain": 1.015, "saturation": 1.7, "value": 0.6},
        {"hue_shift": -0.1, "saturation": 0.3, "value": 1.4},
        {"hue_shift": 0.4, "saturation": 1, "value": 1},
    ],
)
def test_the_colour_kernels_agree_with_opencv_on_flat_colours(change, planar, in_bytes):
    colours = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    rgb, colour = colours.repeat(8, 0).repeat(8, 1), scene.Colour(**change, in_bytes=in_bytes)
    tile = scene.Patch(0, np.eye(3), (0, 0, 256, 256))
    source = DecodedImage(picture.from_rgb(rgb, planar), 256, 256)
    ours = picture.to_rgb(
        paint(scene.Scene(256, 256, 0, (tile,), (colour,)), {0: source}, planar=planar)
    )
    errors = np.abs(ours[4::8, 4::8].astype(int) - plain.recoloured(colours, colour))
    assert errors.mean() < (1.2 if planar else 0.2)
    assert errors.max() <= 12  # one step of a byte's hue, on a fully saturated colour, is 8.5


@given(st.floats(0, 1.99), st.floats(-1, 1), st.floats(0, 2), st.floats(0, 1.99))
def test_colour_changed_on_the_way_to_rgb_agrees_with_opencv(hue_gain, shift, saturation, value):
    colours = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    colours[:2, :4] = 255 * np.indices((2, 2, 2)).reshape(3, 2, 4).transpose(1, 2, 0)
    planes = picture.from_rgb(colours.repeat(4, 0).repeat(4, 1), True)
    gains = {"hue_gain": hue_gain, "hue_shift": shift, "saturation": saturation, "value": value}
    colour, ours = scene.Colour(**gains, in_bytes=True), np.empty((128, 128, 3), np.uint8)
    write_rgb(planes, ours, colour)
    given_colours = np.ascontiguousarray(picture.to_rgb(planes)[2::4, 2::4])
    errors = np.abs(ours[2::4, 2::4].astype(int) - plain.recoloured(given_colours, colour))
    # Where a gain puts a hue on the very edge of a step, floats may choose either: 8.5 levels.
    assert np.median(errors) <= 1
    assert errors.max() <= 20


@given(st.lists(st.tuples(st.floats(-9, 30), st.floats(-9, 30)), min_size=3, max_size=9))
def test_an_outline_is_filled_at_the_pixel_centres_inside_it(points):
    outline = np.array(points).round(1) + np.array([0.0137, 0.0271])  # no centre lies on an edge
    mask = np.zeros((17, 21), np.uint8)
    for row, start, stop in spans_inside(outline, 21, 17, 1):
        mask[row, start:stop] += 1
    np.testing.assert_array_equal(mask, plain.inside(outline, 21, 17))


@pytest.fixture(scope="module")
def photo(photos):
    return images.decode(photos[2][0], size=(320, 240))


def twin(name, **arguments):
    def apply(rgb):
        import albumentations

        return getattr(albumentations, name)(p=1, **arguments)(image=rgb)["image"]

    return apply


@pytest.mark.parametrize(
    ("effect", "expected"),
    [
        (scene.Blur("box", 5), twin("Blur", blur_limit=(5, 5))),
        (scene.Blur("median", 7), twin("MedianBlur", blur_limit=(7, 7))),
        (scene.Grey(), twin("ToGray")),
        (scene.Clahe(3), twin("CLAHE", clip_limit=(3, 3))),
        (
            scene.Tone(gain=1.2, offset=-0.1),
            twin(
                "RandomBrightnessContrast", brightness_limit=(-0.1, -0.1), contrast_limit=(0.2, 0.2)
            ),
        ),
        (scene.Tone(gamma=0.8), twin("RandomGamma", gamma_limit=(80, 80))),
        # Albumentations hands this one to OpenCV as if it were BGR.
        (
            scene.Recompress(75),
            lambda rgb: twin("ImageCompression", quality_range=(75, 75))(rgb[..., ::-1].copy())[
                ..., ::-1
            ].copy(),
        ),
        (scene.SwapRedAndBlue(), lambda rgb: rgb[..., ::-1].copy()),
        (scene.Blur("gaussian", 17), lambda rgb: cv2.GaussianBlur(rgb, (17, 17), 0)),
    ],
    ids=lambda value: "" if callable(value) else repr(value),
)
def test_effects_do_what_albumentations_does(photo, effect, expected):
    theirs = expected(photo)
    on_rgb, on_planes = (
        cv2.PSNR(picture.to_rgb(effects.apply(effect, picture.from_rgb(photo, planar))), theirs)
        for planar in (False, True)
    )
    assert on_rgb > cv2.PSNR(photo, theirs) + 15
    assert on_planes > 28


def test_a_background_blur_leaves_boxes_sharp(photo):
    [blurred] = effects.apply(scene.Blur("gaussian", 17, ((40, 60, 200, 180),)), (photo,))
    changed = (blurred != photo).any(axis=2)
    assert not changed[60:180, 40:200].any()
    assert changed[:60].mean() > 0.9


def test_noise_is_seeded_zero_mean_and_apart_in_each_channel():
    flat = np.full((200, 200, 3), 128, np.uint8)
    first, again, other = (effects.apply(scene.Noise(10, seed), (flat,))[0] for seed in (1, 1, 2))
    noise = first.reshape(-1, 3) - 128.0
    assert (first == again).all()
    assert (first != other).mean() > 0.9
    np.testing.assert_allclose(noise.mean(axis=0), 0, atol=0.2)
    np.testing.assert_allclose(np.cov(noise.T), 100 * np.eye(3), atol=4)


@given(st.integers(1, 70), st.integers(1, 70), st.integers(2, 256))
def test_the_median_is_opencvs(width, height, levels):
    plane = np.random.default_rng(0).integers(0, levels, (height, width), np.uint8)
    np.testing.assert_array_equal(median.blurred(plane), cv2.medianBlur(plane, median.SIDE))


REACHES = st.floats(2, 400) | st.floats(-400, -2)
SPANS = st.tuples(st.floats(-9, 90), st.floats(-9, 90), st.floats(-60, 99), REACHES)


@given(st.integers(1, 50), st.integers(1, 50), SPANS, SPANS, st.integers(1, 2))
def test_stretching_is_bilinear_and_stays_in_its_window(width, height, across, down, shrink):
    source = np.random.default_rng(0).integers(1, 256, (height, width), np.uint8)
    target = np.zeros((80, 80), np.uint8)
    stretch(source, target, across, down, shrink)
    window = picture.covered(target, (across[0], down[0], across[1], down[1]), 0, 0, shrink)
    centres = (np.arange(80) + 0.5) * shrink
    xs = (centres - across[2]) / across[3] * width - 0.5
    ys = (centres - down[2]) / down[3] * height - 0.5
    widened = np.array([np.interp(xs, np.arange(width), row) for row in source])
    expected = np.array([np.interp(ys, np.arange(height), column) for column in widened.T]).T
    # Each of the two passes rounds its shares and its result by up to half a level.
    np.testing.assert_allclose(target[window], expected[window], atol=2)
    assert np.count_nonzero(target) == target[window].size


@given(
    st.tuples(st.integers(1, 90), st.integers(1, 90)),
    st.lists(st.floats(-1, 1), min_size=8, max_size=8),
)
def test_the_turned_kernel_paints_what_opencv_does(size, values):
    matrix = np.eye(3) + np.reshape([*values, 0], (3, 3)) * [
        [2, 2, 60],
        [2, 2, 60],
        [0.02, 0.02, 0],
    ]
    parts = outlines.project((outlines.corners((0, 0, *size)),), matrix)
    assume(parts and abs(np.linalg.det(matrix)) > 0.05)
    outline = parts[0] + (0.0137, 0.0271)  # no centre lies on an edge
    patch = scene.Patch(0, matrix, outlines.extent((outline,)), outline)
    rgb = np.random.default_rng(0).integers(60, 200, (*size[::-1], 3), np.uint8)
    sources = {0: DecodedImage(picture.from_rgb(rgb, True), *size)}
    inset = scene.Inset(scene.Scene(75, 70, 0, (patch,)), (9, 13, 75, 70))
    turned = scene.Scene(75, 70, 255, (patch,), (inset,))
    ours, theirs = (
        paint_sample(turned, Labels.empty(), sources, planar=True, opencv_warp=plain)[0]
        for plain in (False, True)
    )
    for one, other in zip(ours, theirs, strict=True):
        # Older OpenCVs place a pixel to a 32nd, which on noise is worth a few levels.
        np.testing.assert_allclose(one, other.astype(int), atol=5)
        assert np.abs(one - other.astype(int)).mean() < 0.6


@pytest.mark.parametrize("margin", [0, 3])
def test_rgb_is_written_alike_in_either_layout(photo, margin):
    planes = picture.from_rgb(photo, True)
    last = np.zeros((240 + margin, 320 + margin, 3), np.uint8)
    first = np.zeros((3, 240 + margin, 320 + margin), np.uint8).transpose(1, 2, 0)
    for batch in (last, first):
        write_rgb(planes, batch[margin:, margin:])
    np.testing.assert_array_equal(first, last)
    np.testing.assert_allclose(last[margin:, margin:], picture.to_rgb(planes).astype(int), atol=2)


def test_the_one_pass_conversion_gives_opencvs_planes(photo):
    extremes = 255 * np.random.default_rng(0).integers(0, 2, (9, 11, 3), np.uint8)
    for rgb in (photo, photo[1:], extremes.repeat(2, 0).repeat(2, 1)):
        for ours, theirs in zip(to_planes(rgb), picture.from_rgb(rgb, True), strict=True):
            errors = ours - theirs.astype(int)
            assert np.abs(errors).max() <= 1
            assert abs(errors.mean()) < 0.3
