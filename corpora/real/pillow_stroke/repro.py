# /// script
# requires-python = "==3.8.18"
# dependencies = ["pillow==6.2.1"]
# ///
"""Draw an outlined letter O: the hole in its middle must stay empty. `control`: no outline.
Needs the DejaVu fonts (Debian: fonts-dejavu-core)."""

import sys

from PIL import Image, ImageDraw, ImageFont

font = ImageFont.truetype("/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf", 100)
canvas = Image.new("L", (110, 130))
width = 0 if "control" in sys.argv else 2
ImageDraw.Draw(canvas).text((10, 5), "O", fill=255, font=font, stroke_width=width)
assert canvas.getbbox(), "nothing drawn"
assert canvas.getpixel((50, 62)) == 0, "hole is filled with %d" % canvas.getpixel((50, 62))
