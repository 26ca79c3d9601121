"""Writes tests/data/references/: one tiny image in each form, and the pixels that Pillow, pydicom and timm make of it.

Needs Pillow, pydicom, timm and libtiff's tiffcp.
"""

import io
import shutil
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pydicom
from PIL import Image, ImageOps
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import apply_modality_lut, apply_voi_lut
from timm.data import create_transform

FOLDER = Path(__file__).parent / "references"
HEIGHT, WIDTH = 6, 10
ROWS = []


def pattern(height, width):
    """The same as pattern() in pictures.h."""
    y, x, c = np.mgrid[:height, :width, :3]
    return ((x * x * 3 + y * 37 + x * y * 5 + c * 83) % 256).astype(np.uint8)


RGB = pattern(HEIGHT, WIDTH)
GREY = RGB[..., 0].copy()
GREY[-1, -1] = 255
ALPHA = RGB[..., 1]


def expect(name, pixels, tolerance=0):
    pixels = np.rint(np.atleast_3d(pixels)).astype(np.uint8)
    if (pixels == pixels[..., :1]).all():
        pixels = pixels[..., :1]
    ROWS.append(",".join(map(str, [name, tolerance, *pixels.shape, pixels.tobytes().hex()])))


def expect_pillow(name, tolerance=0):
    expect(name, np.asarray(ImageOps.exif_transpose(Image.open(FOLDER / name)).convert("RGB")), tolerance)


def save(name, image, tolerance=0, **options):
    image.save(FOLDER / name, **options)
    expect_pillow(name, tolerance)


def save_deep(name, values, expected=GREY):
    """Pillow clips these, so the reference is the 8-bit picture that they were made from."""
    Image.fromarray(values).save(FOLDER / name)
    expect(name, expected)


def widened(pixels, bits):
    return np.rint(pixels * ((2**bits - 1) / 255)).astype(np.uint16)


def write_png(name, pixels, interlaced):
    """For the forms that Pillow does not write."""
    steps = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    passes = [pixels[y::dy, x::dx] for y, x, dy, dx in steps] if interlaced else [pixels]
    data = b"".join(b"\0" + row.astype(f">u{pixels.itemsize}").tobytes() for part in passes for row in part)
    kind = {2: 4, 3: 2}[pixels.shape[2]]
    header = struct.pack(">IIBBBBB", WIDTH, HEIGHT, 8 * pixels.itemsize, kind, 0, 0, interlaced)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(data), b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    (FOLDER / name).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def tiffcp(source, name, *options):
    subprocess.run(["tiffcp", *options, FOLDER / source, FOLDER / name], check=True)


