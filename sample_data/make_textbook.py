"""Write textbook.csv and textbook_test.csv: the parabola of Murphy's section 4.5, with seeded noise."""

from pathlib import Path

import numpy as np

NOISE_VARIANCE = 4


def textbook_csv(points: int, seed: int) -> str:
    x = np.linspace(0, 20, points)
    noise = np.random.RandomState(seed).normal(0, np.sqrt(NOISE_VARIANCE), points)  # A frozen stream.
    y = -1.5 * x + x**2 / 9 + noise
    return "x,y\n" + "".join(f"{a:g},{b:.4f}\n" for a, b in zip(x, y, strict=True))


if __name__ == "__main__":
    Path(__file__).with_name("textbook.csv").write_text(textbook_csv(21, seed=0))
    Path(__file__).with_name("textbook_test.csv").write_text(textbook_csv(201, seed=1))
