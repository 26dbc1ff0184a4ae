"""Questions that `restock check` asks of a database. None of them writes or creates anything."""
