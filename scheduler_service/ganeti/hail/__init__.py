"""Ganeti's allocator: its model of a cluster, its checks, and the choices that hail makes."""
