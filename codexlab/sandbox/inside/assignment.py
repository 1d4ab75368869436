"""What a job's function is given."""

from typing import Any, NamedTuple

from .report import Report


class Assignment(NamedTuple):
    request: dict[str, Any]
    attachment: bytes
    report: Report
    guest_socket: int | None  # the descriptor that leads to the guest, if the job has one
