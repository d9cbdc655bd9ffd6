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
from typing import Any

import numpy as np

from fraudbatch.model.trees.tables import LINK, MAX_CODE, SMALL_TREE, STEP, TEST, TREE

LANES, BITS = 16, 32
BLOCK = LANES * BITS
SCANNED_WORDS = 24  # Past this many, a lookup for each row beats a vector pass for each word.
_COLUMNS = ("column", "marks", "sums", "places")  # Scratch of 32 bits a row. The masks follow.
_INTS, _FLOATS, _FLAGS = (f"<{LANES} x {kind}>" for kind in ("i32", "float", "i1"))


def scratch_bytes(tests: int, splits: int) -> int:
    """Size the scratch for this many distinct tests, and this many splits in the largest tree."""
    return 4 * BLOCK * len(_COLUMNS) + BLOCK // 8 * (tests + splits + 2)


def kernels(features: Collection[str]) -> str:
    """Give the IR of ``margins`` and ``contributions``, for a CPU with these LLVM features."""
    attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" }'
    compare, near = _compare_by_averages, None
    if "+avx512f" in features:
        compare, near = _compare_by_flags, _add_by_permutes
    elif "+avx2" in features:
        near = _add_by_bytes
    parts = [_mark_members(), _make_tests(compare), _find_places(), _margins(near)]
    return "\n".join([attributes, *parts, _contributions()])


def _for(name: str, stop: object, body: str, start: object = 0, step: object = 1) -> str:
    """Run the body for each value of the i64 ``%name``, which may be none."""
    return f"""
  br label %{name}.begin
{name}.begin:
  br label %{name}.check
{name}.check:
  %{name} = phi i64 [{start}, %{name}.begin], [%{name}.next, %{name}.again]
  %{name}.more = icmp ult i64 %{name}, {stop}
  br i1 %{name}.more, label %{name}.body, label %{name}.done
{name}.body: {body}
  br label %{name}.again
{name}.again:
  %{name}.next = add i64 %{name}, {step}
  br label %{name}.check
{name}.done:"""


def _if(name: str, condition: str, then: str, otherwise: str = "") -> str:
    return f"""
  %{name} = {condition}
  br i1 %{name}, label %{name}.yes, label %{name}.no
{name}.yes: {then}
  br label %{name}.done
{name}.no: {otherwise}
  br label %{name}.done
{name}.done:"""


def _load(name: str, kind: str, array: str, index: object) -> str:
    return f"""
  %{name}.at = getelementptr {kind}, ptr %{array}, i64 {index}
  %{name} = load {kind}, ptr %{name}.at"""


def _store(name: str, kind: str, array: str, index: object) -> str:
    return f"""
  %{name}.to = getelementptr {kind}, ptr %{array}, i64 {index}
  store {kind} %{name}, ptr %{name}.to"""


def _record(dtype: np.dtype[Any], array: str, index: str) -> str:
    """Load a record's fields under their own names, with whole numbers as i64."""
    text = f"\n  %{array}.record = getelementptr [{dtype.itemsize} x i8], ptr %{array}, i64 {index}"
    for name, (kind, offset, *_) in (dtype.fields or {}).items():
        text += f"\n  %{name}.at = getelementptr i8, ptr %{array}.record, i64 {offset}"
        if kind == np.float32:
            text += f"\n  %{name} = load float, ptr %{name}.at"
        else:
            text += f"""
  %{name}.stored = load i{8 * kind.itemsize}, ptr %{name}.at
  %{name} = zext i{8 * kind.itemsize} %{name}.stored to i64"""
    return text


def _splat(name: str, kind: str, scalar: str) -> str:
    vector = f"<{LANES} x {kind}>"
    return f"""
  %{name}.one = insertelement {vector} poison, {kind} %{scalar}, i32 0
  %{name} = shufflevector {vector} %{name}.one, {vector} poison, {_INTS} zeroinitializer"""


def _gather(name: str, array: str, index: str) -> str:
    """Load the i32 at each lane's index."""
    return f"""
  %{name}.at = getelementptr i32, ptr %{array}, {_INTS} %{index}
  %{name} = call {_INTS} @llvm.masked.gather.v{LANES}i32.v{LANES}p0(
    <{LANES} x ptr> %{name}.at, i32 4, {_FLAGS} splat (i1 1), {_INTS} poison)"""


