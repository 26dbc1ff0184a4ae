"""The command line, settings, start-up and HTTP."""
