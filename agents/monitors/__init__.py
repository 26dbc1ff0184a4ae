"""Periodic checks of what a worker depends on."""
