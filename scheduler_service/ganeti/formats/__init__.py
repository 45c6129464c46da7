"""Ganeti's allocator protocol and text cluster format, read and written without Ganeti."""
