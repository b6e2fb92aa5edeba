"""Prints seeded data, and what SciPy and statsmodels make of it, as cases.jsonl holds them."""

import json

import numpy as np
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint


def case(n: int, effect: float) -> dict[str, object]:
    rng = np.random.default_rng(n)
    before = rng.random(n).round(2)
    after = (before + effect + 0.3 * rng.standard_normal(n)).round(2)
    weights = rng.integers(1, 9, n)
    right_before, right_after = before > 0.5, after > 0.5
    table = stats.contingency.crosstab(right_before, right_after).count
    ps = (rng.random(6) ** 4).round(5)
    line = stats.linregress(before, after)
    pooled_t = stats.ttest_ind(after, before).statistic
    ranks = stats.mannwhitneyu(after[right_before], after[~right_before]).statistic
    # The expanded percentile interval is the plain one at a higher level.
    level = 1 - 2 * stats.norm.cdf(np.sqrt(n / (n - 1)) * stats.t.ppf(0.025, n - 1))
    boot = stats.bootstrap(
        (after - before, weights),
        lambda values, w, axis: np.average(values, weights=w, axis=axis),
        paired=True,
        method="percentile",
        n_resamples=50_000,
        confidence_level=level,
        rng=rng,
    )
    return {
        "before": before.tolist(),
        "after": after.tolist(),
        "weights": weights.tolist(),
        "ps": ps.tolist(),
        "want": {
            "wilson": proportion_confint(right_after.sum(), n, method="wilson"),
            "mcnemar": [mcnemar(table, exact=True).pvalue],
            "t": [stats.sem(after - before), stats.ttest_rel(after, before).pvalue],
            "cohen": [pooled_t * np.sqrt(2 / n)],
            "fisher": [stats.combine_pvalues(ps).pvalue],
            "holm": multipletests(ps, method="holm")[1].tolist(),
            "line": [line.slope, line.intercept, line.rvalue**2, line.pvalue],
            "auroc": [ranks / right_before.sum() / (~right_before).sum()],
            "bootstrap": list(boot.confidence_interval),
        },
    }


if __name__ == "__main__":
    for size, shift in [(15, 0.0), (60, -0.1), (300, 0.4)]:
        print(json.dumps(case(size, shift), separators=(",", ":")))
