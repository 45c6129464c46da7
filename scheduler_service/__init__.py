"""Decides which host each virtual machine runs on."""
