"""Pure decisions: no broker, no database, and the time is an argument."""
