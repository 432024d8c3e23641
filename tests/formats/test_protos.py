from pathlib import Path

import pytest
from grpc_tools import protoc

import xlacore


@pytest.mark.parametrize("proto", sorted(Path(xlacore.__file__).parent.rglob("*.proto")), ids=lambda path: path.name)
def test_the_descriptor_matches_its_proto_file(proto, tmp_path):
    assert protoc.main(["protoc", f"-I{proto.parent}", f"-o{tmp_path / 'fresh'}", proto.name]) == 0
    assert (tmp_path / "fresh").read_bytes() == proto.with_suffix(".binpb").read_bytes(), "run `make protos`"
