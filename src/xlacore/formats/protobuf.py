"""Message classes for a .proto file that ships in the package.

Beside each `NAME.proto` lies its descriptor, `NAME.binpb`, which `make protos` writes. Unlike generated
Python, a descriptor works with every version of protobuf.
"""

from __future__ import annotations

import functools
from pathlib import Path
from types import SimpleNamespace
from typing import Any


@functools.cache
def load_messages(proto: Path) -> Any:
    """A namespace of the file's message classes, and its `DESCRIPTOR`."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    (source,) = descriptor_pb2.FileDescriptorSet.FromString(proto.with_suffix(".binpb").read_bytes()).file
    file = descriptor_pool.DescriptorPool().AddSerializedFile(source.SerializeToString())
    classes = {name: message_factory.GetMessageClass(each) for name, each in file.message_types_by_name.items()}
    return SimpleNamespace(DESCRIPTOR=file, **classes)
