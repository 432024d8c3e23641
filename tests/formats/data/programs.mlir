// Programs for the importer's tests and fuzzer, separated by five dashes. jaxlib gives their expected results.
module @elementwise {
  func.func @main(%x: tensor<2x3xf32>, %n: tensor<2x3xi32>, %p: tensor<i1>, %w: tensor<3xi64>) -> (tensor<2x3xf32>, tensor<2x3xi1>, tensor<2x3x4xui8>, tensor<2x3xcomplex<f32>>, tensor<2x3xi32>, tensor<3xi64>) {
    %lo = stablehlo.constant dense<-5.0e-01> : tensor<f32>
    %hi = stablehlo.constant dense<[[1.5, 0x7F800000, 0.25], [2.0, 3.0, 4.0]]> : tensor<2x3xf32>
    %0 = stablehlo.clamp %lo, %x, %hi : (tensor<f32>, tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
    %1 = stablehlo.select %p, %0, %x : tensor<i1>, tensor<2x3xf32>
    %2 = stablehlo.reduce_precision %1, format = e5m2 : tensor<2x3xf32>
    %3 = stablehlo.compare LT, %2, %x, TOTALORDER : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xi1>
    %4 = stablehlo.bitcast_convert %n : (tensor<2x3xi32>) -> tensor<2x3x4xui8>
    %5 = stablehlo.complex %x, %2 : tensor<2x3xcomplex<f32>>
    %6 = chlo.conj %5 : tensor<2x3xcomplex<f32>> -> tensor<2x3xcomplex<f32>>
    %bytes = stablehlo.constant dense<"0x01000000FFFFFF7F03000080"> : tensor<3xi32>
    %7 = chlo.broadcast_add %n, %bytes : (tensor<2x3xi32>, tensor<3xi32>) -> tensor<2x3xi32>
    %8 = chlo.mulhi %7, %n : tensor<2x3xi32>, tensor<2x3xi32> -> tensor<2x3xi32>
    %big = stablehlo.constant dense<[-9223372036854775807, 81985529216486895, -3]> : tensor<3xi64>
    %9 = stablehlo.multiply %w, %big : tensor<3xi64>
    %10 = stablehlo.popcnt %9 : tensor<3xi64>
    %11 = chlo.is_pos_inf %hi : tensor<2x3xf32> -> tensor<2x3xi1>
    %12 = stablehlo.xor %3, %11 : tensor<2x3xi1>
    %13 = "chlo.constant_like"(%x) {value = 2.5 : f32} : (tensor<2x3xf32>) -> tensor<2x3xf32>
    %14 = stablehlo.add %2, %13 : tensor<2x3xf32>
    return %14, %12, %4, %6, %8, %10 : tensor<2x3xf32>, tensor<2x3xi1>, tensor<2x3x4xui8>, tensor<2x3xcomplex<f32>>, tensor<2x3xi32>, tensor<3xi64>
  }
}
// -----
module @movement {
  func.func @main(%x: tensor<2x3xf32>, %i: tensor<i32>, %k: tensor<2x4xi32>) -> (tensor<3x4x2xf32>, tensor<3x4xf32>, tensor<2x4xf32>, tensor<5x2x3xf32>, tensor<i32>, tensor<2x2xi32>) {
    %zero = stablehlo.constant dense<0.0> : tensor<f32>
    %0 = stablehlo.broadcast_in_dim %x, dims = [2, 0] : (tensor<2x3xf32>) -> tensor<3x4x2xf32>
    %1 = stablehlo.pad %x, %zero, low = [1, -1], high = [0, 3], interior = [0, 1] : (tensor<2x3xf32>, tensor<f32>) -> tensor<3x7xf32>
    %2 = stablehlo.slice %1 [0:3, 0:7:2] : (tensor<3x7xf32>) -> tensor<3x4xf32>
    %3 = stablehlo.reverse %2, dims = [0] : tensor<3x4xf32>
    %4 = stablehlo.dynamic_slice %x, %i, %i, sizes = [1, 2] : (tensor<2x3xf32>, tensor<i32>, tensor<i32>) -> tensor<1x2xf32>
    %5 = stablehlo.transpose %4, dims = [1, 0] : (tensor<1x2xf32>) -> tensor<2x1xf32>
    %6 = stablehlo.iota dim = 0 : tensor<2x1xf32>
    %7 = stablehlo.concatenate %5, %6, dim = 1 : (tensor<2x1xf32>, tensor<2x1xf32>) -> tensor<2x2xf32>
    %8 = stablehlo.dynamic_update_slice %3, %7, %i, %i : (tensor<3x4xf32>, tensor<2x2xf32>, tensor<i32>, tensor<i32>) -> tensor<3x4xf32>
    %9 = stablehlo.reshape %k : (tensor<2x4xi32>) -> tensor<2x4x1xi32>
    %10 = "stablehlo.gather"(%x, %9) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [1], operand_batching_dims = [0], start_indices_batching_dims = [0], start_index_map = [1], index_vector_dim = 2>, slice_sizes = array<i64: 1, 1>}> : (tensor<2x3xf32>, tensor<2x4x1xi32>) -> tensor<2x4xf32>
    %11 = stablehlo.tuple %x, %i : tuple<tensor<2x3xf32>, tensor<i32>>
    %12 = stablehlo.get_tuple_element %11[0] : (tuple<tensor<2x3xf32>, tensor<i32>>) -> tensor<2x3xf32>
    %13:2 = stablehlo.optimization_barrier %12, %i : tensor<2x3xf32>, tensor<i32>
    %14 = stablehlo.broadcast %13#0, sizes = [5] : (tensor<2x3xf32>) -> tensor<5x2x3xf32>
    %15 = stablehlo.get_dimension_size %x, dim = 1 : (tensor<2x3xf32>) -> tensor<i32>
    %values, %indices = chlo.top_k(%x, k = 2) : tensor<2x3xf32> -> (tensor<2x2xf32>, tensor<2x2xi32>)
    return %0, %8, %10, %14, %15, %indices : tensor<3x4x2xf32>, tensor<3x4xf32>, tensor<2x4xf32>, tensor<5x2x3xf32>, tensor<i32>, tensor<2x2xi32>
  }
}
// -----
module @deprecated {
  func.func @main(%x: tensor<2x3x4xf32>, %y: tensor<4x2xf32>, %k: tensor<2x5xi32>) -> (tensor<3x2xf32>, tensor<2x3x5xf32>, tensor<4xf32>) {
    %0 = stablehlo.einsum %x, %y, config = "bij,jb->ib" : (tensor<2x3x4xf32>, tensor<4x2xf32>) -> tensor<3x2xf32>
    %1 = "stablehlo.torch_index_select"(%x, %k) {dim = 2 : i64, batch_dims = 1 : i64} : (tensor<2x3x4xf32>, tensor<2x5xi32>) -> tensor<2x3x5xf32>
    %v = stablehlo.constant dense<[1.0, -2.0]> : tensor<2xf32>
    %2 = stablehlo.dot %y, %v : (tensor<4x2xf32>, tensor<2xf32>) -> tensor<4xf32>
    return %0, %1, %2 : tensor<3x2xf32>, tensor<2x3x5xf32>, tensor<4xf32>
  }
}
// -----
module @linear {
  func.func @main(%x: tensor<2x6x4xf32>, %k: tensor<4x3x2xf32>, %m: tensor<4x4xf32>, %v: tensor<4xf32>) -> (tensor<2x4x5xf32>, tensor<2x6x6xf32>, tensor<4x4xf32>, tensor<4x3xcomplex<f32>>, tensor<4x4xf32>) {
    %0 = stablehlo.convolution(%x, %k) dim_numbers = [b, 0, f]x[o, 0, i]->[b, f, 0], window = {stride = [2], pad = [[1, 2]], lhs_dilate = [2], rhs_dilate = [2], reverse = [false]} {batch_group_count = 1 : i64, feature_group_count = 2 : i64, precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]} : (tensor<2x6x4xf32>, tensor<4x3x2xf32>) -> tensor<2x4x5xf32>
    %1 = stablehlo.dot_general %x, %x, batching_dims = [0] x [0], contracting_dims = [2] x [2], precision = [DEFAULT, DEFAULT], algorithm = <lhs_precision_type = f32, rhs_precision_type = f32, accumulation_type = f32, lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 1, allow_imprecise_accumulation = false> : (tensor<2x6x4xf32>, tensor<2x6x4xf32>) -> tensor<2x6x6xf32>
    %a = stablehlo.constant dense<[[9.0, 1.0, 0.0, 2.0], [1.0, 8.0, 1.0, 0.0], [0.0, 1.0, 7.0, 1.0], [2.0, 0.0, 1.0, 6.0]]> : tensor<4x4xf32>
    %2 = stablehlo.cholesky %a, lower = true : tensor<4x4xf32>
    %3 = "stablehlo.triangular_solve"(%2, %m) {left_side = false, lower = true, unit_diagonal = false, transpose_a = #stablehlo<transpose TRANSPOSE>} : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
    %4 = stablehlo.fft %m, type = RFFT, length = [4, 4] : (tensor<4x4xf32>) -> tensor<4x3xcomplex<f32>>
    %5:3 = "stablehlo.batch_norm_training"(%m, %v, %v) {epsilon = 1.0e-03 : f32, feature_index = 1 : i64} : (tensor<4x4xf32>, tensor<4xf32>, tensor<4xf32>) -> (tensor<4x4xf32>, tensor<4xf32>, tensor<4xf32>)
    return %0, %1, %3, %4, %5#0 : tensor<2x4x5xf32>, tensor<2x6x6xf32>, tensor<4x4xf32>, tensor<4x3xcomplex<f32>>, tensor<4x4xf32>
  }
}
// -----
module @regions {
  func.func @main(%x: tensor<4x6xf32>, %k: tensor<4x6xi32>) -> (tensor<4xi32>, tensor<6xf32>, tensor<2x3xf32>, tensor<4x6xf32>, tensor<4x6xi32>, tensor<4x6xf32>, tensor<4x6xf32>) {
    %zero = stablehlo.constant dense<0.0> : tensor<f32>
    %none = stablehlo.constant dense<0> : tensor<i32>
    %0:2 = stablehlo.reduce(%x init: %zero), (%k init: %none) across dimensions = [1] : (tensor<4x6xf32>, tensor<4x6xi32>, tensor<f32>, tensor<i32>) -> (tensor<4xf32>, tensor<4xi32>)
     reducer(%a: tensor<f32>, %b: tensor<f32>) (%c: tensor<i32>, %d: tensor<i32>) {
      %larger = stablehlo.maximum %a, %b : tensor<f32>
      %sum = stablehlo.add %c, %d : tensor<i32>
      stablehlo.return %larger, %sum : tensor<f32>, tensor<i32>
    }
    %1 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<4x6xf32>, tensor<f32>) -> tensor<6xf32>
    %2 = "stablehlo.reduce_window"(%x, %zero) <{padding = dense<[[0, 1], [0, 0]]> : tensor<2x2xi64>, window_dilations = array<i64: 2, 1>, window_dimensions = array<i64: 2, 2>, window_strides = array<i64: 2, 2>}> ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %sum = func.call @sum(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      stablehlo.return %sum : tensor<f32>
    }) : (tensor<4x6xf32>, tensor<f32>) -> tensor<2x3xf32>
    %3 = "stablehlo.select_and_scatter"(%x, %2, %zero) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %first = stablehlo.compare GE, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
      stablehlo.return %first : tensor<i1>
    }, {
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %sum = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %sum : tensor<f32>
    }) {window_dimensions = array<i64: 2, 2>, window_strides = array<i64: 2, 2>} : (tensor<4x6xf32>, tensor<2x3xf32>, tensor<f32>) -> tensor<4x6xf32>
    %4:2 = "stablehlo.sort"(%x, %k) <{dimension = -1 : i64, is_stable = true}> ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>, %c: tensor<i32>, %d: tensor<i32>):
      %first = stablehlo.compare GT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
      stablehlo.return %first : tensor<i1>
    }) : (tensor<4x6xf32>, tensor<4x6xi32>) -> (tensor<4x6xf32>, tensor<4x6xi32>)
    %5 = "stablehlo.scatter"(%x, %0#1, %x) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %sum = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %sum : tensor<f32>
    }) : (tensor<4x6xf32>, tensor<4xi32>, tensor<4x6xf32>) -> tensor<4x6xf32>
    %6 = "stablehlo.map"(%x, %3) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %difference = stablehlo.subtract %a, %b : tensor<f32>
      stablehlo.return %difference : tensor<f32>
    }) {dimensions = array<i64: 0, 1>} : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<4x6xf32>
    return %0#1, %1, %2, %3, %4#1, %5, %6 : tensor<4xi32>, tensor<6xf32>, tensor<2x3xf32>, tensor<4x6xf32>, tensor<4x6xi32>, tensor<4x6xf32>, tensor<4x6xf32>
  }
  func.func private @sum(%a: tensor<f32>, %b: tensor<f32>) -> tensor<f32> {
    %0 = stablehlo.add %a, %b : tensor<f32>
    return %0 : tensor<f32>
  }
}
// -----
module @control {
  func.func @main(%x: tensor<3xf32>, %y: tensor<3xf32>, %unused: tensor<2xf16>) -> (tensor<3xf32>, tensor<3xf32>) {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %limit = stablehlo.get_dimension_size %x, dim = 0 : (tensor<3xf32>) -> tensor<i32>
    %0:2 = stablehlo.while(%i = %zero, %total = %x) : tensor<i32>, tensor<3xf32> attributes {a.note = "ignored"}
    cond {
      %more = stablehlo.compare LE, %i, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %next = stablehlo.add %i, %one : tensor<i32>
      %chosen = "stablehlo.case"(%i) ({
        stablehlo.return %y : tensor<3xf32>
      }, {
        %inner = stablehlo.multiply %total, %x : tensor<3xf32>
        stablehlo.return %inner : tensor<3xf32>
      }, {
        %inner = stablehlo.composite "my.difference" %total, %y {decomposition = @difference} : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>
        stablehlo.return %inner : tensor<3xf32>
      }) : (tensor<i32>) -> tensor<3xf32>
      stablehlo.return %next, %chosen : tensor<i32>, tensor<3xf32>
    }
    %done = stablehlo.compare GT, %0#0, %one : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %1:2 = "stablehlo.if"(%done) ({
      stablehlo.return %0#1, %x : tensor<3xf32>, tensor<3xf32>
    }, {
      stablehlo.return %x, %y : tensor<3xf32>, tensor<3xf32>
    }) : (tensor<i1>) -> (tensor<3xf32>, tensor<3xf32>)
    return %1#0, %1#1 : tensor<3xf32>, tensor<3xf32>
  }
  func.func private @difference(%a: tensor<3xf32>, %b: tensor<3xf32>) -> tensor<3xf32> {
    %0 = stablehlo.subtract %a, %b : tensor<3xf32>
    return %0 : tensor<3xf32>
  }
}
// -----
module @replicas attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func @main(%x: tensor<2x2xf32>, %state: tensor<2xui64>) -> (tensor<2x2xf32>, tensor<ui32>, tensor<5xui32>) {
    %0 = "stablehlo.all_reduce"(%x) <{replica_groups = dense<0> : tensor<1x1xi64>}> ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %sum = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %sum : tensor<f32>
    }) : (tensor<2x2xf32>) -> tensor<2x2xf32>
    %1 = "stablehlo.all_gather"(%0) <{all_gather_dim = 1 : i64, replica_groups = dense<[[0]]> : tensor<1x1xi64>}> : (tensor<2x2xf32>) -> tensor<2x2xf32>
    %2 = "stablehlo.all_to_all"(%1) <{concat_dimension = 0 : i64, replica_groups = dense<[[0]]> : tensor<1x1xi64>, split_count = 1 : i64, split_dimension = 1 : i64}> : (tensor<2x2xf32>) -> tensor<2x2xf32>
    %3 = "stablehlo.collective_permute"(%2) <{source_target_pairs = dense<[[0, 0]]> : tensor<1x2xi64>}> : (tensor<2x2xf32>) -> tensor<2x2xf32>
    %4 = "stablehlo.reduce_scatter"(%3) <{replica_groups = dense<[[0]]> : tensor<1x1xi64>, scatter_dimension = 0 : i64}> ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %sum = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %sum : tensor<f32>
    }) : (tensor<2x2xf32>) -> tensor<2x2xf32>
    %5 = stablehlo.replica_id : tensor<ui32>
    %next, %bits = stablehlo.rng_bit_generator %state, algorithm = THREE_FRY : (tensor<2xui64>) -> (tensor<2xui64>, tensor<5xui32>)
    return %4, %5, %bits : tensor<2x2xf32>, tensor<ui32>, tensor<5xui32>
  }
}
// -----
// From here on, jaxlib only parses.
module @effects {
  func.func @main(%first: !stablehlo.token, %x: tensor<2xf32>) -> (!stablehlo.token, tensor<2xf32>) {
    %0:3 = "stablehlo.infeed"(%first) <{infeed_config = ""}> : (!stablehlo.token) -> (tensor<2xf32>, tensor<i32>, !stablehlo.token)
    %1 = "stablehlo.outfeed"(%0#1, %0#2) <{outfeed_config = ""}> : (tensor<i32>, !stablehlo.token) -> !stablehlo.token
    %2 = "stablehlo.send"(%x, %1) <{channel_handle = #stablehlo.channel_handle<handle = 7, type = 1>}> : (tensor<2xf32>, !stablehlo.token) -> !stablehlo.token
    %3:2 = "stablehlo.recv"(%2) <{channel_handle = #stablehlo.channel_handle<handle = 8, type = 1>}> : (!stablehlo.token) -> (tensor<2xf32>, !stablehlo.token)
    %4 = stablehlo.after_all %3#1, %first : !stablehlo.token
    %zero = stablehlo.constant dense<0.0> : tensor<f32>
    %sizes = stablehlo.constant dense<2> : tensor<1xi64>
    %5 = stablehlo.rng %zero, %zero, %sizes, distribution = NORMAL : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<2xf32>
    %6 = stablehlo.custom_call @"a \22name\22"(%5) {backend_config = "caf\C3\A9\0A", has_side_effect = true} : (tensor<2xf32>) -> tensor<2xf32>
    %7 = chlo.lgamma %6 : tensor<2xf32> -> tensor<2xf32>
    return %4, %7 : !stablehlo.token, tensor<2xf32>
  }
}
// -----
module @quantised {
  func.func @main(%x: tensor<4x2xf32>) -> (tensor<4x2xf32>, tensor<4xi8>, tensor<4x2xf32>) {
    %scales = stablehlo.constant dense<[[1.5, -0.25], [0x38, 4.0]]> : tensor<2x2xf8E4M3FN>
    %0 = stablehlo.convert %x : (tensor<4x2xf32>) -> tensor<4x2xf8E4M3FN>
    %1 = stablehlo.dot_general %0, %scales, contracting_dims = [1] x [0] : (tensor<4x2xf8E4M3FN>, tensor<2x2xf8E4M3FN>) -> tensor<4x2xf32>
    %2 = stablehlo.convert %x : (tensor<4x2xf32>) -> tensor<4x2xi4>
    %3 = stablehlo.bitcast_convert %2 : (tensor<4x2xi4>) -> tensor<4xi8>
    %first = stablehlo.constant dense<1.0> : tensor<2xf32>
    %4:2 = chlo.scan(%x) inits (%first) dimension=0 attributes {is_associative = false, is_reverse = true} {
    ^bb0(%row: tensor<2xf32>, %carry: tensor<2xf32>):
      %next = stablehlo.subtract %row, %carry : tensor<2xf32>
      stablehlo.return %next, %next : tensor<2xf32>, tensor<2xf32>
    } : (tensor<4x2xf32>, tensor<2xf32>) -> (tensor<4x2xf32>, tensor<2xf32>)
    return %1, %3, %4#0 : tensor<4x2xf32>, tensor<4xi8>, tensor<4x2xf32>
  }
}
