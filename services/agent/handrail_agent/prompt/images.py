"""Adds image data to a request just before it is sent, so that earlier stages need not hold it."""

from base64 import b64encode

from handrail_agent.prompt.renderer import BLOB_URL, Message
from handrail_bus.log.blobs import BlobStore
from handrail_schemas.formats.images import media_type
from handrail_schemas.limits import IMAGE_BYTES

UNUSABLE = {"type": "text", "text": "[An image is missing here, or cannot be shown.]"}


class ImageInliner:
    """Replaces blob references with data URLs, and caches the images of the latest request."""

    def __init__(self, blobs: BlobStore) -> None:
        self._blobs = blobs
        self._parts: dict[str, Message] = {}

    async def inline(self, messages: list[Message]) -> list[Message]:
        previous, self._parts = self._parts, {}

        async def filled(part: Message) -> Message:
            if not (url := part.get("image_url", {}).get("url")):
                return part
            self._parts[url] = previous.get(url) or await self._fetch(url.removeprefix(BLOB_URL))
            return self._parts[url]

        return [
            message | {"content": [await filled(part) for part in message["content"]]}
            if isinstance(message["content"], list)
            else message
            for message in messages
        ]

    async def _fetch(self, blob: str) -> Message:
        data = await self._blobs.get(blob) or b""
        if len(data) > IMAGE_BYTES or not (kind := media_type(data)):
            return UNUSABLE
        url = f"data:{kind};base64,{b64encode(data).decode()}"
        return {"type": "image_url", "image_url": {"url": url}}
