"""Everything that touches a database: the source, the object store and the outbox."""
