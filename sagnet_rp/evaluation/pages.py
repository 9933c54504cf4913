"""What our offline pages share. Every text in them is escaped."""

import io
from base64 import b64encode
from typing import Any

import jinja2
from PIL import Image

from sagnet_rp.files.text import printable


def render(template: str, package: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package, ""),
        autoescape=".html" in template,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = lambda share: "-" if share is None else f"{100 * share:.1f}"
    return printable(environment.get_template(template).render(**values), keep="\n")


def jpeg_url(image: Image.Image, side: int) -> str:
    image.thumbnail((side, side))
    image.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{b64encode(buffer.getvalue()).decode()}"
