"""Ridge and lasso regression (start at `ridge`), and the unpenalised regressions of an evaluation.

The normal equations of raw powers can lose every digit. So the basis is of polynomials that are orthonormal
on the data, the rows are reduced by QR, and one Jacobi singular value decomposition, which keeps tiny
singular values accurate, serves every λ. The raw powers appear only in the penalty, in 400-digit decimals.
"""
