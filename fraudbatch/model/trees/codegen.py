"""Write the kernels as LLVM IR. They run any forest from its tables, and never branch on a row.

A *mask* holds one bit for each of a block's 512 rows: row ``16 * bit + lane`` of 16 int32 lanes.
For each block:

1. Every distinct test is made once, giving the mask of the rows that go left.
2. In a tree, each boundary gets the mask of the rows whose leaf lies past it. That is one bitwise
   select a split: rows that go left are as at the subtree's end, and the others as at its start.
3. Bit ``p`` of a leaf's Gray code flips at the odd multiples of ``2**p``, so it is the exclusive or
   of those boundaries. Transposing these masks gives each row the place of its leaf.
4. ``margins`` adds the leaf, in float32 and tree order. ``contributions`` climbs from it.
"""

from collections.abc import Callable, Collection

from fraudbatch.model.trees.ir import (
    BITS,
    BLOCK,
    FLAGS,
    FLOATS,
    INTS,
    branch,
    gather,
    load,
    loop,
    record,
    splat,
    store,
)
from fraudbatch.model.trees.tables import LINK, MAX_CODE, SMALL_TREE, STEP, TEST, TREE
from fraudbatch.model.trees.vectors import add_leaves, inner_loops

SCANNED_WORDS = 24  # Past this many, a lookup for each row beats a vector pass for each word.
_COLUMNS = ("column", "marks", "sums", "places")  # Scratch of 32 bits a row. The masks follow.


def scratch_bytes(tests: int, splits: int) -> int:
    """Size the scratch for this many distinct tests, and this many splits in the largest tree."""
    return 4 * BLOCK * len(_COLUMNS) + BLOCK // 8 * (tests + splits + 2)


def kernels(features: Collection[str]) -> str:
    """Give the IR of ``margins`` and ``contributions``, for a CPU with these LLVM features."""
    attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" }'
    compare, near = inner_loops(features)
    parts = [_mark_members(), _make_tests(compare), _find_places(), _margins(near)]
    return "\n".join([attributes, *parts, _contributions()])


def _mark_members() -> str:
    """Mark each row 1 if its code is in the set, NaN if it is missing, and otherwise 0."""
    scan = f"""{load("one", "i32", "bits", "%w")}
  %w.32 = trunc i64 %w to i32 {splat("ones", "i32", "one")} {splat("ws", "i32", "w.32")}
  %here = icmp eq {INTS} %index, %ws
  %so_far = load {INTS}, ptr %found
  %scanned = select {FLAGS} %here, {INTS} %ones, {INTS} %so_far
  store {INTS} %scanned, ptr %found"""
    look_up = f"""
  %inside = icmp ult {INTS} %index, %counts
  %bounded = select {FLAGS} %inside, {INTS} %index, {INTS} zeroinitializer
  {gather("fetched", "bits", "bounded")}
  %gathered = select {FLAGS} %inside, {INTS} %fetched, {INTS} zeroinitializer
  store {INTS} %gathered, ptr %found"""
    mark = f"""{load("x", FLOATS, "column", "%group")}
  %over = fcmp oge {FLOATS} %x, zeroinitializer
  %under = fcmp olt {FLOATS} %x, splat (float {MAX_CODE}.0)
  %valid = and {FLAGS} %over, %under
  %safe = select {FLAGS} %valid, {FLOATS} %x, {FLOATS} splat (float {MAX_CODE}.0)
  %code = fptosi {FLOATS} %safe to {INTS}
  %index = lshr {INTS} %code, splat (i32 5)
  store {INTS} zeroinitializer, ptr %found
  {branch("few", f"icmp ule i32 %count, {SCANNED_WORDS}", loop("w", "%words", scan), look_up)}
  %word = load {INTS}, ptr %found
  %shift = and {INTS} %code, splat (i32 31)
  %shifted = lshr {INTS} %word, %shift
  %bit = and {INTS} %shifted, splat (i32 1)
  %listed = sitofp {INTS} %bit to {FLOATS}
  %missing = fcmp uno {FLOATS} %x, %x
  %mark = select {FLAGS} %missing, {FLOATS} %x, {FLOATS} %listed
  {store("mark", FLOATS, "marks", "%group")}"""
    return f"""
define internal void @mark_members(ptr %column, ptr %set, ptr %marks) #0 {{
  %found = alloca {INTS}
  %count = load i32, ptr %set
  %words = zext i32 %count to i64
  %bits = getelementptr i32, ptr %set, i32 1
  {splat("counts", "i32", "count")} {loop("group", BITS, mark)}
  ret void
}}"""


