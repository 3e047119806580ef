"""The rules of the label join, applied to the history of labels under each key.

It needs no store and no clock. Each answer depends on the set of records alone, and not on which
side came first. A label's value is any 64 bits that are equal for equal labels.
"""

cimport cython
from libc.stdint cimport INT64_MIN, int8_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy, memset

from streamkpi.accumulators.mixing cimport mixed

import numpy as np

cdef enum:
    MOST_LABELS = 32  # in a history
    COUNTED_WINDOWS = 1024  # whose counts are added up before they are written out
    PROBES = 8

cdef enum:
    MATCHED, UNMATCHED, OVERDUE, DUPLICATE, CORRECTED

OUTCOMES = "matched", "unmatched", "overdue", "duplicate", "corrected"

cdef int64_t NO_TIME = INT64_MIN

# A history is stored as its labels, in order. Only the first has the last three fields.
cdef packed struct Label:
    char[16] key
    int64_t time
    uint64_t value
    uint8_t is_dated  # the time is the record's own
    uint32_t count
    int64_t window  # the start of the latest window among the key's predictions
    int64_t span  # from a window's start to its deadline, when the labels were counted

LABEL = np.dtype(
    [("key", "S16"), ("time", "i8"), ("value", "u8"), ("is_dated", "?")]
    + [("count", "u4"), ("window", "i8"), ("span", "i8")]
)

cdef packed struct Prediction:
    int64_t row
    int64_t start
    uint8_t is_new
    # These two are the result.
    uint8_t has_changed
    uint64_t value

PREDICTION = np.dtype(
    [("row", "i8"), ("start", "i8"), ("is_new", "?"), ("has_changed", "?"), ("value", "u8")]
)

cdef packed struct Logged:
    int64_t window  # of label time
    int64_t row
    uint64_t value
    uint8_t has_value  # or else it takes back an earlier one
    uint8_t is_amendment
    int8_t is_first  # it is the prediction's first label. -1 leaves that as it was

LOGGED = np.dtype(
    [("window", "i8"), ("row", "i8"), ("value", "u8"), ("has_value", "?")]
    + [("is_amendment", "?"), ("is_first", "i1")]
)

cdef struct Counts:
    int64_t start
    int64_t[5] of
    int64_t is_used

COUNTS = np.dtype([("start", "i8"), ("of", "i8", 5), ("is_used", "i8")])

cdef struct Item:
    int64_t time
    int64_t start  # of the window of that time
    uint64_t value
    bint is_dated

cdef struct History:
    int count
    Item[MOST_LABELS + 1] items


cdef inline bint _is_late(const Item* item, int64_t deadline) noexcept nogil:
    """Only by its own timestamp, so that the answer is the same whenever it is read."""
    return item.is_dated and item.time >= deadline


cdef inline void _choose(
    const History* history, int64_t deadline, bint late, History* chosen
) noexcept nogil:
    """The labels that are late, or those that are in time. `chosen` may be the history itself."""
    cdef int at, count = 0
    for at in range(history.count):
        if _is_late(&history.items[at], deadline) == late:
            chosen.items[count] = history.items[at]
            count += 1
    chosen.count = count


cdef inline void _insert(History* history, Item item) noexcept nogil:
    """By time, and then as they came. A record's own time and an arrival cannot be compared."""
    cdef int at, place = history.count
    for at in range(history.count):
        if history.items[at].is_dated != item.is_dated:
            break
    else:
        while place and history.items[place - 1].time > item.time:
            history.items[place] = history.items[place - 1]
            place -= 1
    history.items[place] = item
    history.count += 1


cdef void _trim(History* history) noexcept nogil:
    """Drops one label, but never the first or the last. Repeats go before changes do."""
    cdef Item* items = history.items
    cdef int at, dropped = 1
    for at in range(1, history.count - 1):
        if items[at - 1].value == items[at].value == items[at + 1].value:
            dropped = at
            break
    history.count -= 1
    for at in range(dropped, history.count):
        items[at] = items[at + 1]


cdef inline int _find(const History* history, int64_t start) noexcept nogil:
    cdef int at
    for at in range(history.count):
        if history.items[at].start == start:
            return at
    return -1


