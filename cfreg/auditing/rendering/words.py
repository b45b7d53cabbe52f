"""An audit in sentences."""

import math
from collections.abc import Mapping

from ...data.anonymity import FEWEST_SHOWN
from ...data.labels import listed, plain, shown
from ..check import Check
from ..constants import CONFIDENCE, FEWEST_TO_DECIDE, INCONCLUSIVE, MIN_COVERAGE, NEIGHBOURHOODS
from ..figures import Figures
from ..verdict import ASSUMED

Audits = Mapping[str, Figures]


def by_attribute(audits: Audits) -> dict[str, Audits]:
    """Audits side by side, for each attribute of `Each`. Plain audits come under an empty name."""
    found: dict[str, dict[str, Figures]] = {}
    for name, audit in audits.items():
        for attribute, own in (audit.by_attribute or {"": audit}).items():
            found.setdefault(attribute, {})[name] = own
    return dict(found)


def summary(audit: Figures) -> str:
    if audit.by_attribute:
        return " ".join(summaries(audit.by_attribute))
    said = len(audit.groups) < 2 or (audit.probable and math.isnan(audit.gap))  # by the finding itself
    return " ".join(
        [
            _finding(audit),
            *(audit.caveats[1:] if said else audit.caveats),
            *_unknown(audit),
            *audit.notes,
            *[ASSUMED] * audit.probable,
        ]
    )


def _unknown(audit: Figures) -> list[str]:
    if not audit.unknown_rows:
        return []
    figure = f"{'mean' if audit.target == 'mean' else 'rate'} is {audit.number(audit.unknown_rate)}"
    return [f"The group of {audit.unknown_rows:,} more row(s) is unknown, and their {figure}."]


def summaries(audits: Audits) -> list[str]:
    return [f"{plain(name)}: {summary(audit)}" if name else summary(audit) for name, audit in audits.items()]


def _finding(audit: Figures) -> str:
    if math.isnan(audit.gap):
        if len(audit.groups) < 2:
            cause = "s holds a single group"
        elif audit.coverage:
            return f"No group has {FEWEST_SHOWN} people or clusters, so no gap is shown, and this is not a pass."
        elif audit.probable:
            cause = "the probabilities say too little of S beyond F"
        else:
            cause = "too few rows of two groups have a similar F" if audit.continuous else "no stratum holds two groups"
        return f"The gap cannot be estimated: {cause}, so there is nobody to compare, and this is not a pass."

    gap, low, high = (audit.number(value) for value in (audit.gap, *audit.interval))
    subject = {"mean": "the mean prediction", "score": "the scores"}.get(audit.target, "decisions")
    given = " with the same F" if audit.categorical or audit.continuous else ""
    unit = audit.outcome_deviation if audit.target == "mean" else 1
    if audit.interval[0] > 0:
        finding = f"there is a gap in {subject} of {gap} between groups{given} (95% interval {low} to {high})"
        finding += f", for the worst {each(audit)}, {worst(audit)}" if audit.parts() else ""
    elif audit.p_value <= 1 - CONFIDENCE:
        finding = f"there are signs of a gap in {subject} between groups{given}, of up to {high}"
    elif (
        audit.interval[1] > INCONCLUSIVE["mean" if audit.target == "mean" else "decision"] * unit
        or audit.rows * audit.coverage < FEWEST_TO_DECIDE
    ):
        finding = f"there are too few rows to conclude anything: the gap may be 0, or as much as {high}"
    else:
        which = "groups" if all(record["coverage"] for record in audit.by_group) else "the groups that were compared"
        finding = f"no gap was found in {subject} between {which}{given}, and one above {high} is unlikely"
        finding += f" for any of the {len(audit.parts())} {each(audit)}s" if len(audit.parts()) > 1 else ""
    if audit.coverage < MIN_COVERAGE:
        covered = f"only {audit.coverage:.1%} of rows have anyone to be compared with"
        finding = f"coverage is low: {covered}, and among those {finding}"
    if audit.continuous:
        finding += ", assuming that the groups' mix and outcomes vary smoothly enough with F to be learnt"
    return f"{finding[0].upper()}{finding[1:]}."


def each(audit: Figures) -> str:
    return "cut-off" if audit.target == "score" else "label"


def kinds(audits: Audits) -> str:
    return " and ".join(dict.fromkeys(each(audit) for audit in audits.values() if audit.parts()))


def worst(audit: Figures) -> str:
    return next(name for name, r in audit.parts().items() if r.get("cutoff", r.get("label")) == audit.worst)


def of_the_worst(audits: Audits) -> str:
    """Which label or cut-off the figures along F are about."""
    found = [f"{each(a)} {worst(a)}{name and f' ({name})'}" for name, a in audits.items() if a.parts()]
    return f" Shown for the worst: {listed(found)}." if found else ""


def counted(audit: Figures) -> str:
    """The outcome whose rates are shown."""
    if audit.target == "score":
        return f"a score {'above' if audit.favourable else 'of at most'} {worst(audit)}, the worst cut-off,"
    decision = f"the decision {shown(audit.favourable)}"
    return f"{decision} for the worst label, {worst(audit)}," if audit.by_label else decision


