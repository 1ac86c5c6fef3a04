"""Decoding and the operators on images, against Pillow."""

import io
import struct
import zlib

import numpy as np
import pytest
from data_support import op, picture
from package_support import import_package
from PIL import Image, ImageEnhance, ImageOps

tempra = import_package()


def through(values, *steps):
    """Takes each value through a chain of (kind, settings)."""
    operators = [op("0", "values")]
    operators += [op(str(i + 1), kind, str(i), **keys) for i, (kind, keys) in enumerate(steps)]
    spec = {"batch_size": 1, "outputs": [str(len(steps))], "operators": operators}
    return [
        batch[str(len(steps))][0]
        for batch in tempra.data.Pipeline(spec, operators={"values": values})
    ]


def encoded(image, kind, **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def assert_within(levels, actual, expected):
    assert actual.shape == np.shape(expected)
    assert np.abs(actual.astype(int) - np.asarray(expected)).max() <= levels


RGB, RGBA = Image.fromarray(picture(0)), Image.fromarray(picture(1, channels=4))
FILES = {
    "jpeg": encoded(RGB, "JPEG"),
    "jpeg-444": encoded(RGB, "JPEG", subsampling=0),
    "jpeg-progressive": encoded(RGB, "JPEG", progressive=True),
    "jpeg-grey": encoded(RGB.convert("L"), "JPEG"),
    "jpeg-cmyk": encoded(Image.fromarray(picture(2, channels=4), "CMYK"), "JPEG"),
    "png": encoded(RGB, "PNG"),
    "png-alpha": encoded(RGBA, "PNG"),
    "png-grey-alpha": encoded(RGBA.convert("LA"), "PNG"),
    "png-palette": encoded(RGB.convert("P"), "PNG"),
    "png-1-bit": encoded(RGB.convert("1"), "PNG"),
    "webp": encoded(RGB, "WEBP"),
    "webp-alpha": encoded(RGBA, "WEBP"),
    "webp-lossless": encoded(RGB, "WEBP", lossless=True),
    "webp-lossless-alpha": encoded(RGBA, "WEBP", lossless=True, exact=True),
    "webp-animated": encoded(RGB, "WEBP", save_all=True, append_images=[RGB.rotate(9)]),
    # The encoder crops the first frame to its visible part.
    "webp-animated-inset": encoded(
        ImageOps.expand(RGBA, 6), "WEBP", save_all=True, append_images=[ImageOps.expand(RGB, 6)]
    ),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(("mode", "theirs"), [("rgb", "RGB"), ("rgba", "RGBA"), ("grey", "L")])
def test_decoding_matches_pillow(name, mode, theirs):
    (actual,) = through([FILES[name]], ("decode_image", {"mode": mode}))
    expected = Image.open(io.BytesIO(FILES[name])).convert("RGBA").convert(theirs)
    assert_within(name.startswith("jpeg"), actual, np.atleast_3d(expected))


def test_sixteen_bits_are_scaled_and_not_clipped():
    levels = np.arange(0, 65536, 257, np.uint16).reshape(16, 16)
    (actual,) = through(
        [encoded(Image.fromarray(levels), "PNG")], ("decode_image", {"mode": "grey"})
    )
    assert_within(0, actual[..., 0], levels >> 8)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(kind, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    file = encoded(RGB, kind, exif=exif)
    assert_within(
        1,
        through([file], ("decode_image", {}))[0],
        ImageOps.exif_transpose(Image.open(io.BytesIO(file))),
    )


def tiff(value, kind="H", order="<", tag=0x112):
    """An EXIF block of one entry. A fraction's two numbers follow the directory."""
    types = {"b": 6, "B": 1, "H": 3, "I": 4, "h": 8, "II": 5}
    held = struct.pack(order + "I", 26) if kind == "II" else struct.pack(order + kind, value)
    head = b"II*\0" if order == "<" else b"MM\0*"
    entry = struct.pack(order + "IHHHI", 8, 1, tag, types[kind], 1) + held.ljust(8, b"\0")
    return head + entry + struct.pack(order + "II", 2 * value, 2)


def xmp(value):
    return b'<rdf:Description tiff:Orientation="%d"/>' % value


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def assert_turned_as_by_pillow(file, orientation):
    image = Image.open(io.BytesIO(file))
    expected = ImageOps.exif_transpose(image).convert("RGB")
    assert (image.getexif().get(0x112) in range(2, 9)) == (orientation != 1)
    assert orientation in (1, image.getexif().get(0x112))
    assert_within(1, through([file], ("decode_image", {}))[0], expected)
    assert_within(1, through([file], ("decode_image", {"orient": False}))[0], image.convert("RGB"))


METADATA = {
    **{f"xmp-{value}": (b"", xmp(value), value) for value in range(1, 9)},
    "xmp-element": (b"", b"<tiff:Orientation>6</tiff:Orientation>", 6),
    "xmp-nonsense": (b"", xmp(9), 1),
    "xmp-second-mention": (b"", b"tiff:Orientation>x " + xmp(5) + xmp(3), 5),
    "exif-over-xmp": (tiff(3), xmp(6), 3),
    "upright-exif-over-xmp": (tiff(1), xmp(6), 1),
    "nonsense-exif-over-xmp": (tiff(0), xmp(6), 1),
    "exif-without-the-tag": (tiff(3, tag=0x128), xmp(6), 6),
    **{f"type-{kind}": (tiff(8, kind, ">"), b"", 8) for kind in ["b", "H", "h", "I", "II"]},
    "type-bytes": (tiff(8, "B"), b"", 1),
    "prefixed": (b"Exif\0\0" + tiff(7), b"", 7),
}


@pytest.mark.parametrize("name", METADATA)
def test_exif_and_xmp_are_weighed_as_by_pillow(name):
    exif, packet, orientation = METADATA[name]
    prefixed = b"Exif\0\0" + exif if exif else b""
    added = chunk(b"eXIf", exif) if exif else b""
    added += chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + packet)
    for file in (
        encoded(RGB, "JPEG", exif=prefixed, xmp=packet),
        encoded(RGB, "WEBP", exif=prefixed, xmp=packet),
        FILES["png"][:33] + added + FILES["png"][33:],
    ):
        assert_turned_as_by_pillow(file, orientation)


PROFILE = b"\nexif\n      40\n" + (b"Exif\0\0" + tiff(6)).hex("\n", -36).encode() + b"\n"
CHUNKS = {
    "eXIf": (chunk(b"eXIf", tiff(6)), 6),
    "two-eXIf": (chunk(b"eXIf", tiff(3)) + chunk(b"eXIf", tiff(6)), 6),
    "exif-as-text": (chunk(b"tEXt", b"exif\0" + tiff(6)), 6),
    "profile": (chunk(b"tEXt", b"Raw profile type exif\0" + PROFILE), 6),
    "profile-zTXt": (chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(PROFILE)), 6),
    "profile-iTXt": (chunk(b"iTXt", b"Raw profile type exif\0\0\0en\0name\0" + PROFILE), 6),
    "eXIf-over-profile": (
        chunk(b"eXIf", tiff(3)) + chunk(b"tEXt", b"Raw profile type exif\0" + PROFILE),
        3,
    ),
    "xmp-tEXt": (chunk(b"tEXt", b"XML:com.adobe.xmp\0" + xmp(5)), 5),
    "xmp-zTXt": (
        chunk(b"zTXt", b"XML:com.adobe.xmp\0\0" + zlib.compress(b" " * 9000 + xmp(5))),
        5,
    ),
    "xmp-packed-iTXt": (chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(xmp(5))), 5),
    "xmp-badly-packed": (chunk(b"zTXt", b"XML:com.adobe.xmp\0\0" + xmp(5)), 1),
    "other-text": (chunk(b"tEXt", b"Comment\0" + xmp(5)), 1),
}


