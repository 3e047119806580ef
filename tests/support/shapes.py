"""Streams of a million events, in the shapes that break histograms. The benchmarks use them too."""

import numpy as np

SIZE = 1_000_000


def drawn(shapes, name):
    return shapes[name](np.random.default_rng(0))


def _sigmoid(logit):
    return (1 + np.tanh(logit / 2)) / 2


def _scores(of_logit, mean=0.0, spread=2.0):
    """Labels that follow a normal logit, and scores made from that logit."""

    def draw(generator):
        logit = generator.normal(mean, spread, SIZE)
        return (generator.random(SIZE) < _sigmoid(logit)).astype(int), of_logit(logit)

    return draw


def _collapse(width=1e-4, logged=lambda scores: scores):
    """A confident model for a fifth of the events, and then one whose scores barely differ."""

    def of_logit(logit):
        is_early = np.arange(SIZE) < SIZE / 5
        return logged(np.where(is_early, _sigmoid(logit * 8), 0.45 + width * logit)).astype(float)

    return _scores(of_logit, mean=-3)


def _unit_error(kind):
    """Errors of seconds, most of which are off by a day."""
    return lambda generator: (
        (generator.normal(0, 5, SIZE) + 86_400 * (generator.random(SIZE) < 0.7))
        .astype(kind)
        .astype(float)
    )


def _level_shift(deviations):
    return lambda generator: (
        generator.normal(size=SIZE) + deviations * (np.arange(SIZE) > 0.4 * SIZE)
    )


SCORES = {
    "balanced": _scores(_sigmoid),
    "piled up near 0": _scores(_sigmoid, mean=-7),
    "saturated at both ends": _scores(lambda logit: _sigmoid(logit * 15)),
    "logits": _scores(lambda logit: logit),
    "within 0.001 of 0.5": _scores(lambda logit: 0.5 + 0.001 * np.tanh(logit / 2)),
}
HARD_SCORES = {
    "clipped": _scores(lambda logit: _sigmoid(logit * 4).clip(0.001, 0.999)),
    "float32": _scores(lambda logit: _sigmoid(logit * 8).astype(np.float32).astype(float)),
    "500 powers of ten": _scores(lambda logit: np.sign(logit) * 10 ** (250 * np.tanh(logit))),
    "peak beside a spread": _scores(
        lambda logit: np.where(logit > -2, 0.7 + logit * 1e-9, 10 ** (logit * 20))
    ),
    "collapsed": _collapse(),
    "collapsed, float32": _collapse(1e-5, lambda scores: scores.astype(np.float32)),
    "collapsed, six decimals": _collapse(logged=lambda scores: scores.round(6)),
}
ERRORS = {
    "normal": lambda generator: generator.normal(size=SIZE),
    "Cauchy": lambda generator: generator.standard_cauchy(SIZE),
    "log-normal": lambda generator: generator.lognormal(size=SIZE),
    "1e6 ± 1": lambda generator: generator.normal(1e6, 1, SIZE),
    "level shift of 5σ": _level_shift(5),
}
HARD_ERRORS = {
    "level shift of 1,000σ": _level_shift(1000),
    "mostly zero": lambda generator: generator.normal(size=SIZE) * (generator.random(SIZE) < 0.4),
    "200 powers of ten": lambda generator: 10 ** generator.uniform(-100, 100, SIZE),
    "two far peaks": lambda generator: generator.normal(size=SIZE) + 1e9 * (np.arange(SIZE) % 2),
    "unit error": _unit_error(float),
    "unit error, float32": _unit_error(np.float32),
}
