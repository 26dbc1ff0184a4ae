"""Two changes to one object become one. The batcher and the applier use the same rule."""

from schemas.commits import joined
from schemas.waiting import ExpectedChange


def merge(old: ExpectedChange, new: ExpectedChange) -> ExpectedChange:
    """The one change whose settling also accounts for the other. `new` arrived later."""
    watch = old.watch or new.watch
    if new.op == "refresh":
        kept = old
    elif old.op == "refresh":
        kept = new
    elif (old.op == "delete") != (new.op == "delete"):
        # The row may look as `new` expects only because `old` has not committed yet.
        # After any delete the versions start again, and the watch tells that to a change from an earlier window.
        kept, watch = new, watch or not old.committed or old.op == "delete"
    elif new.watch:
        # It has replaced a change of the other kind, which would have replaced `old`.
        kept = new
    elif old.committed or new.committed:
        kept = new if old.committed else old
    else:
        kept = new if _demand(new) > _demand(old) else old
    return ExpectedChange(kept.op, kept.version, kept.committed, watch, new.offset, joined(old.commits, new.commits))


def _demand(change: ExpectedChange) -> float:
    """Of two changes of one kind, a load that shows the more demanding also shows the other."""
    if change.version is not None:
        return change.version
    return float("inf") if change.op == "delete" else float("-inf")
