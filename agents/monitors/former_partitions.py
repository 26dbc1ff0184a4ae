"""Checks that the log still has the last record that this worker read in a partition which it has since lost.

That record may be the only proof of a lost tail, and the partition may never come back. If it came back much later,
the proof would order a repair that had long been made.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from agents.runtime.context import Context
from agents.runtime.dispatcher import Dispatcher
from schemas.marks import Mark
from topics.consumer import Partition
from topics.gaps import GapFinder, Place, Start


@dataclass
class FormerPartitionMonitor:
    context: Context
    gaps: GapFinder
    dispatcher: Dispatcher[Any]
    # Given the partition and the topic's id. It blocks until the repair is ordered.
    repair: Callable[[Partition, str, Start], object]
    _seen: dict[Partition, dict[str, Mark]] = field(default_factory=dict)

    def check(self) -> None:
        """Only those that the last check saw too: a worker that joins its group again soon has them back."""
        before, self._seen = self._seen, self.dispatcher.former_marks()
        due = {partition: marks for partition, marks in self._seen.items() if before.get(partition) is marks}
        places: dict[tuple[str, str], dict[int, Place]] = defaultdict(dict)
        for (name, number), marks in due.items():
            # A topic that is gone or new has a repair of its own.
            if (topic := self.context.layout.get(name)) is not None and topic.id in marks:
                places[name, topic.id][number] = Place.after(marks[topic.id])
        for (name, topic_id), of_topic in places.items():
            for number, start in self.gaps.starts(name, of_topic).items():
                if start.rewound:
                    self.repair(Partition(name, number), topic_id, start)
        self.dispatcher.forget_marks(due)
