"""The F1 scores of rules, and of scikit-learn's trees with as many conditions, on held-out rows."""

import re

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

#: The first three have as many conditions as the rules. The last has as many splits, and so more conditions.
PEERS = ("A tree for each cluster", "Its best leaf", "One tree", "One tree, by splits")


def n_conditions(rule):
    """A range counts as two, and a clause that lets gaps in as none, since a tree routes them too."""
    bare = re.sub(r"`[^`]*`|'[^']*'|\"[^\"]*\"", "x", rule)
    return sum(max(1, len(re.findall("[<>]", part))) for part in bare.split(" and "))


def f1(chosen, own):
    return 2 * (chosen & own).sum() / max(1, chosen.sum() + own.sum())


def selects(frame, rule):
    return frame.index.isin(frame.query(rule).index)


def _written_conditions(tree):
    """The conditions in the rules of a tree's leaves, where a later bound on a column replaces an earlier."""
    nodes, total, pending = tree.tree_, 0, [(0, frozenset())]
    while pending:
        node, bounds = pending.pop()
        children = nodes.children_left[node], nodes.children_right[node]
        if children[0] < 0:
            total += len(bounds)
        else:
            pending += [
                (child, bounds | {(nodes.feature[node], side)}) for side, child in enumerate(children)
            ]
    return total


def faithfulness(rules, frame, labels, train):
    """Return the mean F1 over the clusters on the rows outside `train`: of the rules, and of the `PEERS`.

    A cluster with no rule scores zero, and its tree gets four conditions. Trees keep their exact thresholds.
    """
    numbers = pd.get_dummies(frame, dtype=float).to_numpy(np.float32, na_value=np.nan)
    seen, unseen = numbers[train], numbers[~train]
    counts = [n_conditions(rule) if rule else 4 for rule in rules["rule"]]
    trees = []
    for n_leaves in range(2, sum(counts) + 2):
        if n_leaves in (2, sum(counts) + 1) or _written_conditions(trees[-1]) <= sum(counts):
            tree = DecisionTreeClassifier(max_leaf_nodes=n_leaves, random_state=0)
            trees.append(tree.fit(seen, labels[train]))
    alike = [trees[0], *(tree for tree in trees if _written_conditions(tree) <= sum(counts))][-1]
    predicted, scores = [tree.predict(unseen) for tree in (alike, trees[-1])], []
    for (cluster, rule), count in zip(rules["rule"].items(), counts, strict=True):
        known, own = labels[train] == cluster, labels[~train] == cluster
        splits = DecisionTreeClassifier(max_leaf_nodes=count + 1, random_state=0).fit(seen, known)
        deep = DecisionTreeClassifier(max_depth=count, random_state=0).fit(seen, known)
        paths = deep.decision_path(seen).toarray().astype(bool)
        best = np.argmax([f1(path, known) for path in paths.T])
        chosen = (
            selects(frame[~train], rule) if rule else np.zeros(len(own), bool),
            splits.predict(unseen),
            deep.decision_path(unseen).toarray()[:, best].astype(bool),
            *(found == cluster for found in predicted),
        )
        scores.append([f1(rows, own) for rows in chosen])
    return np.mean(scores, axis=0)
