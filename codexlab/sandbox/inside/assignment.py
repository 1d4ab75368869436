"""The one argument of a job's function."""

from typing import Any, NamedTuple

from .report import Report


class Assignment(NamedTuple):
    request: dict[str, Any]
    attachment: bytes
    report: Report
    guest_socket: int | None  # the descriptor of the socket to the guest process, if the job has one
