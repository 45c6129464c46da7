"""The two executables: parse arguments, call the manager, print."""

import os

# As NumPy loads, OpenBLAS would start a thread for each core, and each would spin for a while.
# Nothing here multiplies large matrices, and the supervisor must have no threads when it forks.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
