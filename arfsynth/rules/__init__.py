"""Rules: constraints that rows must keep, columns that go together, and columns that are derived.

`book` is what a model file holds. The rest needs the expression language, and is imported only for a
model that has rules.
"""
