"""How work gets run: compiled kernels, random streams, threads or a cluster, and progress."""
