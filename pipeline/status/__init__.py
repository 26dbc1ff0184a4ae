"""`restock status` and /status: facts are gathered, and a pure diagnosis turns them into a report."""
