"""The trials on one site. Each yields a kind of case and its outcomes, from the product's functions on saved scans."""

import datetime
from collections.abc import Iterator

import numpy as np
import torch

from benchmarks.check.readings import STAGES, TASK, Reading, Site
from benchmarks.check.rivals import dataeval_verdicts
from unshift.drift.charts import Entry, next_entry
from unshift.drift.comparison import Baseline
from unshift.drift.minority import with_minority
from unshift.drift.part import Signal
from unshift.evidence.rules import RULES

Outcomes = Iterator[tuple[str, dict]]

CAMERAS, OF_A_CAMERA, OF_A_BUSY_CAMERA, RUNS = 8, 40, 120, 20
FLAT, MINORITY, DRAWS = 400, 0.1, 10
DAYS, RAMP, RAMPS, COSTLY = 365, 30, 5, 0.1


def flat_check(baseline: Baseline, reading: Reading) -> tuple[bool, Signal, torch.Tensor]:
    """The verdict on a flat folder, what a history takes from it, and the rows that the page shows."""
    found = with_minority(baseline.compare(reading.scan, TASK, brief=True), reading.scan, baseline, TASK)
    return found.drifted, Signal.of(found), found.novelty.topk(8).indices


def detection(site: Site, rng: np.random.Generator, rivals: bool = True) -> Outcomes:
    """Each pair and each fault counts once."""
    fresh, classes = site.fresh, int(site.fresh.truth.max()) + 1
    cases = [("another site", each.draw(100, rng)) for each in site.others.values()]
    cases += [("a fault", site.stages[stage]) for stage in (2, 5) if site.split == "test"]
    cases += [("no shift", fresh.draw(100, rng)) for _ in range(3)]
    for _ in range(3):
        kept = np.isin(fresh.truth, rng.permutation(classes)[: classes // 2])
        cases.append(("half of the classes", fresh.rows(kept).draw(100, rng)))
    for kind, reading in cases:
        if len(reading.truth) >= 20:
            others = dataeval_verdicts(site.reference.scan.features, reading.scan.features) if rivals else {}
            yield kind, {"check": flat_check(site.baseline, reading)[0]} | others


def cameras(site: Site, rng: np.random.Generator) -> Outcomes:
    classes = dict(zip(site.reference.scan.indices.tolist(), site.reference.truth.tolist(), strict=True))
    baseline = site.baseline.for_parts([str(classes[index]) for index in site.baseline.scan.indices.tolist()])

    def verdict(reading: Reading, among: int = CAMERAS) -> bool | None:
        return baseline.compare(reading.scan, TASK, level=RULES.level / among, brief=True).verdict

    for _ in range(RUNS):
        verdicts = [verdict(site.fresh.draw(OF_A_CAMERA, rng)) for _ in range(CAMERAS)]
        yield "eight sound cameras", {"any named": any(verdicts), "any not judged": None in verdicts}
        for other in site.others.values():
            yield "one camera of another site", {"named": bool(verdict(other.draw(OF_A_CAMERA, rng)))}
    labels = site.fresh.truth.unique()
    for folder in (site.fresh.rows(site.fresh.truth == label) for label in labels):
        if len(folder.truth) >= 20:
            found = verdict(folder, len(labels))
            yield "a class folder", {"named": bool(found), "not judged": found is None}


def minority(site: Site, rng: np.random.Generator) -> Outcomes:
    """Where test/ is too small for the folder, up to a third of train/ fills it, and leaves the reference."""
    order = rng.permutation(len(site.reference.truth))
    lacking = min(FLAT - len(site.fresh.truth), len(order) // 3) if site.split == "test" else 0
    fresh = site.fresh.joined(site.reference.rows(order[:lacking]))
    baseline, changed = Baseline.of(site.reference.rows(order[lacking:]).scan, TASK), round(MINORITY * len(fresh.truth))
    for _ in range(DRAWS):
        sound = fresh.draw(len(fresh.truth) - changed, rng)
        yield "no minority", {"drift": flat_check(baseline, sound)[0]}
        for other in site.others.values():
            drifted, _, shown = flat_check(baseline, sound.joined(other.draw(changed, rng)))
            found = drifted and int((shown >= len(sound.truth)).sum()) >= len(shown) / 2
            yield "a tenth from another site", {"drift": drifted, "and half of those shown are of it": found}


def history(site: Site, rng: np.random.Generator) -> Outcomes:
    """A year of one camera's days; then drifts that grow for 30 days, after the year's first 30."""

    def add(entries: list[Entry], reading: Reading) -> bool:
        drifted, signal, _ = flat_check(site.baseline, reading)
        date = datetime.date(2025, 1, 1) + datetime.timedelta(len(entries))
        entries.append(next_entry(entries, signal, len(reading.truth), "", date, 1))
        return drifted

    def in_time(calm: list[Entry], days: Iterator[tuple[Reading, float]]) -> dict:
        entries, costly = calm[:RAMP], False
        for reading, cost in days:
            if costly := cost >= COSTLY:
                break
            add(entries, reading)
            if entries[-1].drifted:
                break
        return {"found in time": bool(entries[-1].drifted), "missed": costly}

    year: list[Entry] = []
    alone = sum(add(year, site.fresh.draw(OF_A_CAMERA, rng)) for _ in range(DAYS))
    alarms = {
        "alarms": len({each.since for each in year} - {None}),
        "days of alarm": sum(each.drifted for each in year),
    }
    yield "a year without drift", alarms | {"days of alarm without a history": alone}

    def replaced(other: Reading, daily: int) -> Iterator[tuple[Reading, float]]:
        for share in np.arange(1, RAMP + 1) / RAMP:
            count, gap = rng.binomial(daily, share), site.fresh.right.mean() - other.right.mean()
            yield site.fresh.draw(daily - count, rng).joined(other.draw(count, rng)), share * gap.item()

    def failing() -> Iterator[tuple[Reading, float]]:
        usual = site.fresh.right[site.fresh.scan.indices.argsort()]
        for stage in (site.stages[day * STAGES // RAMP] for day in range(RAMP)):
            yield stage.draw(OF_A_CAMERA, rng), (usual[stage.scan.indices] - stage.right).mean().item()

    busy: list[Entry] = []
    for _ in range(RAMP):
        add(busy, site.fresh.draw(OF_A_BUSY_CAMERA, rng))
    for daily, calm in ((OF_A_CAMERA, year), (OF_A_BUSY_CAMERA, busy)):
        for other in [*site.others.values()] * RAMPS:
            yield f"a growing share from another site, {daily} a day", in_time(calm, replaced(other, daily))
    if site.split == "test":
        yield "a growing fault", in_time(year, failing())
