"""What `restock init` does: survey a source, and write the first settings file."""
