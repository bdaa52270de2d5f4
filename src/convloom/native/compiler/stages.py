"""Steps that read only the rows that the step before has just written run band by band.

What passes between them then stays in the nearest cache, and threads meet once for all of them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from convloom.graph import Node
from convloom.graph.ops.movement import Concat
from convloom.native.choices import choose
from convloom.native.compiler.steps import Step
from convloom.support.forking import cached_property

_CYCLES_PER_BAND = 4000  # a call costs about a hundred
_MOST_BANDS = 256


@dataclass(eq=False)
class Stage:
    steps: list[Step] = field(default_factory=list)

    @property
    def cycles(self) -> float:
        return sum(step.cycles for step in self.steps)

    @property
    def parts(self) -> int:
        return self.steps[-1].parts

    @cached_property
    def band(self) -> int:
        """The parts in a band. Bands are a power of two where they can be, to share out evenly."""
        if self.steps[0].fills:
            return 1
        wanted = min(int(self.cycles / len(self.steps) / _CYCLES_PER_BAND), _MOST_BANDS - 1)
        best = -(-self.parts // (2 << max(wanted.bit_length() - 1, 0)))
        return choose("band", best, range(1, self.parts + 1))

    @property
    def bands(self) -> int:
        return -(-self.parts // self.band)

    def admits(self, step: Step, owner: Mapping[Node, Node], training: bool) -> bool:
        if self.steps[-1].fills:
            return True
        if step.fills or (step.level, step.parts) != (self.steps[0].level, self.parts):
            return False
        written = {node: s.rows_per_part[node] for s in self.steps for node in s.outputs}
        joins = [node for node in step.rows_per_part if isinstance(node.op, Concat)]
        if {owner.get(join, join) for join in joins} & {owner.get(node) for node in written}:
            return False
        read = [node for node in written if node in step.rows_per_part]
        # In training one thread has the item, and a step that reads none may feed the next.
        return bool(read or (training and step.per_item)) and all(
            0 < written[node] == step.rows_per_part[node] for node in read
        )


def in_stages(steps: Sequence[Step], owner: Mapping[Node, Node], training: bool) -> list[Stage]:
    stages: list[Stage] = []
    for step in steps:
        if not stages or not stages[-1].admits(step, owner, training):
            stages.append(Stage())
        stages[-1].steps.append(step)
    return stages
