"""The two hottest loops of the kernels, in the form that suits each family of CPU."""

from collections.abc import Callable, Collection

from fraudbatch.model.trees.ir import (
    BITS,
    BLOCK,
    FLAGS,
    FLOATS,
    INTS,
    LANES,
    load,
    loop,
    store,
)


def inner_loops(features: Collection[str]) -> tuple[Callable[[str], str], Callable[[], str] | None]:
    """Choose how to make a test's mask, and how to add a small tree's leaves without a gather."""
    if "+avx512f" in features:
        return _compare_by_flags, _add_by_permutes
    return _compare_by_averages, _add_by_bytes if "+avx2" in features else None


def _compare(
    less: str, take: Callable[[str, str, int], str], place: Callable[[str, int], str]
) -> str:
    """Store a test's mask. Each byte is built apart, so that four chains of work overlap.

    Args:
        take: Makes the next byte from its name, the byte so far, and the number of the new bit.
        place: Makes ``.placed`` from a finished byte and the number of its first bit in the mask.
    """
    text, mask = "", "zeroinitializer"
    for first in range(0, BITS, 8):
        byte = "zeroinitializer"
        for bit in range(8):
            at = f"{less}{first + bit}"
            text += f"""{load(f"{at}.x", FLOATS, "tested", first + bit)}
  %{at}.left = fcmp {less} {FLOATS} %{at}.x, %limit {take(f"%{at}", byte, bit)}"""
            byte = f"%{at}"
        text += f"""{place(byte, first)}
  {byte}.mask = or {INTS} {mask}, {byte}.placed"""
        mask = f"{byte}.mask"
    return text + store(mask[1:], INTS, "masks", "%test")


def _compare_by_flags(less: str) -> str:
    """Set each bit under the compare's own flags. The four bytes share eight constants."""

    def take(at: str, byte: str, bit: int) -> str:
        return f"""
  {at}.set = or {INTS} {byte}, splat (i32 {1 << bit})
  {at} = select {FLAGS} {at}.left, {INTS} {at}.set, {INTS} {byte}"""

    def place(byte: str, first: int) -> str:
        return f"\n  {byte}.placed = shl {INTS} {byte}, splat (i32 {first})"

    return _compare(less, take, place)


def _compare_by_averages(less: str) -> str:
    """Set each bit where a compare gives lanes of all ones or all zeros.

    A byte's rounded average with such a lane shifts it down and brings in the answer at the top,
    in one instruction.
    """
    narrow, wide = f"<{4 * LANES} x i8>", f"<{4 * LANES} x i16>"

    def take(at: str, byte: str, _: int) -> str:
        return f"""
  {at}.lanes = sext {FLAGS} {at}.left to {INTS}
  {at}.bytes = bitcast {INTS} {at}.lanes to {narrow}
  {at}.new = zext {narrow} {at}.bytes to {wide}
  {at}.old = zext {narrow} {byte} to {wide}
  {at}.sum = add {wide} {at}.old, {at}.new
  {at}.up = add {wide} {at}.sum, splat (i16 1)
  {at}.half = lshr {wide} {at}.up, splat (i16 1)
  {at} = trunc {wide} {at}.half to {narrow}"""

    def place(byte: str, first: int) -> str:
        return f"""
  {byte}.copies = bitcast {narrow} {byte} to {INTS}
  {byte}.placed = and {INTS} {byte}.copies, splat (i32 {255 << first})"""

    return _compare(less, take, place)


def add_leaves(name: str, look_up: str) -> str:
    """Add each row's leaf to its sum. ``look_up`` makes ``%name.leaf`` from ``%name.place``."""
    body = f"""{load(f"{name}.place", INTS, "places", f"%{name}")} {look_up}
  {load(f"{name}.old", FLOATS, "sums", f"%{name}")}
  %{name}.sum = fadd {FLOATS} %{name}.old, %{name}.leaf
  {store(f"{name}.sum", FLOATS, "sums", f"%{name}")}"""
    return loop(name, BITS, body)


def _add_by_permutes() -> str:
    """Add a small tree's leaves with AVX-512, where two registers hold them all."""
    halves = f"""
  %lower = load {FLOATS}, ptr %own, align 4
  %upper.at = getelementptr {FLOATS}, ptr %own, i64 1
  %upper = load {FLOATS}, ptr %upper.at, align 4"""
    permute = f"""
  %near.leaf = call {FLOATS} @llvm.x86.avx512.vpermi2var.ps.512(
    {FLOATS} %lower, {INTS} %near.place, {FLOATS} %upper)"""
    return halves + add_leaves("near", permute)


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
        f"\n  %at{i} = add i64 %near, {i} {load(f'place{i}', ints, 'places', f'%at{i}')}"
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
  %leaf{i} = bitcast {byte} %bits{i} to {floats} {load(f"old{i}", floats, "sums", f"%at{i}")}
  %sum{i} = fadd {floats} %old{i}, %leaf{i} {store(f"sum{i}", floats, "sums", f"%at{i}")}"""
    return tables + loop("near", BLOCK // 8, body, step=4)
