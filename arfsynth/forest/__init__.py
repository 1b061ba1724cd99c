"""The density model of Watson et al. (2023), on bin codes.

`arf` finds a partition, `forde` fits its leaves, and `forge` draws and scores rows. All trees are `trees`,
grown by `grower`. docs/method.md describes the algorithms and their constants.
"""
