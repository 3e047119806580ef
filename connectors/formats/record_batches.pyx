"""Reads Kafka's record batches (message format 2) into columns, with no object for any record.

The layout is at https://kafka.apache.org/documentation/#recordbatch.
"""

import numpy as np
import pyarrow as pa
from crc32c import crc32c

cimport cython
from cpython.buffer cimport PyBUF_READ
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

include "binary.pxi"

cdef enum:  # where each field of a batch's header starts
    LENGTH = 8
    LEADER_EPOCH = 12
    MAGIC = 16
    CRC = 17
    ATTRIBUTES = 21
    LAST_OFFSET_DELTA = 23
    BASE_TIMESTAMP = 27
    MAX_TIMESTAMP = 35
    PRODUCER_ID = 43
    COUNT = 57
    RECORDS = 61

cdef enum:  # the bits of its attributes
    CODEC = 7
    LOG_APPEND_TIME = 8
    TRANSACTIONAL = 16
    CONTROL = 32

cdef enum:
    UNCOMPRESSED = 0
    SNAPPY = 2
    CODECS = 5

_CODEC_NAMES = [None, "gzip", "snappy", "lz4", "zstd"]


class UnreadableBatch(ValueError):
    """Its message says why."""


cdef struct Columns:
    # The pointers are NULL in the first pass, which validates and measures.
    int64_t* offsets
    int64_t* timestamps
    int64_t* leader_epochs
    int64_t* header_ends
    BinaryColumn keys, values, header_names, header_values


