"""The Faust agents, and the work they do on each partition."""
