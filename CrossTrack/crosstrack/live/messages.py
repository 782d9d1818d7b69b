"""OpenIGTLink message framing, and the messages that CrossTrack sends.

References
----------
Tokuda et al., "OpenIGTLink: an open network protocol for image-guided therapy environment",
Int J Med Robot 5(4), 2009. Specification: Documents/Protocol in https://github.com/openigtlink/OpenIGTLink.
"""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from fastcrc import crc64

from ..errors import InputError

TRANSFORM_DEVICE = "TumorToPlan"
STATUS_DEVICE = "TumorStatus"
MAX_BODY_BYTES = 256 << 20
MAX_DEVICE_BYTES = 20
METADATA_VERSION = 2
"""First header version that has metadata."""
TICKS_PER_SECOND = 2**32
"""Timestamps are 32.32 fixed-point seconds. They are kept as integer ticks, because a float would round them."""

HEADER = struct.Struct(">H12s20sQQQ")  # version, type, device, timestamp, body size, CRC
_EXTENDED_HEADER = struct.Struct(">HHII")  # own size, metadata index size, metadata size, message ID
_METADATA_ENTRY = struct.Struct(">HHI")  # key size, value encoding, value size
_IANA_US_ASCII = 3


@dataclass(frozen=True)
class Message:
    """A received message whose body is not yet decoded."""

    header_version: int
    message_type: str
    device: str
    timestamp_ticks: int
    body: bytearray

    @classmethod
    def from_header(cls, header: bytes | bytearray) -> "Message":
        """Parse a header, and allocate the body that it announces."""
        version, message_type, device, timestamp_ticks, body_size, _ = HEADER.unpack(header)
        if not 1 <= version <= 3:
            raise InputError(
                f"The data is not OpenIGTLink: the header version is {version}, expected 1 to 3. Check the port."
            )
        if body_size > MAX_BODY_BYTES:
            raise InputError(
                f"A message has {body_size >> 20} MB, which exceeds the limit of {MAX_BODY_BYTES >> 20} MB."
            )
        return cls(version, _decode_name(message_type), _decode_name(device), timestamp_ticks, bytearray(body_size))

    def split_body(self) -> tuple[memoryview, dict[str, str]]:
        """Return the content and the metadata.

        PLUS labels every value US-ASCII whatever its bytes are. Only ASCII values are used, so others are replaced.
        """
        body = memoryview(self.body)
        if self.header_version < METADATA_VERSION:
            return body, {}
        content_start, index_size, metadata_size, _ = _EXTENDED_HEADER.unpack_from(body)
        offset = len(body) - metadata_size
        index_start = offset - index_size
        if index_start < content_start:
            raise ValueError("the metadata is larger than the message")

        metadata = {}
        for key_size, _, value_size in _METADATA_ENTRY.iter_unpack(body[index_start + 2 : offset]):
            entry = str(body[offset : offset + key_size + value_size], "ascii", "replace")
            metadata[entry[:key_size]] = entry[key_size:]
            offset += key_size + value_size
        return body[content_start:index_start], metadata


def truncate_device_names(devices: Sequence[str]) -> list[str]:
    """Return the device names as a message header holds them, and reject empty or duplicate ones."""
    names = [_decode_name(device.encode()[:MAX_DEVICE_BYTES]) for device in devices]
    for name in names:
        if not name:
            raise InputError("A device name is empty. Expected the name of an OpenIGTLink IMAGE device.")
        if names.count(name) > 1:
            raise InputError(
                f"The device name '{name}' is specified twice for one port. Expected names that differ within "
                f"the {MAX_DEVICE_BYTES} bytes that OpenIGTLink transmits."
            )
    return names


def pack_message(
    message_type: str,
    device: str,
    timestamp_ticks: int,
    content: bytes,
    header_version: int,
    metadata: Mapping[str, str] | None = None,
) -> bytes:
    """Return a complete message. Header version 1 cannot hold `metadata`, which must be ASCII."""
    body = content
    if header_version >= METADATA_VERSION:
        entries = (metadata or {}).items()
        index = struct.pack(">H", len(entries))
        index += b"".join(_METADATA_ENTRY.pack(len(key), _IANA_US_ASCII, len(value)) for key, value in entries)
        text = "".join(key + value for key, value in entries).encode("ascii")
        body = _EXTENDED_HEADER.pack(_EXTENDED_HEADER.size, len(index), len(text), 0) + content + index + text
    names = message_type.encode(), device.encode()
    return HEADER.pack(header_version, *names, timestamp_ticks, len(body), crc64.ecma_182(body)) + body


def pack_handshake() -> bytes:
    """Return a version 2 keep-alive: PlusServer sends metadata only to a client that has used that version."""
    content = struct.pack(">Hq20sx", 1, 0, b"OK")  # code, subcode, error name, empty text
    return pack_message("STATUS", "CrossTrack", 0, content, METADATA_VERSION)


def pack_state(state: str, timestamp_ticks: int, header_version: int) -> bytes:
    """Return the `STATUS_DEVICE` STRING message."""
    content = struct.pack(">HH", _IANA_US_ASCII, len(state)) + state.encode("ascii")
    return pack_message("STRING", STATUS_DEVICE, timestamp_ticks, content, header_version)


def pack_displacement(
    displacement_ras: np.ndarray, tool_status: str, timestamp_ticks: int, header_version: int
) -> bytes:
    """Return the `TRANSFORM_DEVICE` TRANSFORM message for a (3,) translation in mm."""
    content = struct.pack(">12f", *np.eye(3).flat, *displacement_ras)
    metadata = {"TransformStatus": tool_status}
    return pack_message("TRANSFORM", TRANSFORM_DEVICE, timestamp_ticks, content, header_version, metadata)


def _decode_name(field: bytes) -> str:
    """Truncation can split a UTF-8 sequence."""
    return field.partition(b"\0")[0].decode(errors="replace").rstrip()
