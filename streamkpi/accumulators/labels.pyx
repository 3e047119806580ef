"""Remembers which class each label stands for, so that Python reads a label only once."""

cimport cython

cdef enum:
    MOST_LABELS = 256


@cython.final
cdef class KnownLabels:
    def __cinit__(self):
        self.by_value = {}
        self.positive, self.negative = object(), object()

    def remember(self, label, bint is_positive):
        if len(self.by_value) < MOST_LABELS:
            self.by_value[label] = is_positive
        if is_positive:
            self.positive = label
        else:
            self.negative = label
