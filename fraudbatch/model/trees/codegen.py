"""Write the two kernels as LLVM IR. They depend on the CPU's vector width and on no model.

Both copy a block of rows into scratch columns and run the table of steps over it, one vector
compare and select a split, with no branch that depends on the rows. ``margins`` runs the steps
forwards, carrying the latest subtree's leaf values in registers. ``contributions`` runs them
backwards, carrying a 1 for each row that reaches the split.

Scratch is a run of columns, each one block long: the category test, the margin, then as many as
the caller sets aside for inputs, their contributions and the stack.
"""

from fraudbatch.model.trees.steps import (
    FIRST_SPLITS,
    MAX_CODE,
    MISSING_LEFT,
    SECOND_SPLITS,
    STEP,
)

OWN_COLUMNS = 2
KINDS = range(8)
SCANNED_WORDS = 24  # Past this many, a lookup for each row beats a vector pass for each word.


def kernels(block: int) -> str:
    """Give the IR of ``margins`` and ``contributions`` for blocks of this many rows."""
    text = "\n".join([_HELPERS, _margins(), _contributions()])
    for name, meaning in {
        "$floats": f"<{block} x float>",
        "$flags": f"<{block} x i1>",
        "$block": block,
        "$column_bytes": 4 * block,
        "$max_code": f"{MAX_CODE}.0",
        "$scanned": SCANNED_WORDS,
    }.items():
        text = text.replace(name, str(meaning))
    return text


def _field(name: str, kind: str) -> str:
    """Load a field of the current step."""
    assert STEP.fields
    return f"""
  %{name}.at = getelementptr i8, ptr %step, i64 {STEP.fields[name][1]}
  %{name} = load {kind}, ptr %{name}.at"""


def _splat(name: str, scalar: str, kind: str = "float", lanes: str = "$block") -> str:
    vector = f"<{lanes} x {kind}>"
    return f"""
  %{name}.1 = insertelement {vector} poison, {kind} %{scalar}, i32 0
  %{name} = shufflevector {vector} %{name}.1, {vector} poison, <{lanes} x i32> zeroinitializer"""


def _test(kind: int, first: str, second: str) -> str:
    """Begin one kind of step: test the rows, and broadcast the two named fields."""
    # Both compares are false for NaN, which therefore takes the first child.
    compare = "oge" if kind & MISSING_LEFT else "olt"
    return f"""
kind{kind}:
  {_splat(f"limit{kind}", "threshold")} {_splat(f"a{kind}", first)} {_splat(f"b{kind}", second)}
  %x{kind} = load $floats, ptr %tested, align 64
  %test{kind} = fcmp {compare} $floats %x{kind}, %limit{kind}"""


def _margins() -> str:
    cases = ""
    for kind in KINDS:
        cases += _test(kind, "first", "second")
        first = "%carried" if kind & FIRST_SPLITS else f"%a{kind}"
        second = "%carried" if kind & SECOND_SPLITS else f"%b{kind}"
        if first == second:
            first = f"%waiting{kind}"
            cases += f"\n  {first} = load $floats, ptr %above, align 64"
        elif "%carried" not in (first, second):
            cases += "\n  store $floats %carried, ptr %top, align 64"
        cases += f"""
  %result{kind} = select $flags %test{kind}, $floats {second}, $floats {first}
  br label %done"""
    return _kernel(
        "margins",
        begin=f"""{_splat("bases", "base")}
  store $floats %bases, ptr %margin, align 64""",
        index="add i64 %count, 0",
        before="br label %ready\nready:\n  %carried = bitcast $floats %previous to $floats",
        cases=cases,
        after="""
  br i1 %is_root, label %add, label %next
add:
  %sum = load $floats, ptr %margin, align 64
  %more = fadd $floats %sum, %result
  store $floats %more, ptr %margin, align 64""",
        end="call void @llvm.memcpy.p0.p0.i64(ptr %target, ptr %margin, i64 %bytes, i1 0)",
    )


