"""Triggers that write every change in the source to the outbox."""

from db.capture.installer import Capture, Inspection
from db.capture.plan import CapturePlan

__all__ = ["Capture", "CapturePlan", "Inspection"]