def _mark_members() -> str:
    """Mark each row 1 if its code is in the set, NaN if it is missing, and otherwise 0."""
    scan = f"""{_load("one", "i32", "bits", "%w")}
  %w.32 = trunc i64 %w to i32 {_splat("ones", "i32", "one")} {_splat("ws", "i32", "w.32")}
  %here = icmp eq {_INTS} %index, %ws
  %so_far = load {_INTS}, ptr %found
  %scanned = select {_FLAGS} %here, {_INTS} %ones, {_INTS} %so_far
  store {_INTS} %scanned, ptr %found"""
    look_up = f"""
  %inside = icmp ult {_INTS} %index, %counts
  %bounded = select {_FLAGS} %inside, {_INTS} %index, {_INTS} zeroinitializer
  {_gather("fetched", "bits", "bounded")}
  %gathered = select {_FLAGS} %inside, {_INTS} %fetched, {_INTS} zeroinitializer
  store {_INTS} %gathered, ptr %found"""
    mark = f"""{_load("x", _FLOATS, "column", "%group")}
  %over = fcmp oge {_FLOATS} %x, zeroinitializer
  %under = fcmp olt {_FLOATS} %x, splat (float {MAX_CODE}.0)
  %valid = and {_FLAGS} %over, %under
  %safe = select {_FLAGS} %valid, {_FLOATS} %x, {_FLOATS} splat (float {MAX_CODE}.0)
  %code = fptosi {_FLOATS} %safe to {_INTS}
  %index = lshr {_INTS} %code, splat (i32 5)
  store {_INTS} zeroinitializer, ptr %found
  {_if("few", f"icmp ule i32 %count, {SCANNED_WORDS}", _for("w", "%words", scan), look_up)}
  %word = load {_INTS}, ptr %found
  %shift = and {_INTS} %code, splat (i32 31)
  %shifted = lshr {_INTS} %word, %shift
  %bit = and {_INTS} %shifted, splat (i32 1)
  %listed = sitofp {_INTS} %bit to {_FLOATS}
  %missing = fcmp uno {_FLOATS} %x, %x
  %mark = select {_FLAGS} %missing, {_FLOATS} %x, {_FLOATS} %listed
  {_store("mark", _FLOATS, "marks", "%group")}"""
    return f"""
define internal void @mark_members(ptr %column, ptr %set, ptr %marks) #0 {{
  %found = alloca {_INTS}
  %count = load i32, ptr %set
  %words = zext i32 %count to i64
  %bits = getelementptr i32, ptr %set, i32 1
  {_splat("counts", "i32", "count")} {_for("group", BITS, mark)}
  ret void
}}"""


def _compare_by_flags(less: str) -> str:
    """Store a test's mask, setting each bit under the compare's own flags."""
    # Each byte is built apart, so that four chains of work overlap and share eight constants.
    text, mask = "", "zeroinitializer"
    for first in range(0, BITS, 8):
        byte = "zeroinitializer"
        for bit in range(8):
            at = f"{less}{first + bit}"
            text += f"""{_load(f"{at}.x", _FLOATS, "tested", first + bit)}
  %{at}.left = fcmp {less} {_FLOATS} %{at}.x, %limit
  %{at}.set = or {_INTS} {byte}, splat (i32 {1 << bit})
  %{at} = select {_FLAGS} %{at}.left, {_INTS} %{at}.set, {_INTS} {byte}"""
            byte = f"%{at}"
        text += f"""
  {byte}.placed = shl {_INTS} {byte}, splat (i32 {first})
  {byte}.mask = or {_INTS} {mask}, {byte}.placed"""
        mask = f"{byte}.mask"
    return text + _store(mask[1:], _INTS, "masks", "%test")


