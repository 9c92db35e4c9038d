"""Protocol buffers, with their definitions and without."""

from collections import defaultdict

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet


def check_known(message):
    assert not len(UnknownFieldSet(message)), message
    for field, value in message.ListFields():
        for inner in (value if field.is_repeated else [value]) if field.message_type else []:
            check_known(inner)


def fields(message):
    """The values of each field, by its number."""
    found = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(message)):
        found[field.field_number].append(field.data)
    return found


def packed(data):
    numbers, value, shift = [], 0, 0
    for byte in data:
        value, shift = value | (byte & 127) << shift, shift + 7
        if byte < 128:
            numbers.append(value)
            value = shift = 0
    return numbers