def _make_tests(compare: Callable[[str], str]) -> str:
    """Fill the mask of every test, for the rows that begin at ``%rows_at``."""
    copy = """
  store i64 %feature, ptr %held
  %offset = mul i64 %feature, %rows
  %source = getelementptr float, ptr %rows_at, i64 %offset
  call void @llvm.memcpy.p0.p0.i64(ptr %column, ptr %source, i64 %bytes, i1 0)"""
    mark = """
  %set = getelementptr i32, ptr %words, i64 %members
  call void @mark_members(ptr %column, ptr %set, ptr %marks)"""
    # An unordered compare is true for NaN, so missing values cost nothing.
    test = f"""{record(TEST, "tests", "%test")}
  %in_column = load i64, ptr %held
  {branch("fresh", "icmp ne i64 %feature, %in_column", copy)}
  {branch("categorical", "icmp ne i64 %members, 0", mark)}
  %tested = select i1 %categorical, ptr %marks, ptr %column
  {splat("limit", "float", "threshold")}
  {branch("unordered", "icmp ne i64 %missing_left, 0", compare("ult"), compare("olt"))}"""
    return f"""
define internal void @make_tests(ptr %tests, i64 %count, ptr %words, ptr %rows_at, i64 %rows,
    i64 %bytes, ptr %column, ptr %marks, ptr %masks) #0 {{
  %held = alloca i64
  store i64 -1, ptr %held {loop("test", "%count", test)}
  ret void
}}"""


def _gray_codes(name: str, bits: int, width: int) -> str:
    """Turn the boundaries into places, given that they have at most this many bits.

    Squares of ``width`` by ``width`` bits are transposed, by swapping ever smaller quarters.
    """
    text, planes = "", ["zeroinitializer"] * width
    for bit in range(bits):
        at = f"{name}.bit{bit}"
        flip = f"""{load(f"{at}.past", INTS, "past", f"%{at}.i")}
  %{at}.old = load {INTS}, ptr %plane
  %{at}.new = xor {INTS} %{at}.old, %{at}.past
  store {INTS} %{at}.new, ptr %plane"""
        text += f"""
  store {INTS} zeroinitializer, ptr %plane {loop(f"{at}.i", "%leaves", flip, 1 << bit, 2 << bit)}
  %{at} = load {INTS}, ptr %plane"""
        planes[bit] = f"%{at}"
    for half in (width >> level for level in range(1, width.bit_length())):
        low = sum(1 << bit for bit in range(BITS) if not bit & half)
        for i in (i for i in range(width) if not i & half):
            at, upper, lower = f"%{name}.swap{half}.{i}", planes[i], planes[i + half]
            text += f"""
  {at}.down = lshr {INTS} {upper}, splat (i32 {half})
  {at}.both = xor {INTS} {at}.down, {lower}
  {at}.moved = and {INTS} {at}.both, splat (i32 {low})
  {at}.up = shl {INTS} {at}.moved, splat (i32 {half})
  {at}.upper = xor {INTS} {upper}, {at}.up
  {at}.lower = xor {INTS} {lower}, {at}.moved"""
            planes[i], planes[i + half] = f"{at}.upper", f"{at}.lower"
    for group in range(BITS):
        at = f"{name}.group{group}"
        text += f"""
  %{at}.low = lshr {INTS} {planes[group % width]}, splat (i32 {group - group % width})
  %{at} = and {INTS} %{at}.low, splat (i32 {(1 << width) - 1})
  {store(at, INTS, "places", group)}"""
    return text


