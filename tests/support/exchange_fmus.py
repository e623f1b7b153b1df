"""Builds exchange.c into a model-exchange FMU."""

import re
import subprocess
import zipfile
from pathlib import Path

import fmpy

from examples.fmu.build import COMPILER

SOURCE = Path(__file__).with_name("exchange.c")
HEADERS = Path(fmpy.__file__).parent / "c-code"
VARIABLES = [
    ("rate", 1, 'causality="parameter" variability="tunable"', 'start="1" min="0" max="5"'),
    ("fail_at", 2, 'causality="parameter" variability="fixed"', 'start="1e9"'),
    ("stop_at", 3, 'causality="parameter" variability="fixed"', 'start="1e9"'),
    ("ticks", 4, 'causality="output" variability="discrete"', ""),
    ("ball.height", 5, 'causality="output"', 'unit="m"'),
    ("der(ball.height)", 6, 'causality="local"', 'unit="m/s"'),
    ("u", 10, 'causality="input"', 'start="0" min="-9" max="9" unit="V"'),
    ("x0", 20, 'causality="parameter" variability="fixed"', 'start="1"'),
    ("x", 30, 'causality="output"', 'unit="K"'),
]
"""Those from value reference 10 on are arrays."""


def build_exchange(folder, fmi):
    library = folder / f"exchange{fmi}{fmpy.sharedLibraryExtension}"
    standard = re.findall(r"TYPE\s+(fmi\w+);", (HEADERS / f"fmi{fmi}Functions.h").read_text())
    text = SOURCE.read_text()
    shared, _, rest = text.rpartition("#if FMI == 2")
    words = set(re.findall(r"\w+", shared + rest.split("#else")[fmi - 2]))
    stubs = folder / "stubs.c"
    missing = (name for name in standard if not {name, name[4:]} & words)
    stubs.write_text("".join(f"int {name}(void) {{ return 3; }}\n" for name in missing))
    options = f"-DFMI={fmi}", f"-DRESET=fmi{fmi}Reset", "-I", HEADERS
    subprocess.run(
        [COMPILER, "-shared", "-fPIC", *options, SOURCE, stubs, "-o", library], check=True
    )
    path = folder / f"exchange{fmi}.fmu"
    with zipfile.ZipFile(path, "w") as archive:
        platform = fmpy.platform if fmi == 2 else fmpy.platform_tuple
        archive.write(library, f"binaries/{platform}/{library.name}")
        archive.writestr("modelDescription.xml", _description(fmi))
    return path


def _description(fmi):
    variables = structure = ""
    for name, reference, kind, value in VARIABLES:
        is_array = reference >= 10
        if fmi == 3:
            size = '<Dimension valueReference="0"/>' if is_array else ""
            head = f'name="{name}" valueReference="{reference}" {kind} {value}'
            variables += f"<Float64 {head}>{size}</Float64>"
            continue
        for index, part in enumerate([f"{name}[1]", f"{name}[2]"] if is_array else [name]):
            head = f'name="{part}" valueReference="{reference + index}" {kind}'
            variables += f"<ScalarVariable {head}><Real {value}/></ScalarVariable>"
    if fmi == 3:
        variables += (
            '<UInt64 name="n" valueReference="0" causality="structuralParameter" '
            'variability="fixed" start="2" min="1" max="10"/>'
        )
    else:
        structure = "<Derivatives>" + '<Unknown index="6"/>' * 4 + "</Derivatives>"
    return (
        f'<fmiModelDescription fmiVersion="{fmi}.0" modelName="m" guid="g" instantiationToken="g" '
        f'numberOfEventIndicators="1"><ModelExchange modelIdentifier="exchange{fmi}"/>'
        '<DefaultExperiment stopTime="2" stepSize="0.1" tolerance="1e-8"/>'
        f"<ModelVariables>{variables}</ModelVariables><ModelStructure>{structure}</ModelStructure>"
        "</fmiModelDescription>"
    )
