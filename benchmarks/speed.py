"""Times each job and its peer in turns, so that both meet the same noise."""

import statistics
import time
from collections.abc import Iterable

from races import Race, all_races

ROUNDS = 5


def report() -> bool:
    return run(all_races())


def run(races: Iterable[Race]) -> bool:
    print("| Work | Peer | Ours, ns/event | Peer, ns/event | Ratio (range) | Target |")
    print("|---|---|---|---|---|---|")
    met = True
    for race in races:
        rounds = [_round(race) for _ in range(ROUNDS)]
        ours, peer = map(statistics.median, zip(*rounds, strict=True))
        ratios = [peer / ours for ours, peer in rounds]
        ratio = statistics.median(ratios)
        missed = race.target is not None and ratio < race.target
        met &= not missed
        target = f"{race.target}×{' MISSED' if missed else ''}" if race.target else ""
        print(
            f"| {race.work} | {race.peer_name} | {ours:,.0f} | {peer:,.0f} "
            f"| {ratio:.3g}× ({min(ratios):.3g}–{max(ratios):.3g}) | {target} |",
            flush=True,
        )
    return met


def _round(race: Race) -> tuple[float, float]:
    times, figures = [], []
    for side in (race.ours, race.peer):
        start = time.perf_counter_ns()
        figures.append(side())
        times.append((time.perf_counter_ns() - start) / race.events)
    if not abs(figures[0] - figures[1]) < race.agreement:
        raise SystemExit(f"{race.work}: ours gives {figures[0]}, and the peer {figures[1]}")
    return times[0], times[1]
