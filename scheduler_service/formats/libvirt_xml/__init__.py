"""Turns the XML in which libvirt describes a machine into the parts of a host's report."""
