"""Triggers that write every change in the source to the outbox."""

from db.capture.installer import Capture, CapturePlan

__all__ = ["Capture", "CapturePlan"]
