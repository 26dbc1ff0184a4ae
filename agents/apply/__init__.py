"""The applier's parts: where it starts, one cycle, and the records that a cycle owes to Kafka."""
