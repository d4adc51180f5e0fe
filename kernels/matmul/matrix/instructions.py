"""The matrix instructions of Intel's and AMD's GPUs, as records.

Each adds the product of A, of `rows` x `depth`, and B, of `depth` x `columns`, to a sub-group's sums. In all
of them, a lane holds values of one column of B and of the sums: the column is its number modulo `columns`.
The order of a row's values does not matter, as long as A and B agree on it.

Intel's layouts are those of cl_intel_subgroup_matrix_multiply_accumulate 1.1.0. AMD's are as its Matrix
Instruction Calculator and tinygrad's table of matrix instructions give them.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from tuner.kernels.core.target import Target
from tuner.kernels.matmul.feature import Claims


@dataclass(frozen=True, kw_only=True)
class Instruction:
    is_claimed: Callable[[Claims], bool]
    lanes: int
    rows: int = 16
    columns: int = 16
    depth: int = 16
    value_bytes: int = 2  # halves, which are summed as floats, or signed bytes, which are summed as ints
    copies: int = 1  # lanes that must hold the same values of A and B
    # A lane holds a word or less of every row of A, which this function reads. Without one, A lies as B does.
    block_read: str = ""
    interleaved: bool = False  # the lanes of a column take its rows in turns, and not in runs
    call: str  # of `a`, `b` and `sums`
    registers: int  # words of a lane

    @property
    def sums(self) -> int:
        """Counts those of a lane."""
        return self.rows * self.columns // self.lanes

    @property
    def shares(self) -> int:
        """Counts the lanes that share out the depth of one column of B."""
        return self.lanes // self.columns // self.copies

    @property
    def words(self) -> int:
        """Counts those of B that a lane holds."""
        return self.depth * self.value_bytes // self.shares // 4

    @property
    def unit(self) -> str:
        return "matrix_f16" if self.value_bytes == 2 else "matrix_int8"

    def defines(self) -> dict[str, int | str]:
        """Returns those of instruction.cl."""
        return {
            "LANES": self.lanes,
            "SUMS": self.sums,
            "SHARES": self.shares,
            "WORDS": self.words,
            "VALUE_BYTES": self.value_bytes,
            "FILTERS": self.rows,
            "PIXELS": self.columns,
            "INTEL": bool(self.block_read),
            "MULTIPLY(a, b, sums)": self.call,
            "BLOCK_READ": self.block_read,
        }


def _intel(lanes: int) -> Instruction:
    """A device has the instruction at one sub-group size. The other builds, but multiplies nothing.

    The devices with sub-groups of 16 are those that have the instruction for tf32 too.
    """
    name, part = "cl_intel_subgroup_matrix_multiply_accumulate", "int" if lanes == 8 else "short"
    return Instruction(
        is_claimed=lambda claims: (
            name in claims.extensions and (f"{name}_tf32" in claims.extensions) == (lanes == 16)
        ),
        lanes=lanes,
        rows=8,
        columns=lanes,
        block_read="intel_sub_group_block_read" + "_us" * (lanes == 16) + "8",
        call=f"intel_sub_group_f16_f16_matrix_mad_k16(as_{part}8(a), as_int8(b), sums)",
        registers=128,
    )


def _intel_bytes(halves: Instruction) -> Instruction:
    call = halves.call.replace("f16_f16", "i8_i8").replace("k16", "k32")
    return replace(halves, depth=32, value_bytes=1, call=call)


def _amd(chips: str) -> Callable[[Claims], bool]:
    """AMD's own driver names a device after its chip. Mesa's does not, and lacks these functions."""
    return lambda claims: bool(re.fullmatch(f"gfx({chips})(:.*)?", claims.name))


_RDNA3 = Instruction(
    is_claimed=_amd("11.."),
    lanes=32,
    copies=2,
    interleaved=True,
    call="__builtin_amdgcn_wmma_f32_16x16x16_f16_w32(as_half16(a), as_half16(b), sums)",
    registers=256,
)
_RDNA4 = Instruction(
    is_claimed=_amd("120."),
    lanes=32,
    call="__builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(as_half8(a), as_half8(b), sums)",
    registers=256,
)
_CDNA = Instruction(
    is_claimed=_amd("908|90a|94.|950"),
    lanes=64,
    call="__builtin_amdgcn_mfma_f32_16x16x16f16(as_half4(a), as_half4(b), sums, 0, 0, 0)",
    registers=256,
)

# By the names of their features.
INSTRUCTIONS = {
    "xmx8_f16": _intel(8),
    "xmx8_int8": _intel_bytes(_intel(8)),
    "xmx16_f16": _intel(16),
    "xmx16_int8": _intel_bytes(_intel(16)),
    "rdna3_f16": _RDNA3,
    "rdna3_int8": replace(
        _RDNA3,
        value_bytes=1,
        call="__builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(1, as_int4(a), 1, as_int4(b), sums, 0)",
    ),
    "rdna4_f16": _RDNA4,
    "rdna4_int8": replace(
        _RDNA4,
        value_bytes=1,
        call="__builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(1, as_int2(a), 1, as_int2(b), sums, 0)",
    ),
    "cdna_f16": _CDNA,
    "cdna_int8": replace(
        _CDNA,
        is_claimed=_amd("908|90a"),
        value_bytes=1,
        call="__builtin_amdgcn_mfma_i32_16x16x16i8(as_int(a), as_int(b), sums, 0, 0, 0)",
    ),
    "cdna3_int8": replace(
        _CDNA,
        is_claimed=_amd("94.|950"),
        depth=32,
        value_bytes=1,
        call="__builtin_amdgcn_mfma_i32_16x16x32_i8(as_long(a), as_long(b), sums, 0, 0, 0)",
    ),
}


def instructions(target: Target) -> dict[int, Instruction]:
    """Returns those that the device has, by the bytes of their values."""
    return {one.value_bytes: one for name, one in INSTRUCTIONS.items() if name in target.features}