def _find_places() -> str:
    """Give each row the place of its leaf in one tree."""
    step = f"""{record(STEP, "steps", "%step")} {load("left", INTS, "masks", "%test")}
  {load("at_start", INTS, "past", "%start")} {load("at_end", INTS, "past", "%end")}
  %within = xor {INTS} %at_start, %at_end
  %stopped = and {INTS} %within, %left
  %at_middle = xor {INTS} %at_start, %stopped {store("at_middle", INTS, "past", "%middle")}"""
    small, large = _gray_codes("few", SMALL_TREE.bit_length() - 1, 8), _gray_codes("many", 16, 16)
    return f"""
define internal void @find_places(ptr %steps, i64 %splits, ptr %masks, ptr %past, ptr %places) #0 {{
  %plane = alloca {INTS}
  %leaves = add i64 %splits, 1
  %last = getelementptr {INTS}, ptr %past, i64 %leaves
  store {INTS} splat (i32 -1), ptr %past
  store {INTS} zeroinitializer, ptr %last {loop("step", "%splits", step)}
  {branch("small", f"icmp ult i64 %splits, {SMALL_TREE}", small, large)}
  ret void
}}"""


def _margins(near: Callable[[], str] | None) -> str:
    fetch = gather("bits", "own", "far.place")
    tree = add_leaves("far", f"{fetch}\n  %far.leaf = bitcast {INTS} %bits to {FLOATS}")
    if near:
        tree = branch("small", f"icmp ult i64 %splits, {SMALL_TREE}", near(), tree)
    fill = loop("fill", BITS, store("bases", FLOATS, "sums", "%fill"))
    return _kernel(
        "margins",
        begin=splat("bases", "float", "base") + fill,
        tree=f"\n  %own = getelementptr float, ptr %leaves, i64 %place {tree}",
        end="""
  %target = getelementptr float, ptr %out, i64 %row
  call void @llvm.memcpy.p0.p0.i64(ptr %target, ptr %sums, i64 %bytes, i1 0)""",
    )


def _contributions() -> str:
    # A root is its own parent and changes nothing, so every row can climb the tree's whole depth.
    climb = f"""
  %node = load i64, ptr %climbed {record(LINK, "links", "%node")}
  store i64 %parent, ptr %climbed {load("old", "float", "shares", "%feature")}
  %share = fadd float %old, %change
  store float %share, ptr %old.at"""
    row = f"""{load("leaf.32", "i32", "places", "%i")}
  %leaf = zext i32 %leaf.32 to i64
  %from = add i64 %leaf, %place
  store i64 %from, ptr %climbed
  %cell = mul i64 %i, %features
  %shares = getelementptr float, ptr %target, i64 %cell {loop("level", "%depth", climb)}"""
    return _kernel(
        "contributions",
        begin="""
  %cells = mul i64 %row, %features
  %target = getelementptr float, ptr %out, i64 %cells""",
        tree=loop("i", "%taken", row),
    )


def _kernel(name: str, *, begin: str, tree: str, end: str = "") -> str:
    """Wrap a kernel's own parts in the loops over blocks and trees."""
    scratch = "".join(
        f"\n  %{part} = getelementptr [{BLOCK} x i32], ptr %scratch, i64 {i}"
        for i, part in enumerate([*_COLUMNS, "masks"])
    )
    each_tree = f"""{record(TREE, "trees", "%tree")}
  %own_steps = load ptr, ptr %cursor
  %later_steps = getelementptr [{STEP.itemsize} x i8], ptr %own_steps, i64 %splits
  store ptr %later_steps, ptr %cursor
  call void @find_places(ptr %own_steps, i64 %splits, ptr %masks, ptr %past, ptr %places) {tree}"""
    each_block = f"""
  %remaining = sub i64 %rows, %row
  %taken = call i64 @llvm.umin.i64(i64 %remaining, i64 {BLOCK})
  %bytes = mul i64 %taken, 4
  %rows_at = getelementptr float, ptr %matrix, i64 %row
  call void @make_tests(ptr %tests, i64 %test_count, ptr %words, ptr %rows_at, i64 %rows,
    i64 %bytes, ptr %column, ptr %marks, ptr %masks)
  store ptr %steps, ptr %cursor {begin} {loop("tree", "%tree_count", each_tree)} {end}"""
    return f"""
define void @{name}(ptr %tests, ptr %words, ptr %trees, ptr %steps, ptr %leaves, ptr %links,
    ptr %matrix, ptr %scratch, ptr %out,
    i64 %test_count, i64 %tree_count, i64 %features, i64 %rows, float %base) #0 {{
  %cursor = alloca ptr
  %climbed = alloca i64 {scratch}
  %past = getelementptr {INTS}, ptr %masks, i64 %test_count
  {loop("row", "%rows", each_block, step=BLOCK)}
  ret void
}}"""
