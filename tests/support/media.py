"""Small files that `Media` takes."""

import random
import struct
import zlib

from loopwright import Media


def png(seed=0, side=4):
    """A valid PNG of noise, which takes about `side` squared bytes however it is compressed."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    noise = random.Random(seed)
    rows = b"".join(b"\0" + noise.randbytes(side) for _ in range(side))
    header = struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows, 0)) + chunk(b"IEND", b"")


def pdf(pages=1):
    return b"%PDF-1.4\n<< /Type /Pages >>\n" + b"<< /Type /Page >>\n" * pages + b"%%EOF\n"


def image(seed=0, side=4):
    return Media(png(seed, side))