@cython.final
cdef class _Output:
    """An array that grows."""

    cdef char* data
    cdef size_t size, capacity

    def __dealloc__(self):
        free(self.data)

    cdef inline void* add(self, size_t size) except NULL nogil:
        cdef void* data
        if self.size + size > self.capacity:
            data = realloc(self.data, 2 * (self.size + size))
            if data == NULL:
                with gil:
                    raise MemoryError
            self.data, self.capacity = <char*> data, 2 * (self.size + size)
        self.size += size
        return self.data + self.size - size

    cdef take(self, dtype):
        return np.frombuffer(self.data[: self.size] if self.size else b"", dtype)


@cython.final
cdef class Groups:
    """Records in order of their keys: those of key i are from edges[i] to edges[i + 1]."""

    cdef readonly object records, edges
    cdef uint8_t[::1] data
    cdef const int64_t[::1] bounds, starts

    def __cinit__(self, records, edges, starts=None):
        """Labels come with the start of the window of each one's time."""
        self.records, self.edges = records, edges
        self.data, self.bounds = records.view(np.uint8), edges
        if edges[0] < 0 or edges[len(edges) - 1] > len(records) or (np.diff(edges) < 0).any():
            raise ValueError("the edges must rise, within the records")
        if records.dtype != (PREDICTION if starts is None else LABEL):
            raise ValueError("the records must be predictions, or labels with their windows")
        if starts is not None:
            self.starts = starts
            if len(starts) != len(records):
                raise ValueError("each label needs its window")

    cdef inline Label* label(self, Py_ssize_t at) noexcept nogil:
        return <Label*> &self.data[0] + at

    cdef inline Item item(self, Py_ssize_t at) noexcept nogil:
        cdef Label* label = self.label(at)
        return Item(label.time, self.starts[at], label.value, label.is_dated)


