"""Changes in the files that people give to `restock publish`: JSON Lines and CSV."""

from pipeline.change_files.options import BadLine, Line, Options, Skipped
from pipeline.change_files.reader import read_changes

__all__ = ["BadLine", "Line", "Options", "Skipped", "read_changes"]
