"""Compares the plugin's declarations with XLA's headers, if XLA_HEADERS names the folder that holds `xla/pjrt/c/`."""

import os
import pathlib
import re
import subprocess

import pytest

SOURCES = pathlib.Path(__file__).parents[2] / "src/xlacore/_ext/pjrt"
HEADERS = ("pjrt_c_api", "pjrt_c_api_ffi_extension", "pjrt_c_api_layouts_extension", "pjrt_c_api_shardings_extension")
# Ours by XLA's, for what is not the argument of a function in the main table.
OTHER_STRUCTS = {
    "Extension_Base": "Extension",
    "Error_FunctionTable": "ErrorMethods",
    "Program": "Program",
    "Buffer_MemoryLayout_Tiled": "TiledLayout",
    "ExecuteOptions": "ExecuteOptions",
    "Layouts_MemoryLayout_Serialize_Args": "OwnedSpanArgs",
    "Layouts_PJRT_Buffer_MemoryLayout_Args": "PointerArgs",
    "Layouts_PJRT_Client_GetDefaultLayout_Args": "DefaultLayoutArgs",
    "Layouts_PJRT_Topology_GetDefaultLayout_Args": "DefaultLayoutArgs",
    "Layouts_PJRT_Executable_GetOutputLayouts_Args": "CountedArgs",
    "Layouts_PJRT_Executable_GetParameterLayouts_Args": "CountedArgs",
    "Shardings_PJRT_Executable_ParameterShardings_Args": "RaggedArgs",
    "Shardings_PJRT_Executable_OutputShardings_Args": "RaggedArgs",
}
OTHER_FIELDS = [
    ("Api.pjrt_api_version.minor_version", "Api.minor_version"),
    ("NamedValue.type", "NamedValue.type"),
    ("NamedValue.float_value", "NamedValue.value.number"),
    ("NamedValue.value_size", "NamedValue.value_size"),
    ("Buffer_MemoryLayout.tiled", "MemoryLayout.tiled"),
    ("Buffer_MemoryLayout.type", "MemoryLayout.type"),
    ("FFI_UserData_Add_Args.user_data.data", "UserDataArgs.data"),
]


def our_structs(declarations):
    """Each one's keyword and its fields' declarations, which are C as they stand."""
    found = re.findall(r"^cdef (struct|union) (\w+):\n((?:    .*\n)+)", declarations, re.MULTILINE)
    return {name: (keyword, body.strip().split("\n    ")) for keyword, name, body in found}


def our_fields(structs, name):
    names = [re.search(r"\w+$", field)[0] for field in structs[name][1]]
    return [
        path for each in names for path in (["head.struct_size", "head.extension_start"] if each == "head" else [each])
    ]


def their_fields(header, name):
    body = re.search(rf"struct PJRT_{name} \{{(.*?)\}}", header, re.DOTALL)[1]
    return [(re.search(r"\(\*(\w+)\)", field) or re.search(r"(\w+)\s*$", field))[1] for field in body.split(";")[:-1]]


def same_field(theirs, ours):
    (their_struct, their_path), (our_struct, our_path) = (f"PJRT_{theirs}".split(".", 1), ours.split(".", 1))
    yield f"offsetof({their_struct}, {their_path}) == offsetof({our_struct}, {our_path})"
    yield f"sizeof((({their_struct} *)0)->{their_path}) == sizeof((({our_struct} *)0)->{our_path})"


def conditions(header, declarations, code):
    structs = our_structs(declarations)
    taken = dict(re.findall(r"^cdef [\w *]+?(\w+)\(abi\.(\w+) \*args\)", code, re.MULTILINE))
    provided = re.findall(r"provide\(abi\.(\w+), .*?(\w+)[()]*\)\n", code)
    assert len(provided) == code.count("provide(abi.") > 80
    pairs = {f"{function}_Args": taken.get(body, "HandleArgs") for function, body in provided if body != "succeed"}
    for theirs, ours in (pairs | OTHER_STRUCTS).items():
        fields = our_fields(structs, ours)
        for their_field, our_field in zip(their_fields(header, theirs)[: len(fields)], fields, strict=True):
            yield from same_field(f"{theirs}.{their_field}", f"{ours}.{our_field}")
    for pair in OTHER_FIELDS:
        yield from same_field(*pair)
    for name, value in re.findall(r"^    ([A-Z]\w*[a-z]\w*) = (\d+)", declarations, re.MULTILINE):
        is_function = name in dict(provided)
        yield (
            f"offsetof(PJRT_Api, PJRT_{name}) == sizeof(Api) + 8 * {value}"
            if is_function
            else f"PJRT_{name} == {value}"
        )
    type_names = re.findall(
        r'"(\w+)"', re.search(r"TYPE_NAMES = \((.*?)\)", (SOURCES / "shapes.pyx").read_text(), re.S)[1]
    )
    for code_number, name in enumerate(type_names):
        if name == "f8e5m3fnu" and "F8E5M3FNU" not in header:  # It came after version 0.114.
            continue
        yield f"PJRT_Buffer_Type_{name.upper()} == {code_number}"


@pytest.mark.skipif("XLA_HEADERS" not in os.environ, reason="XLA_HEADERS names no folder")
def test_every_offset_size_and_number_is_xlas():
    folder = pathlib.Path(os.environ["XLA_HEADERS"])
    header = re.sub(r"//.*", "", "".join((folder / f"xla/pjrt/c/{name}.h").read_text() for name in HEADERS))
    declarations = (SOURCES / "abi.pxd").read_text()
    code = "".join(path.read_text() for path in SOURCES.glob("*.pyx"))
    lines = [*(f'#include "xla/pjrt/c/{name}.h"' for name in HEADERS), "typedef _Bool flag;"]
    for name, (keyword, fields) in our_structs(declarations).items():
        lines.append(f"typedef {keyword} {{ {'; '.join(fields)}; }} {name};")
    lines += [f'_Static_assert({condition}, "{condition}");' for condition in conditions(header, declarations, code)]
    command = ["cc", "-fsyntax-only", f"-I{folder}", "-xc", "-"]
    process = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
