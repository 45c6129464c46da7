"""Nova's messages, read and written without importing Nova."""
