"""`restock demo`: real workers on the embedded broker and SQLite, in a folder that is removed afterwards."""
