"""Pieces of LLVM IR as text: loops, branches, loads and stores."""

from typing import Any

import numpy as np

LANES, BITS = 16, 32
BLOCK = LANES * BITS
INTS, FLOATS, FLAGS = (f"<{LANES} x {kind}>" for kind in ("i32", "float", "i1"))


def loop(name: str, stop: object, body: str, start: object = 0, step: object = 1) -> str:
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


def branch(name: str, condition: str, then: str, otherwise: str = "") -> str:
    return f"""
  %{name} = {condition}
  br i1 %{name}, label %{name}.yes, label %{name}.no
{name}.yes: {then}
  br label %{name}.done
{name}.no: {otherwise}
  br label %{name}.done
{name}.done:"""


def load(name: str, kind: str, array: str, index: object) -> str:
    return f"""
  %{name}.at = getelementptr {kind}, ptr %{array}, i64 {index}
  %{name} = load {kind}, ptr %{name}.at"""


def store(name: str, kind: str, array: str, index: object) -> str:
    return f"""
  %{name}.to = getelementptr {kind}, ptr %{array}, i64 {index}
  store {kind} %{name}, ptr %{name}.to"""


def record(dtype: np.dtype[Any], array: str, index: str) -> str:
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


def splat(name: str, kind: str, scalar: str) -> str:
    vector = f"<{LANES} x {kind}>"
    return f"""
  %{name}.one = insertelement {vector} poison, {kind} %{scalar}, i32 0
  %{name} = shufflevector {vector} %{name}.one, {vector} poison, {INTS} zeroinitializer"""


def gather(name: str, array: str, index: str) -> str:
    """Load the i32 at each lane's index."""
    return f"""
  %{name}.at = getelementptr i32, ptr %{array}, {INTS} %{index}
  %{name} = call {INTS} @llvm.masked.gather.v{LANES}i32.v{LANES}p0(
    <{LANES} x ptr> %{name}.at, i32 4, {FLAGS} splat (i1 1), {INTS} poison)"""
