"""Linked leaves: in each ARF leaf, a chain of link trees that predict each column from the earlier ones.

Under evidence, the leaves whose bounds exclude the evidence are dropped. In the others, *particles* walk
the chain of link trees. A free cell is drawn as usual, and a confined one from the allowed part of its tip;
the probability of that part, or of a fixed cell, goes into the particle's weight. Particles are added in
rounds, mostly to the leaves that carry weight, until their effective number exceeds the rows wanted by 32
or a cap is met. While it is under 4,000, the cap for a few conditions is about two million particles, which
can take ten seconds. They are then resampled. Each copy draws afresh the columns after its last evidence
and its place inside each bin, and copies are parted further by Metropolis moves, which switch tree or draw
some columns again.

- Order: random, but a number that flags nearly fix tends to come late. Flags seldom add up to a score that
  was drawn first.
- Guide: a ridge prediction of the column, from splines of earlier numbers' normal scores and indicators of
  levels. Small tips cannot add up many weak effects. Where more than 100 columns come earlier, the guide
  and the splits use only those that are related beyond chance.
- Splits: on the guide and the 14 most related earlier columns, a bound that keeps time linear in the width.
  They are chosen by entropy and by tests of the residuals' mean and spread. One that settles when a number
  is missing goes first. 90 % of the rows choose them, or fewer if tips are large, and at most 40,000. The
  other rows judge the shrinkage.
- Classes: levels, missing, and values with 8 % of the rows or more. Their shares are shrunk along the path:
  (counts + α · parent) / (n + α), with α by leave-one-out for each link tree. α falls to nothing for a
  lookup, and rises for a noisy column. A node that plainly differs from its parent is shrunk less.
- Curve: for a number's other bins: a line through the guide, plus a residual with the tip's own quantiles.
  It is mixed with the tip's histogram, and the bins' edges are set so that the marginal is kept. It follows
  tight relations, and gives unseen bins a likelihood.
- Floor: a 50,000th of each tip follows the leaf's marginal. No row has probability 0. About that share of
  generated cells ignores the other columns.

A batch is drawn with *stratified* variates: at each link the rows are sorted by tip, and take evenly spread
variates from a random start. Each row is an exact draw from q, but the batch strays less from q than
independent rows would. Rows under conditions, and imputations, are not stratified, unless the condition is
common enough for rejection.
"""

from arfsynth.forest.forde.family import Family
from arfsynth.forest.forde.linked.fitting import affordable_trees, fit_linked, plan_linked
from arfsynth.forest.forde.linked.leaves import LinkedLeaves
from arfsynth.forest.forde.linked.posterior import LinkedPosterior
from arfsynth.forest.forde.linked.tilting import match_moments

FAMILY = Family(
    LinkedLeaves,
    fit_linked,
    LinkedPosterior,
    default_trees=8,
    defaults=plan_linked,
    match_moments=match_moments,
    affordable_trees=affordable_trees,
)
