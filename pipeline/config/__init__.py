"""The settings, their layers and their reference."""
