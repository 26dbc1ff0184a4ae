"""Compares a replica with the source: the first fill, repairs, verify, and the barrier that they wait on."""
