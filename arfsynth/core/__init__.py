"""Settings, errors, array helpers, compiled kernels and executors.

`--help` imports this package's settings, so they must not import a heavy library.
"""

__version__ = "1.0.0"
