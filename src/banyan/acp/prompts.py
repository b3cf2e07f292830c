"""An editor's prompt as a message to a session."""

import base64
import binascii
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from acp import schema

from banyan.core.commands import Input
from banyan.core.errors import UsageError
from banyan.core.messages import Image
from banyan.core.text import valid_unicode

_MOST_INLINE_CHARS = 50_000


@dataclass
class EditorPrompt:
    """Short attachments go into the text. The rest are copied to `folder`, to be loaded as `context`."""

    folder: Path
    text: str = ""
    images: list[Image] = field(default_factory=list)
    inputs: list[Input] = field(default_factory=list)
    _room: int = _MOST_INLINE_CHARS

    @classmethod
    def of(cls, blocks: Iterable[object], folder: Path) -> "EditorPrompt":
        prompt = cls(folder)
        prompt.text = valid_unicode("\n".join(filter(None, map(prompt._take, blocks))))
        if prompt.images and not prompt.text.strip():
            prompt.text = "See the image."
        return prompt

    def _take(self, block: object) -> str:
        match block:
            case schema.TextContentBlock():
                return block.text
            case schema.ImageContentBlock():
                self.images.append(Image(block.mime_type, block.data))
                return ""
            case schema.ResourceContentBlock():
                return f"[Attached: {_place(block.uri)}]"
            case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as resource):
                return self._take_text(_place(resource.uri), resource.text)
            case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as blob):
                return self._take_blob(_place(blob.uri), blob.mime_type or "", blob.blob)
        raise UsageError("A prompt can hold text, images and files, but no audio.")

    def _take_text(self, name: str, text: str) -> str:
        if len(text) > self._room:
            return self._spool(name, valid_unicode(text).encode())
        self._room -= len(text)
        return f"[Attached: {name}]\n{text}\n[End of {name}]"

    def _take_blob(self, name: str, media_type: str, encoded: str) -> str:
        if media_type.startswith("image/") and "svg" not in media_type:
            self.images.append(Image(media_type, encoded))
            return f"[Attached as an image: {name}]"
        try:
            return self._spool(name, base64.b64decode(encoded))
        except (binascii.Error, ValueError):
            raise UsageError(f"The attachment {name} is not valid base64.") from None

    def _spool(self, name: str, content: bytes) -> str:
        suffix = Path(name.partition("#")[0]).suffix
        suffix = suffix[:16] if suffix[1:].isalnum() else ""
        copy = self.folder / f"{self.folder.name}-{len(self.inputs)}{suffix}"
        copy.write_bytes(content)
        self.inputs.append(Input(str(copy), name, temporary=True))
        return f"[Attached as context: {name}]"


def _place(uri: str) -> str:
    """A file's path, with the lines that are meant. Any other address stays as it is."""
    if uri.startswith("file:///"):
        parts = urlsplit(uri)
        uri = unquote(parts.path) + (f"#{parts.fragment}" if parts.fragment else "")
    return valid_unicode(uri)
