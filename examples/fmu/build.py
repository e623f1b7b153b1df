"""Compiles a model written in C into an FMU, on Linux or macOS.

python examples/fmu/build.py && podrace train examples/fmu/pendulum.yaml

It needs podrace's fmu extra. For a model of your own, copy pendulum.c, list its variables in a
`Model` like `PENDULUM`, and pass that to `build`.
"""

import argparse
import itertools
import os
import re
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import fmpy

HERE = Path(__file__).parent
COMPILER = shutil.which(os.environ.get("CC", "cc")) or shutil.which("gcc")
_FMI3_TYPES = {"Real": "Float64", "Integer": "Int32", "Boolean": "Boolean"}


class Variable(NamedTuple):
    """A variable of the model, as modelDescription.xml declares it."""

    name: str
    causality: str
    start: float | None = None
    type: str = "Real"
    bounds: tuple[float, float] | None = None
    size: int = 1
    """Above 1, it is an array in FMI 3, and that many variables in FMI 2."""


class Model(NamedTuple):
    """A C source file and its variables. fmi.c says which functions the file must define."""

    source: Path
    solver_step: float
    stop_time: float
    variables: list[Variable]


PENDULUM = Model(
    HERE / "pendulum.c",
    solver_step=0.05,
    stop_time=10.0,
    variables=[
        Variable("torque", "input", 0, bounds=(-2, 2)),
        *(Variable(name, "output") for name in ("cos_angle", "sin_angle", "speed", "reward")),
        Variable("angle", "local"),
        Variable("start_angle", "parameter", 3.0),
        Variable("start_speed", "parameter", 0),
        Variable("mass", "parameter", 1),
        Variable("burn_s", "parameter", 0),
        Variable("sleep_s", "parameter", 0),
    ],
)


def build(path: Path, model: Model = PENDULUM, fmi: int = 2, **flags: bool) -> Path:
    """Write the FMU to `path`. `flags` are attributes of the description's CoSimulation element."""
    if COMPILER is None:
        raise SystemExit("There is no C compiler. Install gcc, or name one in CC.")
    flags = {"canHandleVariableCommunicationStepSize": True} | flags
    fixed_step = not flags["canHandleVariableCommunicationStepSize"]
    platform = fmpy.platform if fmi == 2 else fmpy.platform_tuple
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(path, "w") as archive:
        library = _compile(model, fmi, fixed_step, Path(folder))
        archive.write(library, f"binaries/{platform}/{library.name}")
        archive.writestr("modelDescription.xml", _description(model, fmi, flags))
    return path


def _compile(model: Model, fmi: int, fixed_step: bool, folder: Path) -> Path:
    """Compile the model into a shared library in `folder`, and return the library's path."""
    headers = Path(fmpy.__file__).parent / "c-code"
    wrapper = HERE / "fmi.c"
    (folder / "variables.h").write_text(_header(model, fmi, fixed_step))
    # An FMU must export every function of the standard, even those that only return an error.
    standard = (headers / f"fmi{fmi}Functions.h").read_text()
    missing = set(re.findall(r"TYPE\s+(fmi\w+);", standard))
    missing -= set(re.findall(r"\w+", wrapper.read_text() + model.source.read_text()))
    stubs = folder / "stubs.c"
    stubs.write_text("".join(f"int {name}(void) {{ return 3; }}\n" for name in sorted(missing)))
    library = folder / (model.source.stem + fmpy.sharedLibraryExtension)
    options = f"-DFMI={fmi}", f'-DMODEL="{model.source.resolve()}"', "-I", headers, "-I", folder
    command = [COMPILER, "-O1", "-shared", "-fPIC", *options, wrapper, stubs, "-lm", "-o", library]
    subprocess.run(command, check=True)
    return library


def _with_offsets(model: Model) -> list[tuple[int, Variable]]:
    """Pair each variable with its offset in the model's array, which is its value reference."""
    offsets = itertools.accumulate((variable.size for variable in model.variables), initial=0)
    return list(zip(offsets, model.variables, strict=False))


