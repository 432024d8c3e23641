import pickle

import ml_dtypes
import numpy as np
import pytest

import xlacore as xc


@pytest.mark.parametrize("text", ["f32[]", "pred[0,3]", "bf16[2,3]{0,1}", "(s8[1], (c128[2,3,4]{1,0,2}, token[]), ())"])
def test_a_shape_reads_back_from_its_text(text):
    shape = xc.Shape.parse(text)
    assert str(shape) == text
    assert pickle.loads(pickle.dumps(shape)) == shape
    assert len({shape, xc.Shape.parse(f" {text} ")}) == 1


def test_fields():
    shape = xc.Shape.array(ml_dtypes.bfloat16, [2, 3], [0, 1])
    assert (shape.dtype, shape.dimensions, shape.minor_to_major, shape.nbytes) == (
        ml_dtypes.bfloat16,
        (2, 3),
        (0, 1),
        12,
    )
    assert shape != xc.Shape.parse("bf16[2,3]{1,0}") == shape.row_major()
    assert xc.Shape.tuple(shape, "s32[]").elements == (shape, xc.Shape.array(np.int32, []))
    with pytest.raises(AttributeError):
        shape.dimensions = (6,)


def test_the_shape_of_a_literal_keeps_a_dense_layout():
    x = np.zeros((2, 3, 4), np.float32)
    literals = (x, x.transpose(1, 0, 2), x[:, ::2], x[::-1], x.astype(">f4"), np.int8(1))
    expected = "(f32[2,3,4], f32[3,2,4]{2,0,1}, f32[2,2,4], f32[2,3,4], f32[2,3,4], s8[])"
    assert str(xc.Shape.of(literals)) == expected


@pytest.mark.parametrize(
    ("text", "error", "cause"),
    [
        ("f32[2", xc.InvalidArgumentError, "expected a shape"),
        ("f33[2]", xc.InvalidArgumentError, "'f33' is not an element type"),
        ("f32[-1]", xc.InvalidArgumentError, "negative"),
        ("f32[2,3]{0,0}", xc.InvalidArgumentError, "each dimension"),
        ("f32[2] x", xc.InvalidArgumentError, "unexpected"),
        ("(f32[2] f32[2])", xc.InvalidArgumentError, "expected ','"),
        ("s3[2]", xc.InvalidArgumentError, "s3"),
        ("f32[<=4]", xc.UnimplementedError, "dynamic"),
        (f"f32[{','.join('1' * 33)}]", xc.InvalidArgumentError, "at most 32 dimensions"),
        ("(" * 5000, xc.InvalidArgumentError, "nest at most 64"),
        (f"f32[{2**40},{2**40}]", xc.ResourceExhaustedError, "overflows"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_shape_is_refused_with_its_cause(text, error, cause):
    with pytest.raises(error, match=cause):
        xc.Shape.parse(text)


def test_a_tuple_cannot_double_without_end():
    shape = xc.Shape.parse("f32[]")
    with pytest.raises(xc.ResourceExhaustedError, match="a tuple holds at most"):
        for _ in range(60):
            shape = xc.Shape.tuple(shape, shape)


def test_what_is_neither_text_nor_an_array_is_refused():
    with pytest.raises(xc.InvalidArgumentError, match="expected a Shape or a string"):
        xc.Shape.parse(None)
    with pytest.raises(xc.InvalidArgumentError, match="cannot read list"):
        xc.Shape.of([[1], [2, 3]])
