"""A made-up sensor of a new scope: two fans, which turn 10 and 30 times a second."""

from trimtab.core import clock
from trimtab.core.metric import describe
from trimtab.core.scopes import Scope
from trimtab.sensors.base import NodeSensor, Reading

FAN = Scope("fan", of_job=False, prometheus_label="fan", for_rules="max")


class Fans(NodeSensor):
    spec = describe("fans", FAN, "fast", ("fan_turns", "counter", "", 100, "Turns"), may_block=True)

    def read(self) -> Reading:
        return {"fan:front": [10 * clock.now()], "fan:rear": [30 * clock.now()]}
