"""Slow tests of whole clouds and clusters. They have tox environments outside CI."""
