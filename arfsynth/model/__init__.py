"""Rows that belong together: a parent table, and children that are drawn given their parent.

A *unit* is whoever has several rows: usually a person. A table of them is learned as two tables, one
of the units and one of their rows. Every distribution is a single-table model with context columns.

The parent table is an ordinary model. The children are drawn a position at a time, by a few more. Each has
*context* columns, which are always given and lead every chain: the parent's columns, the row's position,
each column's previous value, running mean and mean change, and whatever the earlier stages drew.

1. First rows: the order, and the columns that move from their previous value.
2. Later rows: the order's step.
3. Later rows: the other steps, and "as before" or a new value.
4. All rows: the remaining columns as they are, and so every one that a law gives. If a law reads the row
   before, first rows get a model of their own.

Related tables, each drawn after those that it refers to.

A table has at most one *owner*: the parent whose children its rows are drawn as, just as a unit's rows are.
For each other reference a row *picks* a parent. A person and all the rows that they own are a *family*.
"""
