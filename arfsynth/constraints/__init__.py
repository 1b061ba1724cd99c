"""State, find and keep what is true of every row.

`kinds` has the type. `rules` and `sql` parse what a config or a schema declares, and `search` finds laws in
the data. `learning` chooses the `steps` that keep them. A model stores a `lawbook` and a `rulebook`.
"""