def write_common_formats():
    rgb, grey = Image.fromarray(RGB), Image.fromarray(GREY)
    modes = {
        "grey": grey,
        "rgb": rgb,
        "grey-alpha": Image.fromarray(np.dstack([GREY, ALPHA])),
        "rgba": Image.fromarray(np.dstack([RGB, ALPHA])),
        "grey-as-rgb": grey.convert("RGB"),
        "palette": rgb.quantize(16),
        "1-bit": grey.convert("1"),
        "cmyk": Image.frombytes("CMYK", (WIDTH, HEIGHT), np.dstack([RGB, ALPHA // 2]).tobytes()),
    }
    forms = {
        "png": "grey rgb grey-alpha rgba grey-as-rgb palette 1-bit",
        "jpg": "grey rgb cmyk",
        "tif": "grey rgb grey-alpha rgba palette 1-bit cmyk",
        "bmp": "rgb rgba palette 1-bit",
        "gif": "palette",
        "pgm": "grey",
    }
    for ending, names in forms.items():
        for mode in names.split():
            save(f"{mode}.{ending}", modes[mode], tolerance=int(mode == "cmyk" or ending == "jpg"), optimize=True)
    save("progressive.jpg", rgb, 1, progressive=True)
    save("lossy.webp", rgb)
    save("rgba.webp", modes["rgba"], lossless=True, exact=True)
    save("lzw.tif", rgb, compression="tiff_lzw")
    save("jpeg.tif", rgb.convert("YCbCr"), 1, compression="jpeg")
    save("white-is-zero.tif", grey, tiffinfo={262: 0})
    tiffcp("rgb.tif", "tiled.tif", "-t", "-w", "16", "-l", "16", "-c", "zip")
    tiffcp("rgb.tif", "planar.tif", "-p", "separate", "-r", "4")
    write_png("interlaced.png", RGB, True)
    for name in ["tiled.tif", "planar.tif", "interlaced.png"]:
        expect_pillow(name)

    exif = Image.Exif()
    for orientation in range(1, 9):
        exif[274] = orientation
        save(f"orientation-{orientation}.jpg", grey, 1, exif=exif, optimize=True)
    exif[274] = 6
    save("turned.png", rgb, exif=exif)
    save("turned.webp", rgb, exif=exif, lossless=True)
    save("turned.tif", rgb, exif=exif)
    exif[274] = 3
    save("turned-1-bit.tif", modes["1-bit"], exif=exif)


def write_deep_formats():
    for bits in [8, 10, 12, 14, 16]:
        save_deep(f"{bits}-of-16-bit.png", widened(GREY, bits))
    save_deep("12-of-16-bit.tif", widened(GREY, 12))
    save_deep("dim-16-bit.png", widened(GREY // 4, 16), GREY // 4)
    save_deep("offset-16-bit.png", GREY.astype(np.uint16) * 4 + 32768)
    marked = widened(GREY, 12)
    marked[-1, -1] = 65535
    marked[-1, -2] = 4095
    save_deep("marked-12-of-16-bit.png", marked, np.minimum(marked, 4095) * (255 / 4095))
    save_deep("float.tif", GREY.astype(np.float32) / 100 - 1)
    save_deep("signed.tif", GREY.astype(np.int32) * 8 - 1000)
    tiffcp("12-of-16-bit.tif", "big-endian.tif", "-B")
    expect("big-endian.tif", GREY)
    write_png("rgb-16-bit.png", widened(RGB, 12), True)
    expect("rgb-16-bit.png", RGB)
    write_png("grey-alpha-16-bit.png", np.dstack([widened(GREY, 12), np.full_like(GREY, 65535, np.uint16)]), False)
    expect("grey-alpha-16-bit.png", GREY)


def as_viewed(data):
    pixels = data.pixel_array
    if pixels.ndim == 3:
        return pixels
    values = apply_modality_lut(pixels, data)
    if "VOILUTSequence" in data:
        black, white = 0, 2 ** data.VOILUTSequence[0].LUTDescriptor[2] - 1
    elif "WindowCenter" in data:
        with np.errstate(over="ignore"):
            black, white = apply_voi_lut(np.array([-1e9, 1e9]), data)
    else:
        black, white = (0, 255) if data.BitsStored == 8 else (float(values.min()), float(values.max()))
    shade = (apply_voi_lut(values, data).astype(float) - black) / (white - black)
    return 255 * (1 - shade if data.PhotometricInterpretation == "MONOCHROME1" else shade)


def write_dicom(name, pixels, photometric="MONOCHROME2", bits=12, syntax=uid.ExplicitVRLittleEndian, seen=None, **tags):
    """`seen` is the picture that it was made from, for what pydicom leaves to the viewer."""
    data = pydicom.Dataset()
    data.SOPClassUID, data.SOPInstanceUID = uid.ComputedRadiographyImageStorage, "1.2.3"
    data.PatientID = "PATIENT-A"
    data.set_pixel_data(pixels, photometric, bits, generate_instance_uid=False)
    data.update(tags)
    if syntax == uid.RLELossless:
        data.compress(syntax, generate_instance_uid=False)
    elif syntax.is_compressed:
        stream = io.BytesIO()
        Image.fromarray(pixels).save(stream, "JPEG" if syntax == uid.JPEGBaseline8Bit else "JPEG2000", no_jp2=True)
        data.PixelData = encapsulate([stream.getvalue()])
        data["PixelData"].VR = "OB"
    data.file_meta.TransferSyntaxUID = syntax
    data.save_as(FOLDER / name, enforce_file_format=True)
    expect(name, as_viewed(pydicom.dcmread(FOLDER / name)) if seen is None else seen, 1)


def voi_table(descriptor, representation, entries):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", descriptor)
    table.add_new("LUTData", representation, entries)
    return {"VOILUTSequence": [table]}


def write_odd_dicoms():
    stored, deep = GREY.astype(np.uint16), widened(GREY, 12)
    ramp = widened(np.arange(256), 12).astype("<u2").tobytes()
    write_dicom("table-claims-16-bits.dcm", stored, seen=GREY, **voi_table([256, 0, 16], "OW", ramp))
    write_dicom(
        "table-of-odd-bytes.dcm", stored, seen=GREY, **voi_table([257, 0, 8], "OW", bytes(range(256)) + b"\xff\0")
    )
    write_dicom("inverse.dcm", 4095 - deep, seen=GREY, PresentationLUTShape="INVERSE")
    write_dicom("inverse-monochrome1.dcm", 4095 - deep, "MONOCHROME1", seen=GREY, PresentationLUTShape="INVERSE")

    padded, seen = 5095 - deep, GREY.copy()
    padded[1:3], seen[1:3] = [[0], [5]], 0
    write_dicom("padded.dcm", padded, "MONOCHROME1", 14, seen=seen, PixelPaddingValue=0, PixelPaddingRangeLimit=5)
    marked, seen = deep.copy(), GREY.copy()
    marked[2, 2], seen[2, 2] = 65535, 255
    write_dicom("marked.dcm", marked, bits=16, seen=seen)

    report = pydicom.Dataset()
    report.SOPClassUID, report.SOPInstanceUID = uid.BasicTextSRStorage, "1.2.3"
    report.save_as(FOLDER / "report.dcm", implicit_vr=True, enforce_file_format=True)


def write_dicoms():
    deep = widened(GREY, 12)
    write_dicom("monochrome2.dcm", deep // 2 + 100)
    write_dicom("monochrome1.dcm", deep, "MONOCHROME1", WindowCenter=2000, WindowWidth=3000)
    write_dicom("8-bit.dcm", GREY // 2, bits=8, PatientID="PATIENT-B")
    window = {"WindowCenter": [40, 500], "WindowWidth": [2400, 100], "RescaleSlope": 1.5, "RescaleIntercept": -1024}
    write_dicom("window.dcm", deep, **window)
    write_dicom("sigmoid.dcm", deep, VOILUTFunction="SIGMOID", **window)
    write_dicom("signed.dcm", deep.astype(np.int16) - 2048, WindowCenter=-200, WindowWidth=3000)
    write_dicom("table.dcm", GREY.astype(np.uint16), **voi_table([64, 100, 12], "US", [i * i for i in range(64)]))
    write_dicom("implicit.dcm", deep, syntax=uid.ImplicitVRLittleEndian)
    write_dicom("deflated.dcm", deep, syntax=uid.DeflatedExplicitVRLittleEndian)
    write_dicom("rle.dcm", deep, syntax=uid.RLELossless)
    write_dicom("jpeg.dcm", GREY, bits=8, syntax=uid.JPEGBaseline8Bit)
    write_dicom("jpeg2000.dcm", deep, bits=16, syntax=uid.JPEG2000Lossless)
    write_dicom("rgb.dcm", RGB, "RGB", 8)
    write_dicom("ybr.dcm", RGB, "YBR_FULL", 8)
    write_dicom("planar.dcm", RGB, "RGB", 8, PlanarConfiguration=1)


def write_resizes():
    """Each row ends with the CRC-32 of the pixels. Channels are resized alike, so grey is the pattern's red."""
    rows = []
    for name in ["nearest", "bilinear", "bicubic", "lanczos"]:
        for height, width, size, crop in [
            (83, 61, 32, 0),
            (21, 30, 47, 0),
            (40, 517, 40, 0),
            (1, 1, 5, 0),
            (83, 61, 32, 0.875),
            (50, 131, 33, 0.9),
            (64, 71, 64, 1),
        ]:
            for channels in [1, 3]:
                image = Image.fromarray(pattern(height, width)[..., :channels].squeeze(2 if channels == 1 else ()))
                if crop:
                    for step in create_transform(size, crop_pct=crop, interpolation=name).transforms[:2]:
                        image = step(image)
                else:
                    image = image.resize((size, size), Image.Resampling[name.upper()])
                rows.append(f"{name},{height},{width},{channels},{size},{crop},{zlib.crc32(image.tobytes())}")
    (FOLDER / "resized.csv").write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    write_common_formats()
    write_deep_formats()
    write_dicoms()
    write_odd_dicoms()
    write_resizes()
    (FOLDER / "decoded.csv").write_text("\n".join(ROWS) + "\n")