def _compare_by_averages(less: str) -> str:
    """Store a test's mask, where a compare gives lanes of all ones or all zeros.

    A byte's rounded average with such a lane shifts it down and brings in the answer at the top,
    in one instruction.
    """
    narrow, wide = f"<{4 * LANES} x i8>", f"<{4 * LANES} x i16>"
    text, mask = "", "zeroinitializer"
    for first in range(0, BITS, 8):
        byte = "zeroinitializer"
        for bit in range(first, first + 8):
            at = f"%{less}{bit}"
            text += f"""{_load(f"{at[1:]}.x", _FLOATS, "tested", bit)}
  {at}.left = fcmp {less} {_FLOATS} {at}.x, %limit
  {at}.lanes = sext {_FLAGS} {at}.left to {_INTS}
  {at}.bytes = bitcast {_INTS} {at}.lanes to {narrow}
  {at}.new = zext {narrow} {at}.bytes to {wide}
  {at}.old = zext {narrow} {byte} to {wide}
  {at}.sum = add {wide} {at}.old, {at}.new
  {at}.up = add {wide} {at}.sum, splat (i16 1)
  {at}.half = lshr {wide} {at}.up, splat (i16 1)
  {at} = trunc {wide} {at}.half to {narrow}"""
            byte = at
        text += f"""
  {byte}.copies = bitcast {narrow} {byte} to {_INTS}
  {byte}.placed = and {_INTS} {byte}.copies, splat (i32 {255 << first})
  {byte}.mask = or {_INTS} {mask}, {byte}.placed"""
        mask = f"{byte}.mask"
    return text + _store(mask[1:], _INTS, "masks", "%test")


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
    test = f"""{_record(TEST, "tests", "%test")}
  %in_column = load i64, ptr %held
  {_if("fresh", "icmp ne i64 %feature, %in_column", copy)}
  {_if("categorical", "icmp ne i64 %members, 0", mark)}
  %tested = select i1 %categorical, ptr %marks, ptr %column
  {_splat("limit", "float", "threshold")}
  {_if("unordered", "icmp ne i64 %missing_left, 0", compare("ult"), compare("olt"))}"""
    return f"""
define internal void @make_tests(ptr %tests, i64 %count, ptr %words, ptr %rows_at, i64 %rows,
    i64 %bytes, ptr %column, ptr %marks, ptr %masks) #0 {{
  %held = alloca i64
  store i64 -1, ptr %held {_for("test", "%count", test)}
  ret void
}}"""


def _gray_codes(name: str, bits: int, width: int) -> str:
    """Turn the boundaries into places, given that they have at most this many bits.

    Squares of ``width`` by ``width`` bits are transposed, by swapping ever smaller quarters.
    """
    text, planes = "", ["zeroinitializer"] * width
    for bit in range(bits):
        at = f"{name}.bit{bit}"
        flip = f"""{_load(f"{at}.past", _INTS, "past", f"%{at}.i")}
  %{at}.old = load {_INTS}, ptr %plane
  %{at}.new = xor {_INTS} %{at}.old, %{at}.past
  store {_INTS} %{at}.new, ptr %plane"""
        text += f"""
  store {_INTS} zeroinitializer, ptr %plane {_for(f"{at}.i", "%leaves", flip, 1 << bit, 2 << bit)}
  %{at} = load {_INTS}, ptr %plane"""
        planes[bit] = f"%{at}"
    for half in (width >> level for level in range(1, width.bit_length())):
        low = sum(1 << bit for bit in range(BITS) if not bit & half)
        for i in (i for i in range(width) if not i & half):
            at, upper, lower = f"%{name}.swap{half}.{i}", planes[i], planes[i + half]
            text += f"""
  {at}.down = lshr {_INTS} {upper}, splat (i32 {half})
  {at}.both = xor {_INTS} {at}.down, {lower}
  {at}.moved = and {_INTS} {at}.both, splat (i32 {low})
  {at}.up = shl {_INTS} {at}.moved, splat (i32 {half})
  {at}.upper = xor {_INTS} {upper}, {at}.up
  {at}.lower = xor {_INTS} {lower}, {at}.moved"""
            planes[i], planes[i + half] = f"{at}.upper", f"{at}.lower"
    for group in range(BITS):
        at = f"{name}.group{group}"
        text += f"""
  %{at}.low = lshr {_INTS} {planes[group % width]}, splat (i32 {group - group % width})
  %{at} = and {_INTS} %{at}.low, splat (i32 {(1 << width) - 1})
  {_store(at, _INTS, "places", group)}"""
    return text


