"""The macros of hopper.cl, and the edits that let its instructions through NVIDIA's compiler."""

_LATE = "trap; //late "
BINARY_EDITS = (
    (_LATE, ""),
    (".target sm_90", ".target sm_90a"),
    # A work-group may then take all the registers of its compute unit.
    (".reqntid", ".minnctapersm 1 .reqntid"),
)


def instruction_defines(frags_n: int, prefix: str = "") -> dict[str, int | str]:
    """They are for products that are this many fragments wide. A prefix tells two widths apart."""
    sums = 4 * frags_n

    def operands(first: int, count: int) -> str:
        return "{" + ", ".join(f"%{first + number}" for number in range(count)) + "}"

    return {
        "LATE": f'"{_LATE}"',
        f"{prefix}PRODUCT_SHAPE": f'"m64n{8 * frags_n}"',
        f"{prefix}EACH_SUM(f)": ", ".join(f"f({number})" for number in range(sums)),
        f"{prefix}PRODUCT_OPERANDS": f'"{operands(0, sums)}, {operands(sums, 4)}, %{sums + 4}"',
        f"{prefix}KEEP_OPERAND": f'"%{sums + 5}"',
    }