@pytest.mark.parametrize("name", CHUNKS)
def test_a_png_is_turned_by_chunks_before_or_after_its_pixels(name):
    (added, orientation), file = CHUNKS[name], FILES["png"]
    assert_turned_as_by_pillow(file[:33] + added + file[33:], orientation)
    assert_turned_as_by_pillow(file[:-12] + added + file[-12:], orientation)
    assert_turned_as_by_pillow(file + added, 1)
    frames = encoded(RGB, "PNG", save_all=True, append_images=[RGB.rotate(9)])
    assert_turned_as_by_pillow(frames[:-12] + added + frames[-12:], 1)


@pytest.mark.parametrize("name", ["bilinear", "bicubic", "lanczos", "box", "nearest"])
@pytest.mark.parametrize("channels", [1, 3])
def test_resize_is_within_a_level_of_pillow(name, channels):
    random = np.random.default_rng(channels)
    sizes = [(1, 1), (1, 70), (37, 41), (300, 9), *random.integers(2, 200, (8, 2))]
    images = [random.integers(0, 256, (*size, channels), np.uint8) for size in sizes]
    for height, width in [(37, 41), (1, 5), (150, 17)]:
        results = through(images, ("resize", {"size": [height, width], "filter": name}))
        for image, actual in zip(images, results, strict=True):
            source = Image.fromarray(image if channels > 1 else image[..., 0])
            assert_within(
                1,
                actual,
                np.atleast_3d(source.resize((width, height), Image.Resampling[name.upper()])),
            )


