"""The protocol's messages, with only the fields that a trainer reads or writes.

A list of packed floats or flags is declared as `bytes`, which is the same on the wire, so NumPy
can read it at once. A map is declared as its list of entries.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

METHOD = b"/communicator_objects.UnityToExternalProto/Exchange"
VERSION = "1.5.0"
OK, QUIT = 200, 400
"""A header's status."""
RESET = 1
"""A step's command. The default, 0, is an ordinary step."""
CAPABILITIES = ("base", "stacked_png", "mapping", "hybrid", "analytics", "entities", "groups")

_MESSAGES: dict[str, dict[int, str]] = {
    "Message": {1: "header Header", 2: "output Output", 3: "input Input"},
    "Header": {1: "status int32"},
    "Output": {1: "step StepOutput", 2: "handshake PlayerHandshake"},
    "Input": {1: "step StepInput", 2: "handshake TrainerHandshake"},
    "PlayerHandshake": {
        2: "communication_version string",
        5: "brains Brain[]",
        7: "package_version string",
        8: "capabilities Capabilities",
    },
    "TrainerHandshake": {
        1: "seed int32",
        2: "communication_version string",
        3: "package_version string",
        4: "capabilities Capabilities",
        5: "num_areas int32",
    },
    "Capabilities": {number: f"{name} bool" for number, name in enumerate(CAPABILITIES, 1)},
    "StepOutput": {2: "behaviors BehaviorRecords[]", 3: "side_channel bytes"},
    "BehaviorRecords": {1: "name string", 2: "value Records"},
    "Records": {1: "records Record[]"},
    "StepInput": {1: "behaviors BehaviorActions[]", 4: "command int32", 5: "side_channel bytes"},
    "BehaviorActions": {1: "name string", 2: "value Actions"},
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
    "Brain": {
        3: "legacy_sizes int32[]",
        6: "legacy_is_continuous int32",
        7: "name string",
        9: "actions ActionSpec",
    },
    "ActionSpec": {1: "continuous int32", 3: "branches int32[]"},
    "DemoHeader": {1: "version int32", 3: "steps int32"},
    "DemoPair": {1: "record Record", 2: "action Action"},
}
"""For each message, the name and the type of each field, by its number."""


def _build_pool() -> Any:
    """Return the messages in a pool of their own, so that ML-Agents' can be loaded beside them."""
    proto = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="unity.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, declaration in fields.items():
            name, type_name = declaration.removesuffix("[]").split()
            field = message.field.add(name=name, number=number)
            is_list = declaration.endswith("[]")
            field.label = proto.LABEL_REPEATED if is_list else proto.LABEL_OPTIONAL
            if type_name in _MESSAGES:
                field.type = proto.TYPE_MESSAGE
                field.type_name = type_name
            else:
                field.type = getattr(proto, f"TYPE_{type_name.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _build_pool()


def _message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name))


Message = _message_class("Message")
Brain = _message_class("Brain")
DemoHeader = _message_class("DemoHeader")
DemoPair = _message_class("DemoPair")
