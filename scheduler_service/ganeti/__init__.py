"""All that knows Ganeti: its file formats, and our stand-in for its allocator, hail."""
