"""Everything about Ganeti: its file formats, and our stand-in for its allocator, hail."""