def _contributions() -> str:
    cases = ""
    for kind in KINDS:
        zero = "$floats zeroinitializer"
        cases += f"""{_test(kind, "first_change", "second_change")}
  %share{kind}.at = getelementptr $floats, ptr %shares, i32 %column
  %share{kind} = load $floats, ptr %share{kind}.at, align 64
  %change{kind} = select $flags %test{kind}, $floats %b{kind}, $floats %a{kind}
  %more{kind} = call $floats @llvm.fmuladd.v$blockf32(
    $floats %change{kind}, $floats %carried, $floats %share{kind})
  store $floats %more{kind}, ptr %share{kind}.at, align 64"""
        to_first = f"select $flags %test{kind}, {zero}, $floats %carried"
        to_second = f"select $flags %test{kind}, $floats %carried, {zero}"
        if kind & FIRST_SPLITS and kind & SECOND_SPLITS:
            cases += f"""
  %waiting{kind} = {to_first}
  store $floats %waiting{kind}, ptr %above, align 64"""
        if kind & SECOND_SPLITS:
            result = to_second
        else:
            result = to_first if kind & FIRST_SPLITS else "load $floats, ptr %top, align 64"
        cases += f"\n  %result{kind} = {result}\n  br label %done"
    return _kernel(
        "contributions",
        begin="""
  store $floats splat (float 1.0), ptr %margin, align 64
  %share_bytes = mul i64 %columns, $column_bytes
  call void @llvm.memset.p0.i64(ptr %shares, i8 0, i64 %share_bytes, i1 0)""",
        index="sub i64 %last, %count",
        before="""br i1 %is_root, label %restart, label %ready
restart:
  %ones = load volatile $floats, ptr %margin, align 64
  br label %ready
ready:
  %carried = phi $floats [%previous, %chosen], [%ones, %restart]""",
        cases=cases,
        after="",
        end="""call void @copy(
    ptr %target, ptr %shares, ptr %used, i64 %columns, i64 %rows, i64 %bytes, i1 1)""",
    )


def _kernel(
    name: str, *, begin: str, index: str, before: str, cases: str, after: str, end: str
) -> str:
    """Wrap a kernel's own parts in the loops over blocks and steps. Needs one row or more."""
    floats = ["threshold", "first", "second", "first_change", "second_change"]
    return f"""
define void @{name}(ptr %steps, i64 %length, ptr %words, ptr %used, i64 %columns, float %base,
    ptr %matrix, i64 %rows, ptr %scratch, ptr %out) #0 {{
entry:
  %last = sub i64 %length, 1
  %margin = getelementptr $floats, ptr %scratch, i64 1
  %inputs = getelementptr $floats, ptr %scratch, i64 {OWN_COLUMNS}
  %shares = getelementptr $floats, ptr %inputs, i64 %columns
  %stack = getelementptr $floats, ptr %shares, i64 %columns
  br label %block
block:
  %row = phi i64 [0, %entry], [%next_row, %finish]
  %left = sub i64 %rows, %row
  %taken = call i64 @llvm.umin.i64(i64 %left, i64 $block)
  %bytes = mul i64 %taken, 4
  %source = getelementptr float, ptr %matrix, i64 %row
  %target = getelementptr float, ptr %out, i64 %row
  call void @copy(ptr %source, ptr %inputs, ptr %used, i64 %columns, i64 %rows, i64 %bytes, i1 0)
  {begin}
  br label %fetch
fetch:
  %count = phi i64 [0, %block], [%next_count, %next]
  %previous = phi $floats [zeroinitializer, %block], [%result, %next]
  %index = {index}
  %step = getelementptr [{STEP.itemsize} x i8], ptr %steps, i64 %index
  {_field("column", "i32")} {_field("members", "i32")} {_field("root", "i8")}
  %is_root = icmp ne i8 %root, 0
  %input = getelementptr $floats, ptr %inputs, i32 %column
  %numeric = icmp eq i32 %members, 0
  br i1 %numeric, label %chosen, label %categorical
categorical:
  %set = getelementptr i32, ptr %words, i32 %members
  call void @mark_members(ptr %input, ptr %set, ptr %scratch)
  br label %chosen
chosen:
  %tested = phi ptr [%input, %fetch], [%scratch, %categorical]
  {before}
  {_field("kind", "i8")} {_field("slot", "i16")} {"".join(_field(f, "float") for f in floats)}
  %top = getelementptr $floats, ptr %stack, i16 %slot
  %above = getelementptr $floats, ptr %top, i64 1
  switch i8 %kind, label %never [{" ".join(f"i8 {k}, label %kind{k}" for k in KINDS)}]
never:
  unreachable
{cases}
done:
  %result = phi $floats {", ".join(f"[%result{k}, %kind{k}]" for k in KINDS)}
  {after}
  br label %next
next:
  %next_count = add i64 %count, 1
  %more_steps = icmp ult i64 %next_count, %length
  br i1 %more_steps, label %fetch, label %finish
finish:
  {end}
  %next_row = add i64 %row, $block
  %more_rows = icmp ult i64 %next_row, %rows
  br i1 %more_rows, label %block, label %exit
exit:
  ret void
}}"""