@pytest.mark.parametrize("name", ["bilinear", "lanczos", "nearest"])
@pytest.mark.parametrize("size", [(17, 23), (40, 56), (90, 31)])
def test_resize_weighs_colours_by_alpha_as_pillow_does(name, size):
    x = np.random.default_rng(0).integers(0, 256, (40, 56, 4), np.uint8)
    x[:15, :, 3] //= 64
    file, keys = encoded(Image.fromarray(x), "PNG"), {"size": size, "filter": name}
    decode, planar = ("decode_image", {"mode": "rgba"}), ("layout", {"to": "CHW"})

    def pillow(mode):
        return Image.fromarray(x, mode).resize(size[::-1], Image.Resampling[name.upper()])

    assert_within(1, through([file], decode, ("resize", keys))[0], pillow("RGBA"))
    (planes,) = through([file], decode, planar, ("resize", keys))
    assert_within(1, planes.transpose(1, 2, 0), pillow("RGBA"))
    assert_within(1, through([x], ("resize", {**keys, "alpha": True}))[0], pillow("RGBA"))
    # Four channels from elsewhere may be any four.
    assert_within(1, through([x], ("resize", keys))[0], pillow("CMYK"))
    with pytest.raises(tempra.InputError, match="needs four channels"):
        through([x[..., :3]], ("resize", {**keys, "alpha": True}))


@pytest.mark.parametrize("kind", ["random_resized_crop", "random_crop", "center_crop"])
@pytest.mark.parametrize("options", [{}, {"subsampling": 1}, {"progressive": True}])
def test_decoding_only_the_cropped_part_changes_nothing(kind, options):
    files = [
        encoded(Image.fromarray(picture(i, 90 + i, 150 - i)), "JPEG", **options) for i in range(40)
    ]
    crop = (kind, {"size": [33, 31]})
    whole = through(through(files, ("decode_image", {})), ("cast", {"type": "uint8"}), crop)
    np.testing.assert_array_equal(through(files, ("decode_image", {}), crop), whole)


def test_geometry_and_conversions():
    x = picture(0)
    cases = [
        (("crop", {"corner": [3, 5], "size": [10, 20]}), x[3:13, 5:25]),
        (("center_crop", {"size": 20}), x[10:30, 18:38]),
        (("flip", {}), x[:, ::-1]),
        (("flip", {"direction": "vertical"}), x[::-1]),
        (("layout", {"to": "CHW"}), x.transpose(2, 0, 1)),
        (("cast", {"type": "float16"}), x.astype(np.float16)),
        (("reshape", {"shape": [-1, 3]}), x.reshape(-1, 3)),
        (
            ("normalize", {"mean": [0.1, 0.2, 0.3], "std": 0.5}),
            ((x / 255 - [0.1, 0.2, 0.3]) / 0.5).astype(np.float32),
        ),
    ]
    for step, expected in cases:
        np.testing.assert_allclose(through([x], step)[0], expected, atol=1e-6, strict=True)
    assert through([x], ("resize", {"size": 20}))[0].shape == (20, 28, 3)
    flips = sum(np.array_equal(y, x[:, ::-1]) for y in through([x] * 400, ("random_flip", {})))
    assert 160 < flips < 240


@pytest.mark.parametrize(
    ("key", "enhancer"),
    [
        ("brightness", ImageEnhance.Brightness),
        ("contrast", ImageEnhance.Contrast),
        ("saturation", ImageEnhance.Color),
    ],
)
def test_colour_jitter_matches_pillow(key, enhancer):
    assert_within(
        1, through([picture(0)], ("color_jitter", {key: [1.4, 1.4]}))[0], enhancer(RGB).enhance(1.4)
    )


