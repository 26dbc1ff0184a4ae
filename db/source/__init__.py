"""Reads objects from the source database. docs/types.md is the contract."""

from db.source.source import Source

__all__ = ["Source"]
