"""What makes a worker a process: the Faust app, logs, progress and interpreter defaults."""