@cython.final
cdef class RecordBatches:
    """The batches of one partition's fetch that hold records to deliver, from `offset` on.

    `aborted` has the first offset and the producer of each aborted transaction. The list of
    batches ends before one that is cut short, unreadable or of another format, so the next fetch
    starts there. An unreadable batch raises only once it comes first.
    """

    cdef readonly int64_t next_offset
    cdef readonly int64_t leader_epoch  # of the last batch, or -1
    cdef readonly int64_t legacy_size  # of the messages in format 0 or 1 that the data starts with
    cdef bytes data
    cdef int64_t offset
    cdef Span* batches
    cdef Py_ssize_t count
    cdef list aborted_ahead  # the latest first
    cdef set aborting_producers

    def __cinit__(self, bytes data not None, int64_t offset, aborted, bint check_crcs):
        self.data, self.offset, self.next_offset, self.leader_epoch = data, offset, offset, -1
        self.aborted_ahead, self.aborting_producers = sorted(aborted, reverse=True), set()
        self.batches = <Span*>PyMem_Malloc(len(data) // RECORDS * sizeof(Span))
        if not self.batches:
            raise MemoryError
        try:
            self.index(check_crcs)
        except UnreadableBatch:
            if self.next_offset == offset and not self.legacy_size:
                raise

    def __dealloc__(self):
        PyMem_Free(self.batches)

    def __len__(self):
        return self.count

    def first_offset(self, Py_ssize_t batch):
        self.check_range(batch, batch + 1)
        return max(self.offset, int64_at(self.batches[batch].start))

    def end_of_run(self, Py_ssize_t first, int64_t most_records):
        """The end of the longest run of batches with at most so many records, or of one batch."""
        self.check_range(first, first + 1)
        cdef Py_ssize_t end = first + 1
        cdef int64_t records = int32_at(self.batches[first].start + COUNT)
        while end < self.count:
            records += int32_at(self.batches[end].start + COUNT)
            if records > most_records:
                break
            end += 1
        return end

    def read(self, Py_ssize_t first, Py_ssize_t end, decompress):
        """These batches' offsets, timestamps, leader epochs, keys, values and headers.

        `decompress(codec, data)` is called once for each codec, with all of its batches joined.
        """
        self.check_range(first, end)
        cdef Cursor[CODECS] plain
        cdef const uint8_t[::1] view
        cdef Columns columns
        cdef bint is_valid
        memset(plain, 0, sizeof(plain))
        memset(&columns, 0, sizeof(columns))
        views = []
        for codec in range(1, CODECS):
            if (joined := self.join(first, end, codec)) is not None:
                view = memoryview(decompress(_CODEC_NAMES[codec], joined)).cast("B")
                views.append(view)  # which keeps the memory
                plain[codec] = Cursor(&view[0], &view[0] + view.shape[0], False)
        with nogil:
            is_valid = self.walk(first, end, plain, &columns)
        if not is_valid:
            raise UnreadableBatch("its records are malformed")

        count = columns.values.count
        offsets, timestamps, leader_epochs = np.empty((3, count), np.int64)
        header_ends = np.zeros(count + 1, np.int64)
        columns.offsets, columns.timestamps = <int64_t*>address(offsets), <int64_t*>address(timestamps)
        columns.leader_epochs = <int64_t*>address(leader_epochs)
        columns.header_ends = <int64_t*>address(header_ends) + 1
        buffers = [
            allocate(&columns.keys), allocate(&columns.values),
            allocate(&columns.header_names), allocate(&columns.header_values),
        ]
        with nogil:
            self.walk(first, end, plain, &columns)
        keys, values, names, contents = [to_arrow(pa.large_binary(), each) for each in buffers]
        pairs = pa.StructArray.from_arrays([names, contents], ["key", "value"])
        headers = pa.Array.from_buffers(
            pa.large_list(pairs.type), count, [None, pa.py_buffer(header_ends)], children=[pairs]
        )
        return offsets, timestamps, leader_epochs, keys, values, headers

    cdef check_range(self, Py_ssize_t first, Py_ssize_t end):
        if not 0 <= first < end <= self.count:
            raise IndexError("there are no such batches")

    cdef index(self, bint check_crcs):
        cdef Bytes start = self.data
        cdef Cursor cursor = Cursor(start, start + len(self.data), False)
        cdef Span batch
        cdef int64_t length, reached = 0
        while cursor.end - cursor.at >= LEADER_EPOCH:
            length = int32_at(cursor.at + LENGTH)
            if length <= MAGIC - LEADER_EPOCH:
                raise UnreadableBatch("its length is impossible")
            batch = read_span(&cursor, LEADER_EPOCH + length)
            if cursor.has_failed:  # the broker cuts the last batch at the fetch's size
                return
            if batch.start[MAGIC] < 2 and batch.start == start + self.legacy_size:
                self.legacy_size += batch.size
                continue
            if batch.start[MAGIC] < 2 or self.legacy_size:
                return
            reached = validate(batch, reached, check_crcs)
            if self.is_delivered(batch, reached) and reached > self.offset:
                self.batches[self.count] = batch
                self.count += 1
            if reached > self.offset:
                self.next_offset, self.leader_epoch = reached, int32_at(batch.start + LEADER_EPOCH)

    cdef bint is_delivered(self, Span batch, int64_t next_offset) except -1:
        cdef uint8_t attributes = attributes_of(batch)
        if attributes & TRANSACTIONAL and (self.aborted_ahead or self.aborting_producers):
            while self.aborted_ahead and self.aborted_ahead[len(self.aborted_ahead) - 1][0] < next_offset:
                self.aborting_producers.add(self.aborted_ahead.pop()[1])
            producer = int64_at(batch.start + PRODUCER_ID)
            if producer in self.aborting_producers:
                if attributes & CONTROL and is_abort_marker(batch):
                    self.aborting_producers.remove(producer)
                return False
        # Compaction may leave a batch with no records.
        return not attributes & CONTROL and int32_at(batch.start + COUNT) > 0

    cdef object join(self, Py_ssize_t first, Py_ssize_t end, int codec):
        """One codec's batches as one stream, or None. Its libraries read frame after frame."""
        cdef Py_ssize_t at
        cdef int64_t size = -1
        for at in range(first, end):
            if attributes_of(self.batches[at]) & CODEC == codec:
                size = max(size, 0) + self.batches[at].size - RECORDS
        if size < 0:
            return None
        joined = np.empty(size + 10, np.uint8)
        cdef uint8_t* start = <uint8_t*>address(joined)
        cdef uint8_t* target = start + 10  # after room for Snappy's size
        cdef uint64_t plain_size = 0
        cdef Cursor records
        cdef bint has_failed = False
        with nogil:
            for at in range(first, end):
                if attributes_of(self.batches[at]) & CODEC == codec:
                    records = records_of(self.batches[at])
                    if codec == SNAPPY:
                        target = join_snappy(&records, target, &plain_size)
                    else:
                        target = copy_rest(&records, target)
                    has_failed |= records.has_failed
        if has_failed:
            raise UnreadableBatch("its snappy data is malformed")
        if codec != SNAPPY:
            return joined[10 : target - start]
        write_padded_varint(min(plain_size, <uint64_t>0xFFFFFFFFU), start + 5)
        return joined[5 : target - start]

    cdef bint walk(self, Py_ssize_t first, Py_ssize_t end, const Cursor* plain, Columns* columns) noexcept nogil:
        cdef Cursor[CODECS] cursors
        cdef Py_ssize_t at
        cdef int codec
        memcpy(cursors, plain, sizeof(cursors))
        for at in range(first, end):
            codec = attributes_of(self.batches[at]) & CODEC
            if codec == UNCOMPRESSED:
                cursors[codec] = records_of(self.batches[at])
            if not read_records(self.batches[at].start, &cursors[codec], self.offset, columns):
                return False
            if cursors[UNCOMPRESSED].at != cursors[UNCOMPRESSED].end:
                return False
        for codec in range(CODECS):
            if cursors[codec].at != cursors[codec].end:
                return False
        return True


cdef int64_t validate(Span batch, int64_t reached, bint check_crc) except -1:
    """Checks the header of a batch that follows the offset `reached`. Returns its next offset."""
    if batch.start[MAGIC] != 2:
        raise UnreadableBatch(f"it has message format {batch.start[MAGIC]}, which is unknown")
    if batch.size < RECORDS:
        raise UnreadableBatch("its length is impossible")
    if check_crc:
        covered = PyMemoryView_FromMemory(<char*>batch.start + ATTRIBUTES, batch.size - ATTRIBUTES, PyBUF_READ)
        # It keeps the GIL: getting it back could take far longer than the sum does.
        if <uint32_t>crc32c(covered, 0, 0) != <uint32_t>int32_at(batch.start + CRC):
            raise UnreadableBatch("it fails its CRC check")
    if attributes_of(batch) & CODEC >= CODECS:
        raise UnreadableBatch(f"it has compression codec {attributes_of(batch) & CODEC}, which is unknown")
    cdef int64_t base = int64_at(batch.start), delta = int32_at(batch.start + LAST_OFFSET_DELTA)
    if base < reached or delta < 0 or base >= INT64_MAX - delta:
        raise UnreadableBatch("its offsets are out of order")
    if int32_at(batch.start + COUNT) < 0:
        raise UnreadableBatch("its records are malformed")
    return base + delta + 1


cdef bint is_abort_marker(Span batch) except -1:
    if not int32_at(batch.start + COUNT):
        return False
    cdef Cursor cursor = records_of(batch)
    read_zigzag(&cursor)  # the record's length,
    read_span(&cursor, 1)  # attributes,
    read_zigzag(&cursor)  # timestamp
    read_zigzag(&cursor)  # and offset
    cdef Span key = read_span(&cursor, read_zigzag(&cursor))  # a version and a type
    if key.size < 4 or attributes_of(batch) & CODEC:
        raise UnreadableBatch("its transaction marker is malformed")
    return key.start[2] == 0 and key.start[3] == 0


cdef inline bint read_records(Bytes header, Cursor* cursor, int64_t offset, Columns* columns) noexcept nogil:
    cdef int64_t base = int64_at(header), last = int32_at(header + LAST_OFFSET_DELTA)
    cdef int64_t epoch = int32_at(header + LEADER_EPOCH), previous = 0, delta, headers, row, _
    cdef bint has_own_times = not header[ATTRIBUTES + 1] & LOG_APPEND_TIME
    cdef uint64_t time = int64_at(header + (BASE_TIMESTAMP if has_own_times else MAX_TIMESTAMP)), later
    cdef Span whole, name
    cdef Cursor record
    for _ in range(int32_at(header + COUNT)):
        whole = read_span(cursor, read_zigzag(cursor))
        if whole.size <= 0:
            return False
        record = Cursor(whole.start + 1, whole.start + whole.size, False)  # after its attributes
        later = read_zigzag(&record)
        delta = read_zigzag(&record)
        if record.has_failed or not previous <= delta <= last:
            return False
        previous = delta
        if base + delta < offset:  # a fetch starts with a whole batch
            continue
        row = columns.values.count
        append(&columns.keys, read_span(&record, read_zigzag(&record)))
        append(&columns.values, read_span(&record, read_zigzag(&record)))
        headers = read_zigzag(&record)
        while headers > 0:
            name = read_span(&record, read_zigzag(&record))
            if name.size < 0 or record.has_failed:
                return False
            append(&columns.header_names, name)
            append(&columns.header_values, read_span(&record, read_zigzag(&record)))
            headers -= 1
        if headers or record.has_failed or record.at != record.end:
            return False
        if columns.offsets:
            columns.offsets[row], columns.leader_epochs[row] = base + delta, epoch
            columns.timestamps[row] = time + later if has_own_times else time
            columns.header_ends[row] = columns.header_names.count
    return True


cdef uint8_t* join_snappy(Cursor* records, uint8_t* target, uint64_t* plain_size) noexcept nogil:
    """Snappy has no frames. But a block is its size and then steps that only look back, so
    blocks join into one if their sizes are summed. Java's producer sends several in a batch.
    """
    cdef Span block
    cdef Cursor steps
    if records.end - records.at < 16 or memcmp(records.at, b"\x82SNAPPY\0", 8):
        plain_size[0] += min(read_varint(records), <uint64_t>0xFFFFFFFFU)
        return copy_rest(records, target)
    records.at += 16
    while records.at < records.end:
        block = read_span(records, 4)
        if block.size == 4:
            block = read_span(records, int32_at(block.start))
        if block.size < 0:
            fail(records)
            break
        steps = Cursor(block.start, block.start + block.size, False)
        plain_size[0] += min(read_varint(&steps), <uint64_t>0xFFFFFFFFU)
        records.has_failed |= steps.has_failed
        target = copy_rest(&steps, target)
    return target


cdef inline void write_padded_varint(uint64_t value, uint8_t* target) noexcept nogil:
    """In five bytes, whatever the value."""
    cdef int place
    for place in range(5):
        target[place] = value >> 7 * place & 127 | (128 if place < 4 else 0)


cdef inline uint8_t* copy_rest(const Cursor* cursor, uint8_t* target) noexcept nogil:
    memcpy(target, cursor.at, cursor.end - cursor.at)
    return target + (cursor.end - cursor.at)


cdef inline Cursor records_of(Span batch) noexcept nogil:
    return Cursor(batch.start + RECORDS, batch.start + batch.size, False)


cdef inline uint8_t attributes_of(Span batch) noexcept nogil:
    return batch.start[ATTRIBUTES + 1]


cdef inline int32_t int32_at(Bytes at) noexcept nogil:
    return <int32_t>(<uint32_t>at[0] << 24 | <uint32_t>at[1] << 16 | <uint32_t>at[2] << 8 | at[3])


cdef inline int64_t int64_at(Bytes at) noexcept nogil:
    return <int64_t>(<uint64_t><uint32_t>int32_at(at) << 32 | <uint32_t>int32_at(at + 4))