def fair(audit: Figures) -> str:
    return ", ".join([*audit.categorical, *(f"{name} (continuous)" for name in audit.continuous)]) or "none"


def sensitive(audit: Figures) -> str:
    if audit.by_attribute:
        return f"{', '.join(audit.sensitive)}, each on its own"
    return f"probabilities of {len(audit.groups)} groups" if audit.probable else ", ".join(audit.sensitive)


def scope(audit: Figures) -> str:
    rows, clusters = audit.rows + audit.unknown_rows, f" in {audit.clusters:,} clusters" if audit.clusters else ""
    return f"{rows:,} rows{clusters}. Sensitive attribute S: {sensitive(audit)}. Fair variables F: {fair(audit)}."


def against(audit: Figures) -> str:
    """What the table of groups holds."""
    what = "Mean predictions" if audit.target == "mean" else f"Rates of {counted(audit)}"
    text = f"{what} against the reference, {shown(audit.reference)}, with 95% intervals."
    text += " Rows are expected counts." * audit.probable
    if audit.target != "mean" and (len(audit.decisions) > 1 or isinstance(audit.favourable, str)):
        return text if has_ratios(audit) or math.isnan(audit.gap) else f"{text} For ratios, pass favourable=."
    return text


def has_ratios(audit: Figures) -> bool:
    return any(record["ratio_interval"] for record in audit.by_group)


def errors(audit: Figures) -> str:
    """What the table of error rates holds, and what ΔEO cannot see."""
    if audit.rmse is not None:
        return "The root of each group's mean squared error."
    positive = counted(audit).rstrip(",") if audit.parts() else shown(audit.favourable)
    text = f"Error rates, where positive means {positive}."
    for key, rate, kind in (("tpr", "true", "positives"), ("fpr", "false", "negatives")):
        if lacking := [shown(record["group"]) for record in audit.by_group if record[key] is None]:
            text += (
                f" With no {kind} in y, the {rate} positive rate does not exist, and ΔEO leaves it out, "
                f"for: {listed(lacking)}."
            )
    return text


def methods(attributes: Mapping[str, Audits]) -> list[str]:
    return list(dict.fromkeys(note for own in attributes.values() for audit in own.values() for note in method(audit)))


def method(audit: Figures) -> list[str]:
    """How the figures were made, and what they assume."""
    outcome = "mean prediction" if audit.target == "mean" else "rate of each decision"
    notes = [
        f"The gap (ΔCF) is the difference between groups in the {outcome} at the same F, in absolute value, averaged "
        "over the rows that have anyone to be compared with. With more than two groups it is the largest between any "
        "two, and with more than two classes their total variation.",
        "Noise alone makes that plain gap positive. The corrected gap takes each difference's direction from some "
        "rows and its size from others, and leans low where the direction is unsure. The interval's upper end is the "
        "largest true gap that could still have given an uncorrected gap this small.",
        "A group's adjusted rate is its rate at each F, averaged over everyone's F where both it and the reference are "
        "found. Opposite differences can cancel in it, which they cannot in the gap.",
    ]
    if audit.parts():
        notes.append(
            f"Each {each(audit)} is audited as a decision of its own, and the gap is the worst one's. They share the "
            "error rate, so their intervals and the p-value hold for all at once."
            + " The cut-offs lie at every 5% of the rows, ties permitting."
            * bool(audit.by_cutoff)
        )
    if audit.probable:
        notes.append(
            "Each group's rate comes from a regression of the outcome on all the probabilities, among rows with the "
            "same F, and the p-value is a normal approximation. A group is compared where the probabilities tell as "
            f"much of it as one row of known S would. {ASSUMED}"
        )
    if audit.continuous:
        notes.append(
            f"F is continuous, so the figures come from cross-fitted{', doubly robust' * (not audit.probable)} scores, "
            "with blends of simple and flexible models for P(S | F) and the outcome; the uncorrected gap is over about "
            f"{NEIGHBOURHOODS} neighbourhoods of F, and the p-value is a normal approximation. Assumption: those "
            f"models can learn P(S | F){' or the outcomes' * (not audit.probable)}, and the gap does not change "
            f"{'much' if audit.probable else 'sign'} on a finer scale than they and the neighbourhoods resolve. "
            "No upper end is free of such an assumption."
        )
    elif not audit.probable and not audit.parts():
        notes.append("The p-value and the noise floor come from resampling the outcomes within each stratum.")
    if audit.target == "mean":
        notes.append("The intervals allow each group outputs as extreme as any that were seen, and no more.")
    notes.append(
        f"{'Clusters' if audit.clusters else 'Rows'} are assumed to be independent, and not to have been used to train "
        "or choose the model. Fairness given F is only as legitimate as F: bias that passes through F is not counted."
    )
    return notes


def verdict(checks: Mapping[str, Check]) -> str:
    pairs = "the worst pair of groups, whatever the reference"
    if any(check.limits.pairs == "reference" for check in checks.values()):
        pairs = "each group's rate over the reference's, from below only"
    return (
        "Pass means that every 95% interval lies within its limit and that every group could be compared. Fail means "
        "that an interval lies wholly beyond a limit, after allowing for the number of groups. The ratio is judged on "
        f"{pairs}. It must hold for both of two decisions, unless one was named as the good one."
    )
