"""Lets kafka-python read past a header whose name is not UTF-8, which it takes for corruption."""

from collections.abc import Iterator
from typing import Any

from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from kafka.record.default_records import DefaultRecordBatch


class _LenientBytes(bytes):
    def __getitem__(self, at: Any) -> Any:
        item = super().__getitem__(at)
        return _LenientBytes(item) if isinstance(at, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


class _LenientBatch(DefaultRecordBatch):  # type: ignore[misc]
    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        try:
            yield from iter(super().__iter__().__next__, None)
        except CorruptRecordError:  # the record is read again, and real damage raises again
            batch: Any = self
            batch._buffer = _LenientBytes(batch._buffer)  # noqa: SLF001
            yield from iter(self.__next__, None)


class _LenientBatches:
    def __init__(self, records: Any) -> None:
        self._records = records

    def next_batch(self) -> Any:
        if type(batch := self._records.next_batch()) is DefaultRecordBatch:
            batch.__class__ = _LenientBatch
        return batch


def lenient_records(offset: int, partition: Any, records: Any, **options: Any) -> Any:
    """Stands in for the private `Fetcher.PartitionRecords`, on our own consumer only."""
    return Fetcher.PartitionRecords(offset, partition, _LenientBatches(records), **options)
