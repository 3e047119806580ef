"""Has kafka-python receive each response straight into one buffer.

Left alone, it receives 4 KiB at a time, waits for the GIL after each piece, and copies a response
five times. That takes longer than all that follows. The parts replaced here are private.
"""

import ssl
from typing import Any

import numpy as np
from kafka.errors import KafkaConnectionError, KafkaError
from kafka.net.compat import KafkaNetClient
from kafka.protocol.frame import KafkaBytes

# ruff: noqa: SLF001

_SIZE_BYTES = 4  # before each response
_LARGEST_COPIED = 2**16


def bulk_client(**config: Any) -> Any:
    """For the consumer's option `kafka_client`."""
    client = KafkaNetClient(**config)
    build_transport = client._manager._build_transport

    async def build_bulk_transport(*args: Any, **options: Any) -> Any:
        transport = await build_transport(*args, **options)
        transport._sock_recv = _Receiver(transport).receive
        return transport

    client._manager._build_transport = build_bulk_transport
    return client


class _ResponseBuffer:
    """Filled from the socket, and then read as a file."""

    def __init__(self, size: int) -> None:
        self.rest = self._whole = np.empty(size, np.uint8).data

    def seek(self, position: int) -> None:
        self.rest = self._whole[position:]

    def read(self, size: int | None = None) -> bytes | memoryview:
        data = self.rest[:size]
        self.rest = self.rest[len(data) :]
        return data if size is None else bytes(data)

    def for_parser(self) -> Any:
        """A handshake's responses, which are small, must be in the client's own type."""
        if len(self._whole) > _LARGEST_COPIED:
            return self
        copy = KafkaBytes(0)
        copy.extend(self._whole)
        return copy


class _Receiver:
    """Passes whole responses from a transport to its connection's parser, in place of bytes."""

    def __init__(self, transport: Any) -> None:
        self._transport = transport
        self._buffer, self._is_size = _ResponseBuffer(_SIZE_BYTES), True

    def receive(self) -> tuple[list[Any], Exception | None]:
        parser, responses = self._transport.get_protocol().parser, []
        parser.receive_bytes = lambda buffers: list(map(parser._process_response, buffers))
        try:
            while True:
                while rest := self._buffer.rest:
                    if not (received := self._transport._sock.recv_into(rest)):
                        return [], KafkaConnectionError("socket disconnected")
                    self._buffer.rest = rest[received:]
                self._buffer.seek(0)
                if self._is_size:
                    size = int.from_bytes(self._buffer.read(), signed=True)
                    parser._validate_frame_size(size)
                else:
                    size = _SIZE_BYTES
                    responses.append(self._buffer.for_parser())
                self._buffer, self._is_size = _ResponseBuffer(size), not self._is_size
        except (BlockingIOError, InterruptedError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return responses, None
        except KafkaError as error:
            return [], error
        except Exception as error:  # as the client does, so that it connects again
            return [], KafkaConnectionError(error)
