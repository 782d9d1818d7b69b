"""Option declarations of a live run."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import InputError
from ..options import OptionGroup, declare_option
from . import LOOPBACK, STALE_AFTER_S, STARTUP_TIMEOUT_S

_DURATION_LIMITS_S = (0.001, 1e6)


@dataclass(frozen=True)
class LiveOptions(OptionGroup):
    """Addresses and timing of a live run."""

    host: str = declare_option(LOOPBACK, "address of the OpenIGTLink server", str, ("HOST",))
    output_port: int | None = declare_option(
        None, "also serve the updates to every client of this port; 0 selects a free one", int, limits=(0, 65535)
    )
    output_host: str = declare_option(LOOPBACK, "address on which the output port listens", str, ("HOST",))
    ignored_transforms: Sequence[str] = declare_option(
        (),
        "PLUS transform whose status does not affect the images' pose, such as TableToTracker",
        str,
        ("NAME",),
        is_repeated=True,
        column="ignore_transform",
    )
    horizon_s: float = declare_option(
        0.0, "send the position predicted this far ahead, to compensate for latency", float, ("S",), column="horizon"
    )
    stale_after_s: float = declare_option(
        STALE_AFTER_S, "age at which a position is stale", float, ("S",), _DURATION_LIMITS_S, column="stale_after"
    )
    wait_s: float = declare_option(
        STARTUP_TIMEOUT_S, "startup timeout for the server and for each device", float, ("S",), (0, 1e6), column="wait"
    )
    seconds: float | None = declare_option(
        None, "stop this long after the first pair (default: run until stopped)", float, ("S",), _DURATION_LIMITS_S
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.output_port is None and self.output_host != LOOPBACK:
            raise InputError(f"The output host '{self.output_host}' requires an output port.", option="output_port")
