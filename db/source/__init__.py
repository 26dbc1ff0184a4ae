"""Reads objects from the source database. docs/types.md is the contract."""

from db.source.source import Source, TableInfo

__all__ = ["Source", "TableInfo"]
