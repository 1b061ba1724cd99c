"""A dataset's model: which table is drawn given which, how rows get their keys, and the model file.

A *root* table refers to no owner, and has a plain density. Any other has one *owner*, the parent for which
its rows are drawn in order, each given that parent and its earlier *siblings*. For each further reference a
row *picks* a parent. A person and all the rows that they own are a *family*, and k counts families.

A lone table is a dataset of one root. With a unit column it is split into a root of people, which is never
written, and their rows, in which each person's constants are copies.
"""
