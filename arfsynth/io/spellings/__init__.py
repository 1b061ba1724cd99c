"""How typed values are spelled as text. Each type has a spelling, and a `match_` function that finds it."""
