"""Settings, each declared once: its flag, TOML key and Python argument all come from one field.

Nothing here may import a heavy library, because `--help` reads these declarations.
"""
