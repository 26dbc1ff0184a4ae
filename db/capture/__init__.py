"""Triggers that write every change in the source to the outbox."""

from db.capture.installer import Capture, Plan

__all__ = ["Capture", "Plan"]