def _find_places() -> str:
    """Give each row the place of its leaf in one tree."""
    step = f"""{_record(STEP, "steps", "%step")} {_load("left", _INTS, "masks", "%test")}
  {_load("at_start", _INTS, "past", "%start")} {_load("at_end", _INTS, "past", "%end")}
  %within = xor {_INTS} %at_start, %at_end
  %stopped = and {_INTS} %within, %left
  %at_middle = xor {_INTS} %at_start, %stopped {_store("at_middle", _INTS, "past", "%middle")}"""
    small, large = _gray_codes("few", SMALL_TREE.bit_length() - 1, 8), _gray_codes("many", 16, 16)
    return f"""
define internal void @find_places(ptr %steps, i64 %splits, ptr %masks, ptr %past, ptr %places) #0 {{
  %plane = alloca {_INTS}
  %leaves = add i64 %splits, 1
  %last = getelementptr {_INTS}, ptr %past, i64 %leaves
  store {_INTS} splat (i32 -1), ptr %past
  store {_INTS} zeroinitializer, ptr %last {_for("step", "%splits", step)}
  {_if("small", f"icmp ult i64 %splits, {SMALL_TREE}", small, large)}
  ret void
}}"""


def _add_leaves(name: str, look_up: str) -> str:
    """Add each row's leaf to its sum. ``look_up`` makes ``%name.leaf`` from ``%name.place``."""
    body = f"""{_load(f"{name}.place", _INTS, "places", f"%{name}")} {look_up}
  {_load(f"{name}.old", _FLOATS, "sums", f"%{name}")}
  %{name}.sum = fadd {_FLOATS} %{name}.old, %{name}.leaf
  {_store(f"{name}.sum", _FLOATS, "sums", f"%{name}")}"""
    return _for(name, BITS, body)


def _add_by_permutes() -> str:
    """Add a small tree's leaves with AVX-512, where two registers hold them all."""
    halves = f"""
  %lower = load {_FLOATS}, ptr %own, align 4
  %upper.at = getelementptr {_FLOATS}, ptr %own, i64 1
  %upper = load {_FLOATS}, ptr %upper.at, align 4"""
    permute = f"""
  %near.leaf = call {_FLOATS} @llvm.x86.avx512.vpermi2var.ps.512(
    {_FLOATS} %lower, {_INTS} %near.place, {_FLOATS} %upper)"""
    return halves + _add_leaves("near", permute)


