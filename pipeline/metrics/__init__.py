"""The metrics: one catalogue, the meters that feed it, and its text for Prometheus."""
