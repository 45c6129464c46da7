"""Ganeti's allocator: its model of a cluster, its checks, and the choices that hail makes.

This package uses Ganeti's words. A *node* is a host. An instance runs on its *primary* node, and
one with the drbd disk template has its disks mirrored on a *secondary* node. A *failover* swaps the
two. A node passes *N+1* if it has the memory to take over from any one primary that it mirrors.
*Global N+1* holds if all the instances of any one lost node could restart elsewhere.
"""
