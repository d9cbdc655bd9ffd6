"""Compile the kernels for a CPU, load them, and run them on a forest."""

import ctypes
import functools
import threading
from dataclasses import dataclass

import llvmlite.binding as llvm
import numpy as np

from fraudbatch.model.trees import codegen
from fraudbatch.model.trees.cache import cached
from fraudbatch.model.trees.forest import Forest

# Calls through ctypes release the GIL.
_KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 9, *[ctypes.c_int64] * 4, ctypes.c_float)
_ALIGNMENT = 64
_LOADING = threading.Lock()


@dataclass(frozen=True)
class Cpu:
    """What to compile for, in LLVM's words."""

    triple: str
    name: str
    features: str

    def source(self) -> str:
        return codegen.kernels(self.features.split(","))

    def target(self) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(self.name, self.features, opt=2, jit=True)

    def compile(self) -> bytes:
        """Build the kernels as an object file."""
        target = self.target()
        module = llvm.parse_assembly(self.source(), llvm.create_context())
        module.triple, module.data_layout = self.triple, str(target.target_data)
        module.verify()
        # The IR is written as it should run, but for its variables, which belong in registers.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
        return bytes(target.emit_object(module))


class Kernels:
    """The machine code for one CPU, loaded in this process."""

    def __init__(self, cpu: Cpu) -> None:
        key = f"{cpu} {llvm.llvm_version_info} {cpu.source()}"
        code = bytes(cached(cpu.compile, key.encode()))
        # The engine owns the code's memory, so it must live as long as the functions.
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), cpu.target())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self._functions = {
            name: _KERNEL(self._engine.get_function_address(name))
            for name in ("margins", "contributions")
        }

    def margins(self, forest: Forest, matrix: np.ndarray) -> np.ndarray:
        """Give each row's float32 log-odds."""
        return self._run("margins", forest, matrix, 1)[:, 0]

    def contributions(self, forest: Forest, matrix: np.ndarray) -> np.ndarray:
        """Give float32 path contributions, as (rows, features)."""
        return self._run("contributions", forest, matrix, forest.features)

    def _run(self, name: str, forest: Forest, matrix: np.ndarray, outputs: int) -> np.ndarray:
        if matrix.ndim != 2 or len(matrix) != forest.features:
            raise ValueError(f"Expected a shape of ({forest.features}, rows), not {matrix.shape}.")
        matrix = np.ascontiguousarray(matrix, np.float32)
        tables, rows = forest.tables, matrix.shape[1]
        out = np.zeros((rows, outputs), np.float32)
        size = codegen.scratch_bytes(len(tables.tests), int(tables.trees["splits"].max()))
        memory = np.zeros(size + _ALIGNMENT, np.uint8)
        scratch = memory[-memory.ctypes.data % _ALIGNMENT :]
        arrays = (*tables[:6], matrix, scratch, out)
        counts = (len(tables.tests), forest.trees, forest.features, rows)
        self._functions[name](*(array.ctypes.data for array in arrays), *counts, forest.base)
        return out


def this_cpu() -> Cpu:
    """Describe the CPU that this process runs on."""
    features = llvm.get_host_cpu_features().flatten()
    return Cpu(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


@functools.cache
def _load() -> Kernels:
    return Kernels(this_cpu())


def host_kernels() -> Kernels:
    """Load the kernels for this CPU, once in a process."""
    with _LOADING:
        return _load()
