"""How well scores rank positives above negatives, from a histogram's bins.

Each function takes the bins by rising score, and gives an estimate and its bounds. A bin that holds
one value is a true tie. In any other the order is unknown, and the bounds take the best and the worst.
"""

from libc.math cimport fabs, frexp, ldexp, log1p

cdef enum:
    LEAST = 0
    GREATEST = 1
    NEGATIVES = 2
    POSITIVES = 3


cdef inline double scale_of(double total) noexcept:
    """A power of two that brings the total near 1: products then neither overflow nor round."""
    cdef int exponent
    frexp(total, &exponent)
    return ldexp(1, min(-exponent, 1000))


cdef inline double as_share(double value) noexcept:
    """From 0 to 1, and 0 for NaN."""
    return min(value, 1) if value > 0 else 0


def roc_auc(const double[:, :] bins not None, double all_negatives, double all_positives):
    cdef double by_negative = scale_of(all_negatives), by_positive = scale_of(all_positives)
    cdef double negatives, positives, above = 0, passed = 0, right = 0, doubt = 0
    cdef Py_ssize_t at
    for at in reversed(range(bins.shape[0])):
        negatives, positives = bins[at, NEGATIVES] * by_negative, bins[at, POSITIVES] * by_positive
        right += negatives * (above + positives / 2)
        doubt += negatives * positives / 2 * (bins[at, LEAST] != bins[at, GREATEST])
        above += positives
        passed += negatives
    # The totals as they were summed here, so that a perfect ranking gives exactly 1.
    cdef double area = as_share(right / (passed * above))
    doubt /= passed * above
    return area, max(area - doubt, 0), min(area + doubt, 1)


def ks(const double[:, :] bins not None, double all_negatives, double all_positives):
    """The greatest distance between the two classes' distributions of scores."""
    cdef double negatives = 0, positives = 0, fpr = 0, tpr = 0, seen = 0, possible = 0
    cdef double next_fpr, next_tpr, inside
    cdef Py_ssize_t at
    for at in reversed(range(bins.shape[0])):
        negatives += bins[at, NEGATIVES]
        positives += bins[at, POSITIVES]
        next_fpr, next_tpr = negatives / all_negatives, positives / all_positives
        seen = max(seen, fabs(next_tpr - next_fpr))
        inside = max(fabs(next_tpr - fpr), fabs(tpr - next_fpr))
        possible = max(possible, inside * (bins[at, LEAST] != bins[at, GREATEST]))
        fpr, tpr = next_fpr, next_tpr
    return min(seen, 1), min(seen, 1), min(max(seen, possible), 1)


def average_precision(const double[:, :] bins not None, double total, double events):
    cdef double scale = scale_of(total), one_event = total * scale / events
    cdef double hits, misses, earlier, itself, wrong, weight, precision
    cdef double earlier_hits = 0, earlier_misses = 0, found = 0, likely = 0, worst = 0, best = 0
    cdef Py_ssize_t at
    for at in reversed(range(bins.shape[0])):
        hits, misses = bins[at, POSITIVES] * scale, bins[at, NEGATIVES] * scale
        earlier, wrong = earlier_hits + earlier_misses, earlier_misses + misses
        weight = bins[at, POSITIVES]
        if weight > 0 and bins[at, LEAST] == bins[at, GREATEST]:
            precision = weight * as_share((earlier_hits + hits) / (earlier + hits + misses))
            likely, worst, best = likely + precision, worst + precision, best + precision
        elif weight > 0:
            # Best: the bin's positives come first, and tied.
            best += weight * as_share((earlier_hits + hits) / (earlier + hits))
            # Worst: they come last, and finely divided.
            precision = 1 - wrong / hits * log1p(hits / (earlier + misses)) if wrong > 0 else 1
            worst += weight * as_share(precision)
            # Likeliest: a positive has itself and half of the bin's other events above it.
            itself = min(hits, one_event)
            precision = (earlier_hits + (hits + itself) / 2) / (earlier + (hits + misses + itself) / 2)
            likely += weight * as_share(precision)
        found += weight
        earlier_hits, earlier_misses = earlier_hits + hits, wrong
    return likely / found, worst / found, best / found
