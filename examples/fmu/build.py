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
    name: str
    causality: str
    start: float | None = None
    type: str = "Real"
    bounds: tuple[float, float] | None = None
    size: int = 1
    """Above 1, it is an array in FMI 3, and that many variables in FMI 2."""


class Model(NamedTuple):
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
    """`flags` are attributes of the description's CoSimulation element."""
    if COMPILER is None:
        raise SystemExit("There is no C compiler. Install gcc, or name one in CC.")
    flags = {"canHandleVariableCommunicationStepSize": True} | flags
    headers, wrapper = Path(fmpy.__file__).parent / "c-code", HERE / "fmi.c"
    platform = fmpy.platform if fmi == 2 else fmpy.platform_tuple
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(path, "w") as archive:
        library = Path(folder, model.source.stem + fmpy.sharedLibraryExtension)
        fixed_step = not flags["canHandleVariableCommunicationStepSize"]
        Path(folder, "variables.h").write_text(_header(model, fmi, fixed_step))
        # An FMU must export every function of the standard, even those that only refuse.
        standard = (headers / f"fmi{fmi}Functions.h").read_text()
        missing = set(re.findall(r"TYPE\s+(fmi\w+);", standard))
        missing -= set(re.findall(r"\w+", wrapper.read_text() + model.source.read_text()))
        stubs = Path(folder, "stubs.c")
        stubs.write_text("".join(f"int {name}(void) {{ return 3; }}\n" for name in sorted(missing)))
        options = f"-DFMI={fmi}", f'-DMODEL="{model.source.resolve()}"', "-I", headers, "-I", folder
        command = COMPILER, "-O1", "-shared", "-fPIC", *options, wrapper, stubs, "-lm"
        subprocess.run([*command, "-o", library], check=True)
        archive.write(library, f"binaries/{platform}/{library.name}")
        archive.writestr("modelDescription.xml", _description(model, fmi, flags))
    return path


def _placed(model: Model) -> list[tuple[int, Variable]]:
    places = itertools.accumulate((it.size for it in model.variables), initial=0)
    return list(zip(places, model.variables, strict=False))


def _header(model: Model, fmi: int, fixed_step: bool) -> str:
    cells = [it for it in model.variables for _ in range(it.size)]
    names = ", ".join(f"{it.name} = {place}" for place, it in _placed(model))
    starts = ", ".join("NAN" if it.start is None else str(it.start) for it in cells)
    sizes = ", ".join(str(it.size if fmi == 3 else 1) for it in cells)
    return (
        f"enum {{ {names}, COUNT = {len(cells)}, FIXED_STEP = {fixed_step:d} }};\n"
        f"static const double START[] = {{ {starts} }}, SOLVER_STEP = {model.solver_step};\n"
        f"static const int SIZE[] = {{ {sizes} }};\n"
    )


def _description(model: Model, fmi: int, flags: dict[str, bool]) -> bytes:
    name, step = model.source.stem, str(model.solver_step)
    root = Element("fmiModelDescription", fmiVersion=f"{fmi}.0", modelName=name)
    root.set("guid" if fmi == 2 else "instantiationToken", name)
    declared = {flag: str(value).lower() for flag, value in flags.items()}
    declared |= {"fixedInternalStepSize": step} if fmi == 3 else {}
    SubElement(root, "CoSimulation", declared, modelIdentifier=name)
    SubElement(root, "DefaultExperiment", stopTime=str(model.stop_time), stepSize=step)
    listed, structure = SubElement(root, "ModelVariables"), SubElement(root, "ModelStructure")
    outputs = []
    for place, it in _placed(model):
        changing = "continuous" if it.type == "Real" else "discrete"
        common = {"causality": it.causality}
        common["variability"] = "fixed" if it.causality == "parameter" else changing
        typed = dict(zip(("min", "max"), map(str, it.bounds or ()), strict=False))
        if it.start is not None:
            start = str(bool(it.start)).lower() if it.type == "Boolean" else str(it.start)
            typed["start"] = " ".join([start] * (it.size if fmi == 3 else 1))
        for cell in range(it.size if fmi == 2 else 1):
            common["name"] = f"{it.name}[{cell + 1}]" if fmi == 2 and it.size > 1 else it.name
            common["valueReference"] = str(place + cell)
            if fmi == 2:
                SubElement(SubElement(listed, "ScalarVariable", common), it.type, typed)
            else:
                element = SubElement(listed, _FMI3_TYPES[it.type], common | typed)
                element.extend([Element("Dimension", start=str(it.size))] * (it.size > 1))
            outputs += [place + cell] * (it.causality == "output")
    if fmi == 2:
        for section in ("Outputs", "InitialUnknowns"):
            unknowns = [Element("Unknown", index=str(place + 1)) for place in outputs]
            SubElement(structure, section).extend(unknowns)
    else:
        clock = {"name": "time", "causality": "independent", "variability": "continuous"}
        SubElement(listed, "Float64", clock, valueReference=str(2**16))
        for tag, place in itertools.product(("Output", "InitialUnknown"), outputs):
            SubElement(structure, tag, valueReference=str(place))
    return tostring(root, "utf-8", xml_declaration=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Build the pendulum's FMU.")
    parser.add_argument("path", nargs="?", type=Path, default=HERE / "pendulum.fmu")
    parser.add_argument("--fmi", type=int, choices=(2, 3), default=2)
    arguments = parser.parse_args()
    print(f"Wrote {build(arguments.path, fmi=arguments.fmi)}.")
