"""Filters and weighers, each written once for every driver."""
