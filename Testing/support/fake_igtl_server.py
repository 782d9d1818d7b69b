"""OpenIGTLink peers on loopback, written from the specification and independent of the product's code."""

import socket
import struct
from dataclasses import dataclass

import numpy as np

HEADER = struct.Struct(">H12s20s8sQQ")
TIMEOUT_S = 60  # reached only by a failing test
_SCALAR_CODES = {"u1": 3, "i2": 4, "u2": 5, "f4": 10}


def pack_timestamp(time_s):
    return struct.pack(">Q", round(time_s * 2**32))


def pack_message(message_type, device, time_s, content, metadata=None, encoding=3):
    """Return a message of header version 2 if `metadata` is specified, whose values are text or bytes."""
    if metadata is not None:
        entries = [(key.encode(), text.encode() if isinstance(text, str) else text) for key, text in metadata.items()]
        index = struct.pack(">H", len(entries))
        index += b"".join(struct.pack(">HHI", len(key), encoding, len(value)) for key, value in entries)
        values = b"".join(key + value for key, value in entries)
        content = struct.pack(">HHII", 12, len(index), len(values), 7) + content + index + values
    version = 1 if metadata is None else 2
    return (
        HEADER.pack(version, message_type.encode(), device.encode(), pack_timestamp(time_s), len(content), 0) + content
    )


def pack_image(device, time_s, pixels, plane, *, lps=False, window=None, scale=1, **options):
    """Return an IMAGE message. `window` selects a sub-volume, and `scale` multiplies the matrix."""
    row_count, column_count = plane.shape
    center = plane.origin_ras + np.array([column_count - 1, row_count - 1]) / 2 @ plane.pixel_axes_ras
    vectors = np.array([*plane.pixel_axes_ras, plane.normal, center]) * ((-1, -1, 1) if lps else 1) * scale
    byte_order = 1 if ">" in pixels.dtype.str else 2
    pixel_format = (pixels[0, 0].size, _SCALAR_CODES[pixels.dtype.str[1:]], byte_order, 2 if lps else 1)
    rows, columns = window or (slice(0, row_count), slice(0, column_count))
    subvolume = (columns.start, rows.start, 0, columns.stop - columns.start, rows.stop - rows.start, 1)
    header = struct.pack(">H4B3H12f6H", 1, *pixel_format, column_count, row_count, 1, *vectors.flat, *subvolume)
    return pack_message("IMAGE", device, time_s, header + pixels[rows, columns].tobytes(), **options)


@dataclass
class ReceivedMessage:
    version: int
    message_type: str
    device: str
    timestamp: bytes
    content: bytes
    metadata: dict

    @property
    def text(self):
        return self.content[4:].decode()


@dataclass
class Reply:
    timestamp: bytes
    state: str
    matrix: np.ndarray
    metadata: dict

    @property
    def displacement(self):
        return self.matrix[3]


class FakeIgtlPeer:
    def __init__(self):
        self._socket = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.disconnect()

    def disconnect(self):
        if self._socket:
            self._socket.close()

    def send(self, *messages):
        for message in messages:
            self._socket.sendall(message)

    def read_message(self):
        version, message_type, device, timestamp, body_size, _ = HEADER.unpack(self._read_bytes(HEADER.size))
        content = self._read_bytes(body_size)
        metadata = {}
        if version == 2:
            start, index_size, values_size, _ = struct.unpack_from(">HHII", content)
            offset = body_size - values_size
            for key_size, _, value_size in struct.iter_unpack(">HHI", content[offset - index_size + 2 : offset]):
                entry = content[offset : offset + key_size + value_size].decode()
                metadata[entry[:key_size]] = entry[key_size:]
                offset += len(entry)
            content = content[start : body_size - values_size - index_size]
        names = (name.rstrip(b"\0").decode() for name in (message_type, device))
        return ReceivedMessage(version, *names, timestamp, content, metadata)

    def read_reply(self):
        """Return the next transform, with the state that directly precedes it under the same timestamp."""
        previous = None
        message = self.read_message()
        while (message.message_type, message.device) != ("TRANSFORM", "TumorToPlan"):
            previous, message = message, self.read_message()
        assert (previous.message_type, previous.device) == ("STRING", "TumorStatus")
        assert previous.timestamp == message.timestamp
        matrix = np.frombuffer(message.content, ">f4").reshape(4, 3)
        return Reply(message.timestamp, previous.text, matrix, message.metadata)

    def _read_bytes(self, byte_count):
        data = b""
        while len(data) < byte_count:
            chunk = self._socket.recv(byte_count - len(data))
            if not chunk:
                raise EOFError
            data += chunk
        return data


class FakeIgtlClient(FakeIgtlPeer):
    def __init__(self, port):
        self._socket = socket.create_connection(("127.0.0.1", port), TIMEOUT_S)


class FakeIgtlServer(FakeIgtlPeer):
    def __init__(self):
        super().__init__()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(TIMEOUT_S)
        self.port = self._listener.getsockname()[1]

    def __exit__(self, *_):
        self.disconnect()
        self._listener.close()

    def accept(self):
        """Accept a client, and return its first message."""
        self._socket = self._listener.accept()[0]
        self._socket.settimeout(TIMEOUT_S)
        return self.read_message()
