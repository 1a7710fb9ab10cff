"""Drop the sites that do not pay for their time."""

from unshift.npc.bands import INPUT
from unshift.npc.tuning.student import Student

_LEAST_RETURN = 0.1  # a site's share of the usefulness, over its share of the time
_CHANNEL_COST = 50  # a channel's knots take as long as this many values
_INPUT_COST = 5  # the transform into bands and back, against the kernel alone
_MOST_CHANNELS = 12_288  # more strengths than this cannot be learned from a few thousand images


def drop_idle_sites(student: Student) -> None:
    usefulness = dict(zip(student.tables, student.usefulness.tolist(), strict=True))
    widths = dict(zip(student.tables, student.widths, strict=True))
    costs = {
        name: widths[name] * (positions + _CHANNEL_COST) * (_INPUT_COST if name == INPUT else 1)
        for name, positions in student.positions.items()
    }
    average = sum(usefulness.values()) / sum(costs.values())
    paying = [name for name, cost in costs.items() if usefulness[name] >= _LEAST_RETURN * average * cost]
    kept, room = set(), _MOST_CHANNELS
    for name in sorted(paying, key=lambda name: -usefulness[name] / widths[name]):
        if widths[name] <= room:
            kept.add(name)
            room -= widths[name]
    student.active = [name for name in student.active if name in kept]
