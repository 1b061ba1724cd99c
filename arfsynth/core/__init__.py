"""How work gets run: compiled kernels, random streams, threads or a cluster, and progress.

Settings, each declared once: its flag, TOML key and Python argument all come from one field.

Nothing here may import a heavy library, because `--help` reads these declarations.

The version of this release.
"""

__version__ = "1.0.0"
