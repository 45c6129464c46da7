"""A Nova cloud as the fleet: read from its databases and Placement, and claimed in Placement."""
