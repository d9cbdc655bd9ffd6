"""Lay trees out as the tables that the kernels run, and check their structure on the way.

The kernels trust these tables, so every index in them is checked or computed here. A tree's leaves
are numbered from left to right, and each split is the *boundary* just before the first leaf of its
right child. A leaf is stored at the Gray code of its number, which is what the kernels compute.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from fraudbatch.model.trees.schema import Tree

# A question that one or more splits ask. ``members`` is where a set of categories starts in the
# words, or 0 for a numeric test.
TEST = np.dtype([("feature", "i4"), ("members", "i4"), ("missing_left", "i4"), ("threshold", "f4")])
# A split: its test, the boundaries before and after its subtree, and its own.
STEP = np.dtype([("test", "u4"), ("start", "u2"), ("end", "u2"), ("middle", "u4")])
# A tree: its number of splits, its depth, and the place of its first leaf.
TREE = np.dtype([("splits", "i4"), ("depth", "i4"), ("place", "i4")])
# The way up from a node: its parent, the parent's feature, and the change in expected margin.
LINK = np.dtype([("parent", "i4"), ("feature", "i4"), ("change", "f4")])

SMALL_TREE = 32  # Every tree has places for at least this many leaves.
MAX_LEAVES = 2**16 - 1
MAX_CODE = 2**24  # float32 cannot count past this, and XGBoost accepts no higher category.
MAX_WORDS = 2**25


class Tables(NamedTuple):
    """A forest's arrays, with the types in ``DTYPES``.

    Attributes:
        tests: The distinct tests, in order of feature.
        words: Sets of categories, each a count of words followed by that many words of bits.
        trees: One for each tree.
        steps: Each tree's splits in turn, parents first.
        leaves: The leaves' values, by place.
        links: One for each place in ``leaves``, then one for each split.
        gains: Each feature's total gain.
    """

    tests: np.ndarray
    words: np.ndarray
    trees: np.ndarray
    steps: np.ndarray
    leaves: np.ndarray
    links: np.ndarray
    gains: np.ndarray


DTYPES: tuple[np.dtype[Any] | str, ...] = (TEST, "u4", TREE, STEP, "f4", LINK, "f8")


def require(holds: Any, fault: str) -> None:
    """Raise ValueError unless the condition holds everywhere."""
    if not np.all(holds):
        raise ValueError(fault)


class _Nodes:
    """All the trees' nodes in flat arrays, with the splits that can be reached listed by level."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        self.trees = trees
        self.sizes = np.array([len(tree.left_children) for tree in trees])
        require(self.sizes > 0, "a tree has no nodes")
        self.roots = np.cumsum(self.sizes) - self.sizes
        self.tree = np.repeat(np.arange(len(trees)), self.sizes)
        root, size = self.roots[self.tree], self.sizes[self.tree]
        left, right = self.field("left_children"), self.field("right_children")
        is_split = left != -1
        # XGBoost steps to the node after the left child, whatever the file says the right one is.
        paired = (left > 0) & (right == left + 1) & (right < size)
        require(np.where(is_split, paired, right == -1), "a child is out of place")
        parent = self.field("parents")
        parent[self.roots] = 0
        require((parent >= 0) & (parent < size), "a parent is out of range")
        self.left, self.parent = root + left, root + parent

        self.levels: list[np.ndarray] = []
        self.depths = np.zeros(len(trees), np.int32)
        reached = [self.roots]
        while len(level := reached[-1][is_split[reached[-1]]]):
            self.levels.append(level)
            self.depths[self.tree[level]] = len(self.levels)
            children = self.left[level, None] + [0, 1]
            # One parent each, and none for a root, rules out cycles and shared subtrees.
            require(self.parent[children] == level[:, None], "the nodes do not form a tree")
            reached.append(children.ravel())
        nodes = np.concatenate(reached)
        nodes = nodes[np.argsort(self.tree[nodes], kind="stable")]
        self.splits, self.leaves = nodes[is_split[nodes]], nodes[~is_split[nodes]]

    def field(self, name: str, dtype: type = np.int64) -> np.ndarray:
        lists = [getattr(tree, name) for tree in self.trees]
        require(self.sizes == [len(values) for values in lists], f"{name} has the wrong length")
        with np.errstate(over="ignore"):
            return np.fromiter(chain.from_iterable(lists), dtype, self.sizes.sum())

    def flags(self, name: str) -> np.ndarray:
        values = self.field(name)
        require((values == 0) | (values == 1), f"{name} is neither 0 nor 1")
        return values

    def spans(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the number of the first leaf under each node, and how many are under it."""
        start, count = np.zeros_like(self.left), np.ones_like(self.left)
        for level in reversed(self.levels):
            count[level] = count[self.left[level]] + count[self.left[level] + 1]
        for level in self.levels:
            left = self.left[level]
            start[left], start[left + 1] = start[level], start[level] + count[left]
        require(count <= MAX_LEAVES, f"a tree has more than {MAX_LEAVES:,} leaves")
        return start, count

    def changes(self, values: np.ndarray) -> np.ndarray:
        """Give each node's expected margin less its parent's, weighting leaves as XGBoost does."""
        mean, cover = values.copy(), self.field("sum_hessian", np.float32)
        with np.errstate(all="ignore"):
            for level in reversed(self.levels):
                left = self.left[level]
                total = mean[left] * cover[left] + mean[left + 1] * cover[left + 1]
                mean[level] = np.nan_to_num(total / cover[level], posinf=0, neginf=0)
            return np.asarray(mean - mean[self.parent])

    def category_sets(self) -> tuple[np.ndarray, np.ndarray]:
        """Pack the distinct sets of categories. Returns the words, and each node's start there."""
        sets: dict[tuple[int, ...], int] = {}
        nodes, numbers = [], []
        for root, tree in zip(self.roots.tolist(), self.trees, strict=True):
            end = 0
            for node, start, size in zip(
                tree.categories_nodes, tree.categories_segments, tree.categories_sizes, strict=True
            ):
                fits = start == end < start + size <= len(tree.categories)
                if not (fits and 0 <= node < len(tree.left_children)):
                    raise ValueError("a list of categories is out of place")
                end += size
                nodes.append(root + node)
                numbers.append(sets.setdefault(tuple(tree.categories[start:end]), len(sets)))
        marked = np.flatnonzero(self.flags("split_type"))
        require(marked.tolist() == nodes, "a categorical split has no categories")
        codes = np.fromiter(chain.from_iterable(sets), np.int64)
        require((codes >= 0) & (codes < MAX_CODE), "a category is out of range")
        counts = np.array([max(listed) // 32 + 1 for listed in sets], np.int64)
        starts = np.cumsum(counts + 1) - counts
        total = 1 + int((counts + 1).sum())
        require(total <= MAX_WORDS, "its sets of categories are too large")
        words = np.zeros(total, np.uint32)
        words[starts] = counts
        places = np.repeat(starts, [len(listed) for listed in sets]) + 1 + codes // 32
        np.bitwise_or.at(words, places, (1 << codes % 32).astype(np.uint32))
        members = np.zeros(len(self.left), np.int32)
        members[marked] = starts[numbers]
        return words, members


def tabulate(trees: Sequence[Tree], features: int) -> Tables:
    """Check the trees and lay out their tables.

    Raises:
        ValueError: The trees are damaged. The text says how.
        OverflowError: An index does not fit in 64 bits.
    """
    require(len(trees) > 0, "it has no trees")
    nodes = _Nodes(trees)
    splits = nodes.splits
    feature = np.zeros_like(nodes.left)
    feature[splits] = nodes.field("split_indices")[splits]
    require((feature >= 0) & (feature < features), "a split's feature is out of range")
    values = nodes.field("split_conditions", np.float32)
    require(np.isfinite(values), "a threshold or leaf is not a number")

    words, members = nodes.category_sets()
    # A categorical test reads a column of the kernel's own: 1 for a listed code, otherwise 0.
    thresholds = np.where(members, 0.5, values)
    asked = (feature, members, nodes.flags("default_left"), thresholds)
    tests, test = _distinct(_records(TEST, *(part[splits] for part in asked)))
    start, count = nodes.spans()
    middle = start[nodes.left[splits] + 1]
    steps = _records(STEP, test, start[splits], (start + count)[splits], middle)

    room = np.maximum(1 << np.frexp(count[nodes.roots] - 1)[1], SMALL_TREE)
    first = np.cumsum(room) - room
    place = np.zeros_like(start)
    place[nodes.leaves] = (first[nodes.tree] + (start ^ start >> 1))[nodes.leaves]
    place[splits] = room.sum() + np.arange(len(splits))
    leaves = np.zeros(room.sum(), np.float32)
    leaves[place[nodes.leaves]] = values[nodes.leaves]
    links = np.zeros(len(leaves) + len(splits), LINK)
    every = _records(LINK, place[nodes.parent], feature[nodes.parent], nodes.changes(values))
    for reached in (splits, nodes.leaves):
        links[place[reached]] = every[reached]

    gain = np.nan_to_num(nodes.field("loss_changes", np.float32)[splits]).clip(0)
    gains = np.bincount(feature[splits], gain, features).astype(np.float64)
    shapes = _records(TREE, count[nodes.roots] - 1, nodes.depths, first)
    return Tables(tests, words, shapes, steps, leaves, links, gains)


def _records(dtype: np.dtype[Any], *fields: np.ndarray) -> np.ndarray:
    records = np.empty(len(fields[0]), dtype)
    for name, values in zip(dtype.names or (), fields, strict=True):
        records[name] = values
    return records


def _distinct(tests: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Do as ``np.unique`` with ``return_inverse``, which is many times slower on records."""
    fields = tests.view(np.int32).reshape(-1, 4).T
    order = np.lexsort(fields[::-1])
    is_new = np.diff(fields[:, order], prepend=-1).any(axis=0)
    inverse = np.empty_like(order)
    inverse[order] = np.cumsum(is_new) - 1
    return tests[order[is_new]], inverse
