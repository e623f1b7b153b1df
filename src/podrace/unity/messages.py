"""The protocol's messages, with only the fields that a trainer reads or writes.

A run of packed floats or flags is declared as `bytes`, which is the same on the wire, so that NumPy
can read it whole. A map is declared as its list of entries.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

METHOD = b"/communicator_objects.UnityToExternalProto/Exchange"
VERSION = "1.5.0"
OK, QUIT = 200, 400
"""A header's status."""
STEP, RESET = 0, 1
CAPABILITIES = ("base", "stacked_png", "mapping", "hybrid", "analytics", "entities", "groups")

_MESSAGES: dict[str, dict[int, str]] = {
    "Message": {1: "header Header", 2: "output Output", 3: "input Input"},
    "Header": {1: "status int32"},
    "Output": {1: "step StepOutput", 2: "greeting Greeting"},
    "Input": {1: "step StepInput", 2: "welcome Welcome"},
    "Greeting": {
        2: "communication_version string",
        5: "brains Brain[]",
        7: "package_version string",
        8: "capabilities Capabilities",
    },
    "Welcome": {
        1: "seed int32",
        2: "communication_version string",
        3: "package_version string",
        4: "capabilities Capabilities",
        5: "num_areas int32",
    },
    "Capabilities": {number: f"{name} bool" for number, name in enumerate(CAPABILITIES, 1)},
    "StepOutput": {2: "behaviors BehaviorRecords[]", 3: "side_channel bytes"},
    "BehaviorRecords": {1: "name string", 2: "listed Records"},
    "Records": {1: "records Record[]"},
    "StepInput": {1: "behaviors BehaviorActions[]", 4: "command int32", 5: "side_channel bytes"},
    "BehaviorActions": {1: "name string", 2: "listed Actions"},
    "Actions": {1: "actions Action[]"},
    "Record": {
        7: "reward float",
        8: "done bool",
        9: "interrupted bool",
        10: "id int32",
        11: "forbidden bytes",
        13: "observations Observation[]",
        14: "group_id int32",
        15: "group_reward float",
    },
    "Action": {1: "all_as_floats bytes", 6: "continuous bytes", 7: "discrete int32[]"},
    "Observation": {
        1: "shape int32[]",
        2: "compression int32",
        3: "png bytes",
        4: "floats bytes",
        5: "mapping int32[]",
        6: "properties int32[]",
        7: "kind int32",
    },
    "Brain": {3: "old_sizes int32[]", 6: "old_kind int32", 7: "name string", 9: "actions Spec"},
    "Spec": {1: "continuous int32", 3: "branches int32[]"},
    "DemoHeader": {1: "version int32", 3: "steps int32"},
    "DemoPair": {1: "record Record", 2: "action Action"},
}


def _build() -> dict[str, Any]:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="unity.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, text in fields.items():
            field_name, kind = text.removesuffix("[]").split()
            field = message.field.add(name=field_name, number=number)
            field.label = kinds.LABEL_REPEATED if text.endswith("[]") else kinds.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, kind
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()  # Its own, so that ML-Agents' may be loaded too.
    pool.Add(file)
    return {it: message_factory.GetMessageClass(pool.FindMessageTypeByName(it)) for it in _MESSAGES}


Message, Brain, DemoHeader, DemoPair = map(
    _build().__getitem__, ("Message", "Brain", "DemoHeader", "DemoPair")
)
