// Everything that may surround a program without changing it: x * [1, 2] + [3, 4].
#loc1 = loc("x")
#note = {unknown.map = affine_map<(d0) -> (d0)>, list = [1 : i32, "}", @symbol, unit]}
!vector = tensor<2xf32>
module @jit_f attributes {jax.uses_shape_polymorphism = false, mhlo.num_partitions = 1 : i32, "quoted key" = #note} {
  sdy.mesh @mesh = <["a"=1]> {stablehlo.mesh = {axes = [{name = "a", size = 1 : i64}]}} loc(#loc)
  func.func private @declared(tensor<2xf32>) -> tensor<2xf32>
  func.func public @main(%arg0: !vector {mhlo.layout_mode = "default", mhlo.sharding = "{replicated}", sdy.sharding = #sdy.sharding<@mesh, [{"a"}]>} loc("x")) -> (tensor<2xf32> {jax.result_info = "result"}) {
    %0 = sdy.sharding_constraint %arg0 <@mesh, [{?}]> : tensor<2xf32> loc(#loc3)  // A comment with %0 and {.
    %1 = stablehlo.custom_call @Sharding(%0) {backend_config = "", mhlo.sharding = "{replicated}"} : (!vector) -> !vector
    %scale = stablehlo.constant dense_resource<weights> : tensor<2xf32> loc(fused["a":1:2, callsite(#loc1 at "b")])
    %shift = stablehlo.constant {unused = dense<[1, 2]> : tensor<2xi4>} dense<[
      3.0,  // The first.
      4.0
    ]> : tensor<2xf32>
    %2 = stablehlo.multiply %1,
        %scale {mhlo.frontend_attributes = {note = "a > b"}, other = #foo.bar<(1) -> <2>>}
        : tensor<2xf32>
    %3 = sdy.manual_computation(%2, %shift) in_shardings=[<@mesh, [{"a"}]>, <@mesh, [{}]>] out_shardings=[<@mesh, [{"a"}]>] manual_axes={"a"} (%a: tensor<2xf32>, %b: tensor<2xf32>) {
      %sum = stablehlo.add %a, %b : tensor<2xf32> loc(#loc3)
      sdy.return %sum : tensor<2xf32> loc(#loc3)
    } : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
    return %3 : tensor<2xf32> loc(#loc)
  } loc(#loc)
} loc(#loc)
#loc = loc(unknown)
#loc2 = loc("model (1).py":10:4 to :20)
#loc3 = loc("jit(f)/mul"(#loc2))

{-#
  dialect_resources: {
    builtin: {
      weights: "0x040000000000803F00000040"
    }
  }
#-}
