"""Showing images to the model: files, figures and anything that can draw itself. The host checks them."""

import base64
import io
import os
import sys
from pathlib import Path
from typing import Any

from . import host, streams, wire

MAX_SOURCE_BYTES = 20 << 20
_FIGURE_SIDE_PX = 2400


async def attach_image(*paths: str | os.PathLike[str]) -> str:
    """Look at image files (PNG, JPEG, GIF, WebP, BMP, TIFF; up to 20 MB): they come with this cell's output.

    Large images are shrunk to 1200 px, so crop first to see detail. Matplotlib figures are shown without
    this, and so is a PIL image that is the cell's last expression or is passed to `display`.
    """
    if not paths:
        raise ValueError("Give the path of at least one image.")
    lines = []
    for path in (Path(each).expanduser().absolute() for each in paths):
        with path.open("rb") as file:
            data = file.read(MAX_SOURCE_BYTES + 1)
        try:
            lines.append(f"Attached {path} ({await host.request(wire.ATTACH_IMAGE, _payload(data))})")
        except (RuntimeError, ValueError) as error:
            raise ValueError(f"{path}: {error}") from None
    return "\n".join(lines)


def _payload(data: bytes) -> dict[str, str]:
    if len(data) > MAX_SOURCE_BYTES:
        raise ValueError("The image is over 20 MB. Shrink or crop it first.")
    return {"base64": base64.b64encode(data).decode()}


def show(value: Any) -> bool:
    """Attach `value` if it is an image, and say whether it was."""
    if (data := _draw(value)) is None:
        return False
    try:
        streams.say(f"[Image: {host.request_blocking(wire.ATTACH_IMAGE, _payload(data))}]")
    except (RuntimeError, ValueError) as error:
        streams.say(f"[An image was not shown. {error}]")
    return True


def show_figures() -> None:
    """Attach and close pyplot's open figures."""
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        try:
            for number in pyplot.get_fignums():
                if (figure := pyplot.figure(number)).get_axes() or figure.images or figure.texts:
                    show(figure)
        finally:
            pyplot.close("all")


def _draw(value: Any) -> bytes | None:
    if issubclass(type(value), getattr(sys.modules.get("matplotlib.figure"), "Figure", ())):
        file = io.BytesIO()
        dpi = min(value.dpi, _FIGURE_SIDE_PX / max(value.get_size_inches()))
        value.savefig(file, format="png", dpi=dpi, bbox_inches="tight")
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close(value)
        return file.getvalue()
    for method in ("_repr_png_", "_repr_jpeg_"):
        if hasattr(type(value), method) and (drawn := getattr(value, method)()):
            data = drawn[0] if isinstance(drawn, tuple) else drawn
            return base64.b64decode(data) if isinstance(data, str) else bytes(data)
    return None


class BackendChooser:
    """An import hook that finds nothing: it points pyplot at our backend just before pyplot loads.

    MPLBACKEND cannot name that backend, because subprocesses inherit it and could not import it.
    """

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "matplotlib.pyplot":
            sys.modules["matplotlib"].rcParams["backend"] = f"module://{__package__}.pyplot_backend"
