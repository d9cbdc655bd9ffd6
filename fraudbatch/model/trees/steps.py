"""Turn trees into the table of steps that the kernels run, and check their structure on the way.

The kernels trust this table, so every index in it is checked or computed here. A step is one
split. Its ``first`` child is the one that missing values take, and its test is true for the rows
that take the ``second``. Steps are in post-order: first child, second child, split.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from fraudbatch.model.trees.schema import Tree

STEP = np.dtype(
    [
        ("kind", "u1"),  # A sum of the three flags below.
        ("root", "u1"),
        ("slot", "u2"),  # How many finished subtrees wait on the stack.
        ("column", "i4"),  # Position among the features that the forest uses.
        ("threshold", "f4"),
        ("members", "i4"),  # Where a categorical split's set starts in the words; otherwise 0.
        ("first", "f4"),  # Each child's value, if it is a leaf.
        ("second", "f4"),
        ("first_change", "f4"),  # How far each child moves the expected margin.
        ("second_change", "f4"),
    ]
)
FIRST_SPLITS, SECOND_SPLITS, MISSING_LEFT = 1, 2, 4

MAX_DEPTH = 2_000
MAX_CODE = 2**24  # float32 cannot count past this, and XGBoost accepts no higher category.
MAX_WORDS = 2**25


@dataclass(frozen=True)
class Table:
    """A forest's splits in running order.

    Attributes:
        steps: One ``STEP`` a split. A tree that is a single leaf has one, with a NaN threshold.
        words: uint32 sets of categories, each a count of words followed by that many of bits.
        used: int32 feature of each column, ascending.
        gains: float64 total gain of each column.
        depth: The most splits between a root and a leaf.
    """

    steps: np.ndarray
    words: np.ndarray
    used: np.ndarray
    gains: np.ndarray
    depth: int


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
        start, size = np.repeat(self.roots, self.sizes), np.repeat(self.sizes, self.sizes)
        left, right = self.field("left_children"), self.field("right_children")
        self.splits = left != -1
        # XGBoost steps to the node after the left child, whatever the file says the right one is.
        paired = (left > 0) & (right == left + 1) & (right < size)
        require(np.where(self.splits, paired, right == -1), "a child is out of place")
        parents = self.field("parents")
        parents[self.roots] = 0
        require((parents >= 0) & (parents < size), "a parent is out of range")

        self.missing_left = self.field("default_left") != 0
        itself = np.arange(len(left))
        self.first = np.where(self.splits, start + left + ~self.missing_left, itself)
        self.second = np.where(self.splits, start + left + self.missing_left, itself)
        self.levels: list[np.ndarray] = []
        level = self.roots
        while len(level := level[self.splits[level]]):
            self.levels.append(level)
            require(len(self.levels) <= MAX_DEPTH, f"a tree is over {MAX_DEPTH:,} levels deep")
            children = np.stack([self.first[level], self.second[level]])
            # One parent each, and none for a root, rules out cycles and shared subtrees.
            require((parents + start)[children] == level, "the nodes do not form a tree")
            level = children.ravel()

    def field(self, name: str, dtype: type = np.int64) -> np.ndarray:
        lists = [getattr(tree, name) for tree in self.trees]
        require(self.sizes == [len(values) for values in lists], f"{name} has the wrong length")
        with np.errstate(over="ignore"):
            return np.fromiter(chain.from_iterable(lists), dtype, self.sizes.sum())

    def running_order(self) -> tuple[np.ndarray, np.ndarray]:
        """List the nodes that become steps in post-order, with the stack slot of each."""
        count = np.zeros(len(self.splits), np.int64)
        for level in reversed(self.levels):
            count[level] = 1 + count[self.first[level]] + count[self.second[level]]
        position, slot = np.zeros_like(count), np.zeros_like(count)
        position[self.roots] = np.cumsum(np.maximum(count[self.roots], 1)) - 1
        for level in self.levels:
            first, second = self.first[level], self.second[level]
            position[second] = position[level] - 1
            position[first] = position[second] - count[second]
            slot[first] = slot[level]
            slot[second] = slot[level] + self.splits[first]
        nodes = np.concatenate([self.roots, *self.levels[1:]])
        order = np.empty_like(nodes)
        order[position[nodes]] = nodes
        return order, slot[order]

    def expected(self, values: np.ndarray) -> np.ndarray:
        """Average the leaves under each node by their hessians, as XGBoost does."""
        mean, cover = values.copy(), self.field("sum_hessian", np.float32)
        for level in reversed(self.levels):
            first, second = self.first[level], self.second[level]
            with np.errstate(all="ignore"):
                total = mean[first] * cover[first] + mean[second] * cover[second]
                mean[level] = np.nan_to_num(total / cover[level], posinf=0, neginf=0)
        return mean

    def category_sets(self) -> tuple[np.ndarray, np.ndarray]:
        """Pack the categorical splits' sets. Returns the words, and each node's start in them."""
        nodes, sizes, codes = [], [], []
        for root, tree in zip(self.roots.tolist(), self.trees, strict=True):
            listed = tree.categories_nodes
            if not (listed or tree.categories_segments or tree.categories_sizes):
                continue
            ends = np.cumsum([0, *tree.categories_sizes]).tolist()
            require(
                len(listed) == len(tree.categories_sizes)
                and [*tree.categories_segments, len(tree.categories)] == ends
                and min(tree.categories_sizes) > 0
                and 0 <= min(listed) <= max(listed) < len(tree.left_children),
                "a list of categories is out of place",
            )
            nodes += [root + node for node in listed]
            sizes += tree.categories_sizes
            codes += tree.categories
        marked = np.flatnonzero(self.field("split_type"))
        require(marked.tolist() == nodes, "a categorical split has no categories")
        code, size = np.array(codes, np.int64), np.array(sizes, np.int64)
        require((code >= 0) & (code < MAX_CODE), "a category is out of range")
        counts = np.maximum.reduceat(code, np.cumsum(size) - size) // 32 + 1
        starts = np.cumsum(counts + 1) - counts
        total = 1 + int((counts + 1).sum())
        require(total <= MAX_WORDS, "its sets of categories are too large")
        words = np.zeros(total, np.uint32)
        words[starts] = counts
        bits = (1 << code % 32).astype(np.uint32)
        np.bitwise_or.at(words, np.repeat(starts, size) + 1 + code // 32, bits)
        members = np.zeros(len(self.splits), np.int32)
        members[marked] = starts
        return words, members


def tabulate(trees: Sequence[Tree], features: int) -> Table:
    """Check the trees and lay out their steps.

    Raises:
        ValueError: The trees are damaged. The text says how.
        OverflowError: An index does not fit in 64 bits.
    """
    require(len(trees) > 0, "it has no trees")
    nodes = _Nodes(trees)
    order, slots = nodes.running_order()
    first, second, splits = nodes.first[order], nodes.second[order], nodes.splits[order]
    feature = np.where(splits, nodes.field("split_indices")[order], 0)
    require((feature >= 0) & (feature < features), "a split's feature is out of range")
    values = nodes.field("split_conditions", np.float32)
    require(np.isfinite(values), "a threshold or leaf is not a number")
    mean = nodes.expected(values)
    words, members = nodes.category_sets()
    is_used = np.bincount(feature) > 0

    steps = np.zeros(len(order), STEP)
    steps["kind"] = (
        FIRST_SPLITS * nodes.splits[first]
        + SECOND_SPLITS * nodes.splits[second]
        + MISSING_LEFT * nodes.missing_left[order]
    )
    steps["root"] = np.isin(order, nodes.roots)
    steps["slot"] = slots
    steps["column"] = (np.cumsum(is_used) - 1)[feature]
    steps["members"] = np.where(splits, members[order], 0)
    # A categorical split tests a column of the kernel's own: 1 for a listed code, otherwise 0.
    steps["threshold"] = np.select([~splits, members[order] > 0], [np.nan, 0.5], values[order])
    steps["first"], steps["second"] = values[first], values[second]
    steps["first_change"] = mean[first] - mean[order]
    steps["second_change"] = mean[second] - mean[order]
    gain = np.nan_to_num(nodes.field("loss_changes", np.float32)[order]).clip(0) * splits
    used = np.flatnonzero(is_used).astype(np.int32)
    return Table(steps, words, used, np.bincount(steps["column"], gain), len(nodes.levels))
