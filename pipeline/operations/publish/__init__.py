"""Changes in the files that people give to `restock publish`: JSON Lines and CSV."""

from pipeline.operations.publish.options import BadLine, Line, Options, Skipped
from pipeline.operations.publish.reader import read_changes

__all__ = ["BadLine", "Line", "Options", "Skipped", "read_changes"]