def _add_by_bytes() -> str:
    """Add a small tree's leaves with AVX2, looking up one byte of 32 rows' leaves at a time.

    AVX2 packs and shuffles within each half of a register, and the weaving undoes the packing.
    """
    byte, word, ints, floats = "<32 x i8>", "<16 x i16>", "<8 x i32>", "<8 x float>"

    def shuffle(name: str, kind: str, one: str, other: str, order: list[int]) -> str:
        listed = ", ".join(f"i32 {index}" for index in order)
        return f"\n  %{name} = shufflevector {kind} %{one}, {kind} %{other}, <32 x i32> <{listed}>"

    def weave(name: str, one: str, other: str, size: int, first: int) -> str:
        order = [
            source + half + first + start + offset
            for half in (0, 16)
            for start in range(0, 8, size)
            for source in (0, 32)
            for offset in range(size)
        ]
        return shuffle(name, byte, one, other, order)

    tables = "\n  %all = load <128 x i8>, ptr %own, align 4"
    body = "".join(
        f"\n  %at{i} = add i64 %near, {i} {_load(f'place{i}', ints, 'places', f'%at{i}')}"
        for i in range(4)
    )
    body += f"""
  %first = call {word} @llvm.x86.avx2.packssdw({ints} %place0, {ints} %place1)
  %second = call {word} @llvm.x86.avx2.packssdw({ints} %place2, {ints} %place3)
  %packed = call {byte} @llvm.x86.avx2.packsswb({word} %first, {word} %second)
  %index0 = add {byte} %packed, splat (i8 112)
  %index1 = sub {byte} %packed, splat (i8 16)"""  # A negative index finds 0.
    for i in range(4):
        for half in range(2):
            order = [64 * half + 4 * (leaf % 16) + i for leaf in range(32)]
            tables += shuffle(f"table{i}.{half}", "<128 x i8>", "all", "all", order)
            body += f"""
  %byte{i}.{half} = call {byte} @llvm.x86.avx2.pshuf.b(
    {byte} %table{i}.{half}, {byte} %index{half})"""
        body += f"\n  %byte{i} = or {byte} %byte{i}.0, %byte{i}.1"
    for i in range(4):
        body += f"""{weave(f"low{i}", "byte0", "byte1", 1, i // 2 * 8)}
  {weave(f"high{i}", "byte2", "byte3", 1, i // 2 * 8)}
  {weave(f"bits{i}", f"low{i}", f"high{i}", 2, i % 2 * 8)}
  %leaf{i} = bitcast {byte} %bits{i} to {floats} {_load(f"old{i}", floats, "sums", f"%at{i}")}
  %sum{i} = fadd {floats} %old{i}, %leaf{i} {_store(f"sum{i}", floats, "sums", f"%at{i}")}"""
    return tables + _for("near", BLOCK // 8, body, step=4)


def _margins(near: Callable[[], str] | None) -> str:
    gather = _gather("bits", "own", "far.place")
    tree = _add_leaves("far", f"{gather}\n  %far.leaf = bitcast {_INTS} %bits to {_FLOATS}")
    if near:
        tree = _if("small", f"icmp ult i64 %splits, {SMALL_TREE}", near(), tree)
    fill = _for("fill", BITS, _store("bases", _FLOATS, "sums", "%fill"))
    return _kernel(
        "margins",
        begin=_splat("bases", "float", "base") + fill,
        tree=f"\n  %own = getelementptr float, ptr %leaves, i64 %place {tree}",
        end="""
  %target = getelementptr float, ptr %out, i64 %row
  call void @llvm.memcpy.p0.p0.i64(ptr %target, ptr %sums, i64 %bytes, i1 0)""",
    )


def _contributions() -> str:
    # A root is its own parent and changes nothing, so every row can climb the tree's whole depth.
    climb = f"""
  %node = load i64, ptr %climbed {_record(LINK, "links", "%node")}
  store i64 %parent, ptr %climbed {_load("old", "float", "shares", "%feature")}
  %share = fadd float %old, %change
  store float %share, ptr %old.at"""
    row = f"""{_load("leaf.32", "i32", "places", "%i")}
  %leaf = zext i32 %leaf.32 to i64
  %from = add i64 %leaf, %place
  store i64 %from, ptr %climbed
  %cell = mul i64 %i, %features
  %shares = getelementptr float, ptr %target, i64 %cell {_for("level", "%depth", climb)}"""
    return _kernel(
        "contributions",
        begin="""
  %cells = mul i64 %row, %features
  %target = getelementptr float, ptr %out, i64 %cells""",
        tree=_for("i", "%taken", row),
    )


def _kernel(name: str, *, begin: str, tree: str, end: str = "") -> str:
    """Wrap a kernel's own parts in the loops over blocks and trees."""
    scratch = "".join(
        f"\n  %{part} = getelementptr [{BLOCK} x i32], ptr %scratch, i64 {i}"
        for i, part in enumerate([*_COLUMNS, "masks"])
    )
    each_tree = f"""{_record(TREE, "trees", "%tree")}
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
  store ptr %steps, ptr %cursor {begin} {_for("tree", "%tree_count", each_tree)} {end}"""
    return f"""
define void @{name}(ptr %tests, ptr %words, ptr %trees, ptr %steps, ptr %leaves, ptr %links,
    ptr %matrix, ptr %scratch, ptr %out,
    i64 %test_count, i64 %tree_count, i64 %features, i64 %rows, float %base) #0 {{
  %cursor = alloca ptr
  %climbed = alloca i64 {scratch}
  %past = getelementptr {_INTS}, ptr %masks, i64 %test_count
  {_for("row", "%rows", each_block, step=BLOCK)}
  ret void
}}"""
