"""Columns: typed Arrow values ⇄ positions on a line (a *scale*, one file per type) ⇄ bin codes.

Numbers and times get bins of about equal rows, a bin for each value that fills one alone, and a cut at each
wide empty gap. Inside a bin a value is one of two things:

- An *atom*, a frequent value, drawn as often as it occurred. A value is frequent from 5 rows on, or from 2
  in a column that mostly repeats, and under protection never below k. So price points stay price points,
  and clock times written as `1359` stay valid.
- A uniform draw from a *span*, which stands for the rare values. Spans halve towards both ends of the
  range, so that a heavy tail keeps its mean.

A *gap* is a stretch far wider than the distances between the values beside it, as between a sentinel such
as -1 or 99999 and the real values, or between the latitudes of two cities. Spans end a little inside it, so
it stays empty.
"""