def _header(model: Model, fmi: int, fixed_step: bool) -> str:
    """Return variables.h, which fmi.c includes."""
    cells = [variable for variable in model.variables for _ in range(variable.size)]
    names = ", ".join(f"{variable.name} = {offset}" for offset, variable in _with_offsets(model))
    starts = ", ".join("NAN" if cell.start is None else str(cell.start) for cell in cells)
    sizes = ", ".join(str(cell.size if fmi == 3 else 1) for cell in cells)
    return (
        f"enum {{ {names}, COUNT = {len(cells)}, FIXED_STEP = {fixed_step:d} }};\n"
        f"static const double START[] = {{ {starts} }}, SOLVER_STEP = {model.solver_step};\n"
        f"static const int SIZE[] = {{ {sizes} }};\n"
    )


def _description(model: Model, fmi: int, flags: dict[str, bool]) -> bytes:
    """Return modelDescription.xml."""
    name = model.source.stem
    step = str(model.solver_step)
    root = Element("fmiModelDescription", fmiVersion=f"{fmi}.0", modelName=name)
    root.set("guid" if fmi == 2 else "instantiationToken", name)
    capabilities = {flag: str(value).lower() for flag, value in flags.items()}
    if fmi == 3:
        capabilities["fixedInternalStepSize"] = step
    SubElement(root, "CoSimulation", capabilities, modelIdentifier=name)
    SubElement(root, "DefaultExperiment", stopTime=str(model.stop_time), stepSize=step)
    if fmi == 2:
        _add_fmi2_variables(root, model)
    else:
        _add_fmi3_variables(root, model)
    return tostring(root, "utf-8", xml_declaration=True)


def _add_fmi2_variables(root: Element, model: Model) -> None:
    """FMI 2 has no arrays, so each cell of one is a variable of its own."""
    variables = SubElement(root, "ModelVariables")
    outputs = []
    for offset, variable in _with_offsets(model):
        for cell in range(variable.size):
            name = f"{variable.name}[{cell + 1}]" if variable.size > 1 else variable.name
            attributes = _attributes(variable, name, reference=offset + cell)
            scalar = SubElement(variables, "ScalarVariable", attributes)
            SubElement(scalar, variable.type, _bounds_and_start(variable, cells=1))
            if variable.causality == "output":
                outputs.append(offset + cell)
    structure = SubElement(root, "ModelStructure")
    for section in ("Outputs", "InitialUnknowns"):
        unknowns = [Element("Unknown", index=str(offset + 1)) for offset in outputs]
        SubElement(structure, section).extend(unknowns)


def _add_fmi3_variables(root: Element, model: Model) -> None:
    variables = SubElement(root, "ModelVariables")
    outputs = []
    for offset, variable in _with_offsets(model):
        attributes = _attributes(variable, variable.name, reference=offset)
        attributes |= _bounds_and_start(variable, cells=variable.size)
        element = SubElement(variables, _FMI3_TYPES[variable.type], attributes)
        if variable.size > 1:
            SubElement(element, "Dimension", start=str(variable.size))
        if variable.causality == "output":
            outputs.append(offset)
    clock = {"name": "time", "causality": "independent", "variability": "continuous"}
    SubElement(variables, "Float64", clock, valueReference=str(2**16))
    structure = SubElement(root, "ModelStructure")
    for tag, offset in itertools.product(("Output", "InitialUnknown"), outputs):
        SubElement(structure, tag, valueReference=str(offset))


def _attributes(variable: Variable, name: str, reference: int) -> dict[str, str]:
    if variable.causality == "parameter":
        variability = "fixed"
    else:
        variability = "continuous" if variable.type == "Real" else "discrete"
    return {
        "causality": variable.causality,
        "variability": variability,
        "name": name,
        "valueReference": str(reference),
    }


def _bounds_and_start(variable: Variable, cells: int) -> dict[str, str]:
    attributes = {}
    if variable.bounds:
        attributes["min"], attributes["max"] = map(str, variable.bounds)
    if variable.start is not None:
        start = str(bool(variable.start)).lower() if variable.type == "Boolean" else variable.start
        attributes["start"] = " ".join([str(start)] * cells)
    return attributes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Build the pendulum's FMU.")
    parser.add_argument("path", nargs="?", type=Path, default=HERE / "pendulum.fmu")
    parser.add_argument("--fmi", type=int, choices=(2, 3), default=2)
    arguments = parser.parse_args()
    print(f"Wrote {build(arguments.path, fmi=arguments.fmi)}.")