@cython.final
cdef class HistoryUpdate:
    """Adds new labels and predictions to some keys' histories, and gathers all that follows."""

    cdef int64_t span, closed_before
    cdef bint serves_many, is_logged, labels_keep_up
    cdef Counts[COUNTED_WINDOWS] counted
    cdef _Output counts, logged
    cdef const int64_t[::1] uneven, excess
    cdef Py_ssize_t uneven_count
    # Of the key in hand:
    cdef History history
    cdef int64_t window
    cdef Prediction* predictions
    cdef Py_ssize_t prediction_count

    def __cinit__(self, int64_t span, bint serves_many, timeline=None):
        """For the match log, `timeline` has its first open window, and whether labels keep up."""
        self.span, self.serves_many, self.is_logged = span, serves_many, timeline is not None
        self.closed_before, self.labels_keep_up = timeline or (0, False)
        self.counts, self.logged = _Output(), _Output()

    def run(self, Groups known not None, Groups new not None, Groups predictions not None):
        """Marks the predictions whose label has changed, and returns the new histories."""
        cdef Py_ssize_t key, at, size = len(known.edges) - 1, written = 0
        if not len(new.edges) == len(predictions.edges) == size + 1:
            raise ValueError("the groups must have the same keys")
        if (known.records.dtype, new.records.dtype) != (LABEL, LABEL):
            raise ValueError("labels were expected")
        if predictions.records.dtype != PREDICTION or np.diff(known.edges).max(initial=0) > 32:
            raise ValueError("predictions and short histories were expected")
        records = np.zeros(len(known.records) + len(new.records), LABEL)
        edges = np.zeros(size + 1, np.int64)
        cdef uint8_t[::1] data = records.view(np.uint8)
        cdef int64_t[::1] ends = edges
        cdef Label* first
        cdef int64_t span
        with nogil:
            for key in range(size):
                self.predictions = <Prediction*> &predictions.data[0] + predictions.bounds[key]
                self.prediction_count = predictions.bounds[key + 1] - predictions.bounds[key]
                if known.bounds[key] < known.bounds[key + 1]:
                    first = known.label(known.bounds[key])
                    self.window, span = first.window, first.span
                else:
                    first = new.label(new.bounds[key])
                    self.window, span = NO_TIME, self.span
                self.history.count = 0
                for at in range(known.bounds[key], known.bounds[key + 1]):
                    self.history.items[self.history.count] = known.item(at)
                    self.history.count += 1
                span = self._update(span, new, key)
                self._write(first, span, <Label*> &data[0] + written)
                written += self.history.count
                ends[key + 1] = written
        return records[:written], edges

    def outcomes(self):
        """The changes to the counts of labels, by window and outcome. A window may come again."""
        for at in range(COUNTED_WINDOWS):
            self._flush(&self.counted[at])
        return self.counts.take(COUNTS)

    def log(self):
        return self.logged.take(LOGGED)

    def set_uneven(self, starts, excess):
        """The windows, in rising order, that are longer than the usual, and by how much."""
        if len(starts) != len(excess):
            raise ValueError("each window needs its excess")
        self.uneven, self.excess, self.uneven_count = starts, excess, len(starts)

    cdef inline int64_t _deadline(self, int64_t start, int64_t span) noexcept nogil:
        cdef Py_ssize_t low = 0, high = self.uneven_count, middle
        while low < high:
            middle = (low + high) // 2
            if self.uneven[middle] == start:
                return start + span + self.excess[middle]
            low, high = (middle + 1, high) if self.uneven[middle] < start else (low, middle)
        return start + span

    cdef int64_t _update(self, int64_t span, Groups new, Py_ssize_t key) except -1 nogil:
        """Returns the span by which the labels are now counted."""
        cdef Py_ssize_t at, new_predictions = 0
        cdef History nothing
        nothing.count = 0
        for at in range(self.prediction_count):
            new_predictions += self.predictions[at].is_new
        if self.window != NO_TIME and new_predictions == self.prediction_count:
            if not self.serves_many:  # a label that has served must not serve a late repeat too
                _choose(&self.history, self._deadline(self.window, span), True, &self.history)
                self.window = NO_TIME
        if not new_predictions and new.bounds[key] == new.bounds[key + 1]:
            return span
        self._count(span, -1)
        for at in range(self.prediction_count):
            self.window = max(self.window, self.predictions[at].start)
            if self.predictions[at].is_new:
                self._match(&self.predictions[at], &nothing, self.is_logged)
            elif span != self.span:
                self._match(&self.predictions[at], &nothing, False)
        for at in range(new.bounds[key], new.bounds[key + 1]):
            self._add_label(new.item(at))
        self._count(self.span, 1)
        return self.span

    cdef int _add_label(self, Item item) except -1 nogil:
        cdef History before
        cdef Py_ssize_t at
        before.count = self.history.count
        memcpy(before.items, self.history.items, before.count * sizeof(Item))
        _insert(&self.history, item)
        if self.history.count > MOST_LABELS:  # the label that goes stays counted
            self._count(self.span, 1)
            _trim(&self.history)
            self._count(self.span, -1)
        for at in range(self.prediction_count):
            if not _is_late(&item, self._deadline(self.predictions[at].start, self.span)):
                self._match(&self.predictions[at], &before, self.is_logged)
        return 0

    cdef int _match(self, Prediction* prediction, const History* before, bint log) except -1 nogil:
        """The latest label that was in time stands."""
        cdef History old, new
        _choose(before, self._deadline(prediction.start, self.span), False, &old)
        _choose(&self.history, self._deadline(prediction.start, self.span), False, &new)
        if not new.count:
            return 0
        if not old.count or old.items[old.count - 1].value != new.items[new.count - 1].value:
            prediction.has_changed, prediction.value = True, new.items[new.count - 1].value
        return self._log_change(prediction, &old, &new) if log else 0

    cdef void _write(self, const Label* first, int64_t span, Label* out) noexcept nogil:
        cdef int at
        for at in range(self.history.count):
            out[at].time, out[at].value = self.history.items[at].time, self.history.items[at].value
            out[at].is_dated = self.history.items[at].is_dated
        if self.history.count:
            memcpy(out.key, first.key, sizeof(first.key))
            out.count, out.window, out.span = self.history.count, self.window, span

    # What became of each label's record.

    cdef int _count(self, int64_t span, int sign) except -1 nogil:
        cdef History chosen
        if self.window == NO_TIME:
            return self._count_some(&self.history, UNMATCHED, sign)
        _choose(&self.history, self._deadline(self.window, span), False, &chosen)
        self._count_some(&chosen, MATCHED, sign)
        _choose(&self.history, self._deadline(self.window, span), True, &chosen)
        return self._count_some(&chosen, OVERDUE, sign)

    cdef inline int _count_some(self, const History* some, int outcome, int sign) except -1 nogil:
        if not some.count:
            return 0
        cdef int at
        cdef int64_t start = self.window if outcome == MATCHED else some.items[0].start
        cdef Counts* counts = self._counts_of(start)
        counts.of[outcome] += sign
        for at in range(1, some.count):
            outcome = DUPLICATE if some.items[at - 1].value == some.items[at].value else CORRECTED
            counts.of[outcome] += sign
        return 0

    cdef inline Counts* _counts_of(self, int64_t start) except NULL nogil:
        """A window has one of a few neighbouring slots. If all are taken, the last is emptied."""
        cdef Counts* counts = &self.counted[mixed(0, start) % (COUNTED_WINDOWS - PROBES)]
        cdef Counts* last = counts + PROBES
        while counts.is_used and counts.start != start and counts < last:
            counts += 1
        if counts.start != start:
            self._flush(counts)
        counts.start, counts.is_used = start, True
        return counts

    cdef int _flush(self, Counts* counts) except -1 nogil:
        if counts.of[0] or counts.of[1] or counts.of[2] or counts.of[3] or counts.of[4]:
            memcpy(self.counts.add(sizeof(Counts)), counts, sizeof(Counts))
            memset(counts.of, 0, sizeof(counts.of))
        return 0

    # The match log. A prediction counts in the window of its first label, and again wherever a
    # correction changes it.

    cdef int _log_change(self, Prediction* prediction, History* old, History* new) except -1 nogil:
        cdef int64_t start = prediction.start, window, old_first = NO_TIME, new_first
        cdef bint was_read = False, is_first, has_moved
        cdef int at, other
        cdef Item* item
        for at in range(old.count):
            item = &old.items[at]
            was_read |= (max(start, item.start) if item.is_dated else start) < self.closed_before
        self._by_window(old, start)
        self._by_window(new, start)
        if old.count:
            old_first = old.items[old.count - 1].start
        new_first = new.items[new.count - 1].start
        for at in range(new.count):
            item = &new.items[at]
            window, other, is_first = item.start, _find(old, item.start), item.start == new_first
            has_moved = old_first != new_first and (is_first or window == old_first)
            if is_first and not old.count:
                self._log(Logged(window, prediction.row, item.value, True, False, True))
            elif other < 0 or old.items[other].value != item.value or has_moved:
                other = -1 if was_read else is_first
                self._log(Logged(window, prediction.row, item.value, True, True, other))
        for at in range(old.count):
            if _find(new, old.items[at].start) < 0:
                self._log(Logged(old.items[at].start, prediction.row, 0, False, True, -was_read))
        return 0

    cdef void _by_window(self, History* history, int64_t start) noexcept nogil:
        """Leaves the label that stands at the end of each window, if it changed. Latest first."""
        cdef History latest
        cdef Item item
        cdef int at
        latest.count = 0
        for at in reversed(range(history.count)):
            item = history.items[at]
            # A label counts when it came, if its own time does not say when it was given.
            item.start = max(start, item.start) if item.is_dated else start
            if not (item.is_dated and self.labels_keep_up):
                item.start = max(item.start, self.closed_before)
            if not latest.count or item.start < latest.items[latest.count - 1].start:
                latest.items[latest.count] = item
                latest.count += 1
        history.count = 0
        for at in range(latest.count):
            if at == latest.count - 1 or latest.items[at].value != latest.items[at + 1].value:
                history.items[history.count] = latest.items[at]
                history.count += 1

    cdef inline int _log(self, Logged logged) except -1 nogil:
        memcpy(self.logged.add(sizeof(Logged)), &logged, sizeof(Logged))
        return 0