def test_a_third_of_a_turn_of_hue_rotates_the_channels():
    assert_within(
        1,
        through([picture(0)], ("color_jitter", {"hue": [1 / 3, 1 / 3]}))[0],
        np.roll(picture(0), 1, 2),
    )


@pytest.mark.parametrize(
    "name", ["jpeg", "jpeg-progressive", "png", "webp", "webp-lossless", "webp-animated"]
)
def test_a_truncated_file_is_corrupt(name):
    for part in (0, 0.1, 0.6, 0.9):
        with pytest.raises(tempra.InputError, match="sample 0: operator '1'"):
            through([FILES[name][: int(part * len(FILES[name]))]], ("decode_image", {}))


@pytest.mark.parametrize("name", ["jpeg", "jpeg-progressive"])
def test_a_jpeg_may_have_padding_left_over_but_no_data(name):
    file = FILES[name]
    (expected,) = through([file], ("decode_image", {}))
    for padded in (
        file[:-2] + bytes(99) + file[-2:],
        file[:-2] + b"ab" + file[-2:],
        file + b"more",
    ):
        assert_within(0, through([padded], ("decode_image", {}))[0], expected)
    with pytest.raises(tempra.InputError, match="extraneous bytes"):
        through([file[:-2] + bytes(range(99)) + file[-2:]], ("decode_image", {}))
    # As a download that was given its full size at the start.
    with pytest.raises(tempra.InputError, match="Premature end"):
        through([file[:-20] + bytes(999)], ("decode_image", {}))


def test_a_png_with_any_wrong_checksum_is_corrupt():
    exif = Image.Exif()
    exif[0x112] = 3
    file = encoded(RGB.convert("P"), "PNG", exif=exif, transparency=5)
    for kind in (b"eXIf", b"tRNS", b"PLTE", b"IDAT"):
        at = file.index(kind) + 9
        with pytest.raises(tempra.InputError, match="PNG cannot be decoded"):
            through([file[:at] + bytes([file[at] ^ 4]) + file[at + 1 :]], ("decode_image", {}))
    start = file.index(b"IDAT")
    end = start + 4 + struct.unpack(">I", file[start - 4 : start])[0]
    pixels = file[start : end - 1] + bytes([file[end - 1] ^ 4])
    resealed = file[:start] + pixels + struct.pack(">I", zlib.crc32(pixels)) + file[end + 4 :]
    with pytest.raises(tempra.InputError, match="PNG cannot be decoded"):
        through([resealed], ("decode_image", {}))


@pytest.mark.parametrize("name", [name for name in FILES if name.startswith("webp")])
def test_a_damaged_webp_is_refused_or_decoded_as_by_pillow(name):
    random, refused = np.random.default_rng(0), 0
    for at in [*range(12, 50), *random.integers(50, len(FILES[name]), 12)]:
        file = bytearray(FILES[name])
        file[at] ^= 4
        try:
            image = Image.open(io.BytesIO(file), formats=["WEBP"])
            if max(image.size) > 2000:
                continue
            expected = image.convert("RGBA")
        except (OSError, EOFError, Image.DecompressionBombError):
            refused += 1
            with pytest.raises((tempra.InputError, tempra.UnsupportedError)):
                through([bytes(file)], ("decode_image", {}))
        else:
            assert_within(
                0, through([bytes(file)], ("decode_image", {"mode": "rgba"}))[0], expected
            )
    assert refused


def test_a_huge_image_is_refused_from_its_header():
    header = b"IHDR" + struct.pack(">II", 60000, 60000) + FILES["png"][24:29]
    png = FILES["png"][:12] + header + struct.pack(">I", zlib.crc32(header)) + FILES["png"][33:]
    at = FILES["jpeg"].index(b"\xff\xc0") + 5
    jpeg = FILES["jpeg"][:at] + struct.pack(">HH", 60000, 60000) + FILES["jpeg"][at + 4 :]
    canvas = FILES["webp-animated"]
    webp = canvas[:24] + 2 * (60000 - 1).to_bytes(3, "little") + canvas[30:]
    for file in (png, jpeg, webp):
        with pytest.raises(tempra.UnsupportedError, match="60000 x 60000 pixels, past the limit"):
            through([file], ("decode_image", {}))
