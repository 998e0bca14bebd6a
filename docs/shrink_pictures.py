"""Copies the scenarios' pictures from out/ into the gallery, small enough to keep in git."""

import re
from pathlib import Path

from PIL import Image

DOCS = Path(__file__).parent

for name in re.findall(r"\(gallery/(\w+\.png)\)", (DOCS / "gallery.md").read_text(encoding="utf-8")):
    picture = Image.open(DOCS.parent / "out" / name).convert("RGB")
    picture.thumbnail((1200, 1200), Image.Resampling.LANCZOS)
    picture.quantize(128, Image.Quantize.FASTOCTREE).save(DOCS / "gallery" / name, optimize=True)
