"""Laws: what every real row keeps, or nearly every one, and so every synthetic row should.

`law` has their kinds, `search` finds them, `planning` chooses the `steps` that keep them, and `book` is
what a model holds.

Rules: constraints that rows must keep, columns that go together, and columns that are derived.

`book` is what a model file holds. The rest needs the expression language, and is imported only for a
model that has rules.
"""
