from collections.abc import Callable, Iterable
from typing import TypeVar, TypeVarTuple

_Node = TypeVar("_Node")
_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")

def post_order(roots: Iterable[_Node], children: Callable[[_Node], Iterable[_Node]]) -> list[_Node]: ...
def without_collection(work: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result: ...
