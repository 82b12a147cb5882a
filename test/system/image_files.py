"""What the tests of image files share."""

import io
import subprocess
from pathlib import Path

import numpy as np
from harness.cluster import program
from harness.images import decode
from PIL import Image, ImageOps

HASHES = "SELECT face_ahash(%(p)b), face_dhash(%(p)b), face_phash(%(p)b)"
INFO = "SELECT * FROM face_image_info(%b)"


def grey(db, file, *size):
    arguments = ", %s, %s" if size else ""
    return decode(db.execute(f"SELECT face_image(%b{arguments})", [file, *size]).fetchone()[0])


def pillow_grey(file: bytes) -> Image.Image:
    """The upright grey image that facevec should see. Pillow would clip 16-bit grey."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if image.mode in ("I", "I;16"):
        return Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    image.info.pop("transparency", None)
    return image.convert("L")


def oriented(orientation: int, endian: str = "<") -> Image.Exif:
    exif = Image.Exif()
    exif.endian = endian
    exif[0x010F] = "maker"
    exif[0x0112] = orientation
    return exif


def xmp(orientation: int) -> bytes:
    return b'<rdf:Description tiff:OrientationX="2" tiff:Orientation="%d"/>' % orientation


def decoder_path() -> Path:
    libraries = subprocess.check_output([program("pg_config"), "--pkglibdir"], text=True)
    return Path(libraries.strip()) / "facevec-decoder"


def has_decoder() -> bool:
    """Whether facevec was built with libvips."""
    return decoder_path().exists()
