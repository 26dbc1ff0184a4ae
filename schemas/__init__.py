"""Message types, keys, documents and their encodings. Imports no other Restock package."""
