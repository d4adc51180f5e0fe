"""A device as plain data: what a method needs to know to make plans for it."""

import re
from dataclasses import dataclass
from functools import cached_property

IMPORTED_VENDOR = "imported times"

_MALI_MODELS = {
    "mali-bifrost": "G31 G51 G52 G71 G72 G76",
    "mali-valhall": "G57 G68 G77 G78 G78AE G310 G510 G610 G615 G710 G715 LODX",
    "mali-5th-gen": "G620 G625 G720 G725 G925 G1",
}
_VENDOR_FAMILIES = {
    "adreno": r"adreno|qualcomm|freedreno|^fd\d{3}\b",
    "nvidia": r"nvidia",
    "amd": r"\bamd\b|advanced micro|radeon",
    "intel": r"intel",
    "powervr": r"powervr|imagination",
    "apple": r"apple",
}


@dataclass(frozen=True, kw_only=True)
class Target:
    """The defaults describe a modest GPU, which stands in when a layer is judged without a device."""

    name: str = "generic GPU"
    vendor: str = ""
    driver: str = ""
    platform: str = ""
    kind: str = "gpu"  # gpu, cpu or other
    compute_units: int = 4
    max_work_group_size: int = 256
    max_work_item_sizes: tuple[int, ...] = (256, 256, 256)
    local_memory_bytes: int = 32 * 1024
    global_memory_bytes: int = 2**40
    max_buffer_bytes: int = 2**40
    vector_width: int = 4  # floats in the device's native vector
    half_math: bool = False  # cl_khr_fp16
    max_image_size: tuple[int, ...] = (0, 0)  # width and height of a 2-D image; zero without images
    features: tuple[str, ...] = ()  # see tuner.kernels.probes.features
    set_aside: tuple[str, ...] = ()  # methods and forms that fail the self-test; see probes/families.py
    library: str = ""  # whose kernels are measured in the place of ours; see libraries.py

    def __post_init__(self) -> None:
        # These are lists when they are read from JSON.
        for name in ("max_work_item_sizes", "max_image_size", "features", "set_aside"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        if self.compute_units == 9999:  # Mesa's answer for any Adreno. The C runtime does the same.
            object.__setattr__(self, "compute_units", 2)

    @property
    def model(self) -> tuple[str, str, int]:
        """Returns what stays the same when the driver is updated."""
        return self.name, self.vendor, self.compute_units

    @property
    def identity(self) -> tuple[str, str, int, str]:
        """Returns what a result belongs to."""
        return *self.model, self.driver

    @property
    def imported(self) -> bool:
        """Returns whether it stands for times that were measured elsewhere, with other kernels."""
        return self.vendor == IMPORTED_VENDOR

    @property
    def runs_ours(self) -> bool:
        """Returns whether its results are of plans that we can run ourselves."""
        return not self.imported and not self.library

    @property
    def is_mesa(self) -> bool:
        """Returns whether its compiler is Mesa's, which does not optimise with LLVM as the vendors' do."""
        return self.platform.lower() == "rusticl"

    @property
    def untried(self) -> bool:
        """Returns whether its driver is of a kind that the project's everyday tests do not run on."""
        return self.is_mesa or (self.kind == "gpu" and self.family != "nvidia")

    @property
    def fast_local_memory(self) -> bool:
        """Returns whether tiles in local memory are the better first guess. The search tries both ways."""
        return self.family in ("nvidia", "amd", "intel", "apple")

    @property
    def is_large_gpu(self) -> bool:
        return self.kind == "gpu" and not self.mobile

    @property
    def busy_items(self) -> int:
        """Counts the work-items that keep a GPU busy. A joined launch has just so many."""
        return 512 * self.compute_units

    @property
    def mobile(self) -> bool:
        """Returns whether to treat it as the GPU of a phone or a board, as we do any that we do not know."""
        return self.kind == "gpu" and not self.fast_local_memory

    @property
    def float_lanes(self) -> int:
        """Returns the most float32 multiply-adds that a compute unit of this family does in a cycle."""
        known = {"cpu": 2 * max(self.vector_width, 8), "nvidia": 128, "amd": 256, "intel": 16}
        return known.get(self.family, 128 if "mali" in self.family else 1024)

    @cached_property
    def family(self) -> str:
        """`cpu`, a Mali architecture, a GPU vendor's family, or `other`."""
        if self.kind == "cpu":
            return "cpu"
        if "mali" in self.name.lower():
            return mali_family(mali_model(self.name) or "")
        text = f"{self.name} {self.vendor}".lower()
        return next((name for name, words in _VENDOR_FAMILIES.items() if re.search(words, text)), "other")


def mali_model(name: str) -> str | None:
    """Returns the whole model number in a device name: `G710` for `Mali-G710 r0p0`, never `G71`."""
    match = re.search(r"MALI[- ]?([GT]\d+(?:AE)?|LODX)(?![A-Z0-9])", name.upper())
    return match[1] if match else None


def mali_family(model: str) -> str:
    if re.fullmatch(r"T[678]\d\d", model):
        return "mali-midgard"
    return next((family for family, models in _MALI_MODELS.items() if model in models.split()), "mali")