_HELPERS = f"""
attributes #0 = {{ nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512" }}

; Copy one block of each used feature from a (features, rows) matrix to scratch, or back.
define internal void @copy(ptr %matrix, ptr %scratch, ptr %used, i64 %columns, i64 %rows,
    i64 %bytes, i1 %back) #0 {{
entry:
  br label %column
column:
  %i = phi i64 [0, %entry], [%next, %column]
  %feature.at = getelementptr i32, ptr %used, i64 %i
  %feature = load i32, ptr %feature.at
  %wide = zext i32 %feature to i64
  %offset = mul i64 %wide, %rows
  %outer = getelementptr float, ptr %matrix, i64 %offset
  %inner = getelementptr [$block x float], ptr %scratch, i64 %i
  %to = select i1 %back, ptr %outer, ptr %inner
  %from = select i1 %back, ptr %inner, ptr %outer
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %bytes, i1 0)
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %columns
  br i1 %more, label %column, label %exit
exit:
  ret void
}}

; Write 1 for each row whose code is in the set, NaN for a missing one, and 0 for any other.
define internal void @mark_members(ptr %input, ptr %set, ptr %out) alwaysinline #0 {{
entry:
  %count = load i32, ptr %set
  %bits = getelementptr i32, ptr %set, i32 1
  %few = icmp ule i32 %count, $scanned
  {_splat("counts", "count", "i32", "32")}
  br label %rows
rows:
  %row = phi i64 [0, %entry], [%next_row, %mark]
  %x.at = getelementptr float, ptr %input, i64 %row
  %x = load <32 x float>, ptr %x.at, align 64
  %over = fcmp oge <32 x float> %x, zeroinitializer
  %under = fcmp olt <32 x float> %x, splat (float $max_code)
  %valid = and <32 x i1> %over, %under
  %safe = select <32 x i1> %valid, <32 x float> %x, <32 x float> splat (float $max_code)
  %code = fptosi <32 x float> %safe to <32 x i32>
  %index = lshr <32 x i32> %code, splat (i32 5)
  br i1 %few, label %scan, label %gather
scan:
  %i = phi i32 [0, %rows], [%next, %scan]
  %so_far = phi <32 x i32> [zeroinitializer, %rows], [%scanned, %scan]
  %one.at = getelementptr i32, ptr %bits, i32 %i
  %one = load i32, ptr %one.at
  {_splat("ones", "one", "i32", "32")} {_splat("is", "i", "i32", "32")}
  %here = icmp eq <32 x i32> %index, %is
  %scanned = select <32 x i1> %here, <32 x i32> %ones, <32 x i32> %so_far
  %next = add i32 %i, 1
  %more = icmp ult i32 %next, %count
  br i1 %more, label %scan, label %mark
gather:
  %inside = icmp ult <32 x i32> %index, %counts
  %bounded = select <32 x i1> %inside, <32 x i32> %index, <32 x i32> zeroinitializer
  %places = getelementptr i32, ptr %bits, <32 x i32> %bounded
  %fetched = call <32 x i32> @llvm.masked.gather.v32i32.v32p0(
    <32 x ptr> %places, i32 4, <32 x i1> splat (i1 1), <32 x i32> poison)
  %gathered = select <32 x i1> %inside, <32 x i32> %fetched, <32 x i32> zeroinitializer
  br label %mark
mark:
  %word = phi <32 x i32> [%scanned, %scan], [%gathered, %gather]
  %shift = and <32 x i32> %code, splat (i32 31)
  %shifted = lshr <32 x i32> %word, %shift
  %bit = and <32 x i32> %shifted, splat (i32 1)
  %listed = sitofp <32 x i32> %bit to <32 x float>
  %missing = fcmp uno <32 x float> %x, %x
  %marks = select <32 x i1> %missing, <32 x float> %x, <32 x float> %listed
  %marks.at = getelementptr float, ptr %out, i64 %row
  store <32 x float> %marks, ptr %marks.at, align 64
  %next_row = add i64 %row, 32
  %more_rows = icmp ult i64 %next_row, $block
  br i1 %more_rows, label %rows, label %exit
exit:
  ret void
}}
"""
