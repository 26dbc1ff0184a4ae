"""What commands and routes both do."""
