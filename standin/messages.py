"""The protobuf messages of communication API 1.5, defined in a private descriptor pool."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

OK, CLOSING = 200, 400
STEP, RESET, QUIT = 0, 1, 2
CAPABILITIES = (
    "baseRLCapabilities",
    "concatenatedPngObservations",
    "compressedChannelMapping",
    "hybridActions",
    "trainingAnalytics",
    "variableLengthObservation",
    "multiAgentGroups",
)

# Each field is "number name type". Only numbers and types are sent, so the names are our own.
# On the wire, a map is a list of entries and an enum is an int32.
_SCHEMA = {
    "Message": "1 header Header, 2 output Output, 3 input Input",
    "Header": "1 status int32, 2 message string",
    "Output": "1 step StepOutput, 2 initialization InitializationOutput",
    "Input": "1 step StepInput, 2 initialization InitializationInput",
    "InitializationOutput": "1 name string, 2 communication_version string, "
    "3 log_path string, 5 brains Brain[], 7 package_version string, 8 capabilities Capabilities",
    "InitializationInput": "1 seed int32, 2 communication_version string, "
    "3 package_version string, 4 capabilities Capabilities, 5 num_areas int32",
    "Capabilities": ", ".join(f"{n} {name} bool" for n, name in enumerate(CAPABILITIES, 1)),
    "Brain": "3 old_sizes int32[], 6 old_space_type int32, 7 name string, 8 is_training bool, "
    "9 action_spec ActionSpec",
    "ActionSpec": "1 continuous int32, 2 discrete int32, 3 branches int32[]",
    "StepOutput": "2 behaviors RecordsEntry[], 3 side_channel bytes",
    "RecordsEntry": "1 key string, 2 value RecordList",
    "RecordList": "1 records Record[]",
    "Record": "7 reward float, 8 done bool, 9 max_step_reached bool, 10 id int32, "
    "11 action_mask bool[], 13 observations Observation[], 14 group_id int32, "
    "15 group_reward float",
    "Observation": "1 shape int32[], 2 compression_type int32, 3 compressed_data bytes, "
    "4 float_data FloatData, 5 channel_mapping int32[], 6 dimension_properties int32[], "
    "7 observation_type int32, 8 name string",
    "FloatData": "1 data float[]",
    "StepInput": "1 behaviors ActionsEntry[], 4 command int32, 5 side_channel bytes",
    "ActionsEntry": "1 key string, 2 value ActionList",
    "ActionList": "1 actions Action[]",
    "Action": "6 continuous float[], 7 discrete int32[]",
}


def _build_pool() -> descriptor_pool.DescriptorPool:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="standin", package="standin", syntax="proto3")
    for message_name, declarations in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for declaration in declarations.split(", "):
            number, name, declared = declaration.split()
            kind = declared.removesuffix("[]")
            label = kinds.LABEL_OPTIONAL if kind == declared else kinds.LABEL_REPEATED
            field = message.field.add(name=name, number=int(number), label=label)
            if kind in _SCHEMA:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".standin.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _build_pool()


def _message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"standin.{name}"))


Message = _message_class("Message")
InitializationOutput = _message_class("InitializationOutput")
Observation = _message_class("Observation")
