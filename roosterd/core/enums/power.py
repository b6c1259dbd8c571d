"""The codes for the ways to switch a machine, and for what a device is asked and answers."""

from enum import StrEnum, auto


class Method(StrEnum):
    WOL = auto()
    IPMI = auto()
    REDFISH = auto()
    MQTT = auto()
    COMMAND = auto()


class SleepMethod(StrEnum):
    IPMI = auto()
    REDFISH = auto()
    COMMAND = auto()
    HIBERNATE = auto()  # The node's own HIBERNATE plug-in powers it down.


class Device(StrEnum):
    """A device can stop a machine. Several methods may reach the same one."""

    BMC = auto()
    PLUG = auto()
    COMMAND = auto()


class PowerOp(StrEnum):
    """A power method is asked to do one of these. There is deliberately no reset."""

    ON = auto()
    STATUS = auto()
    METER = auto()  # The device is asked for the machine's present draw.
    SHUTDOWN = auto()  # The operating system is asked to stop.
    CUT = auto()  # The power is cut at once, for `roosterd power` or an opt-in setting.


READ_ONLY = (PowerOp.STATUS, PowerOp.METER)


class PowerCommand(StrEnum):
    """`roosterd power` gives these orders."""

    ON = auto()
    OFF = auto()
    CYCLE = auto()


class PowerAnswer(StrEnum):
    """`roosterd power status` says one of these of each machine."""

    ON = auto()
    OFF = auto()
    UNKNOWN = auto()


class PowerState(StrEnum):
    ON = auto()
    OFF = auto()
