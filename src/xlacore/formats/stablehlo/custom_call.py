"""The translation of `custom_call`."""

from __future__ import annotations

from xlacore.formats import foreign
from xlacore.formats.mlir.values import Dictionary
from xlacore.formats.stablehlo import collectives
from xlacore.formats.stablehlo.application import Application, Translation
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.rules import bare_or_tuple


def _custom_call(op: Application) -> Instruction:
    attributes = op.attributes
    target = str(attributes.of(str, "$symbol", "call_target_name"))
    if target in collectives.CUSTOM_CALLS:
        return collectives.CUSTOM_CALLS[target](op)
    configs = [attributes.get(name) for name in ("backend_config", "mhlo.backend_config", "mhlo.attributes")]
    texts = [config.text if isinstance(config, Dictionary) else config for config in configs]
    call = foreign.CustomCall(
        target,
        op.operands,
        bare_or_tuple(op.result_types),
        next((text for text in texts if text and isinstance(text, str)), ""),
        attributes.of(bool, "has_side_effect", default=False),
        [op.scope.function(str(name)) for name in attributes.of(list, "called_computations", default=[])],
        attributes,
    )
    return op.scope.custom_calls.get(target, foreign.custom_call)(call)


TRANSLATIONS: dict[str, Translation] = {"custom_call": _custom_call}
