// The builder's simplifications: that they happen, and that they keep every value.
#include "ir/builder.h"
#include "lower_support.h"

static Value matrix(Builder *b, Size rows, Size columns) {
    return build_input(b, "x", TYPE_F32, SHAPE(rows, columns));
}

static void equal_nodes_merge_and_views_cancel(void) {
    Builder *b = builder_new(arena);
    const Size n = build_free_dim(b, "n", MAX_FREE_DIM);
    const Value x = matrix(b, n, fixed(6));
    assert_ptr_equal(build_unary(b, MAP_EXP, x), build_unary(b, MAP_EXP, x));
    assert_ptr_equal(build_move_axis(b, build_move_axis(b, x, 0, 1), 0, 1), x);
    assert_ptr_equal(build_reshape(b, build_reshape(b, x, SHAPE(size_times(n, 6))), x->shape), x);
    const Value reversed = build_slice_axis(b, x, 0, size_plus(n, -1), fixed(-1), n);
    assert_ptr_equal(build_slice_axis(b, reversed, 0, size_plus(n, -1), fixed(-1), n), x);
    const Value joined = build_concat(b, (Value[]){build_unary(b, MAP_NEG, x), x}, 2, 1);
    assert_ptr_equal(build_slice_axis(b, joined, 1, fixed(6), fixed(1), fixed(6)), x);
}

static void only_exact_identities_apply(void) {
    Builder *b = builder_new(arena);
    const Value x = matrix(b, fixed(2), fixed(3)), zero = build_real(b, TYPE_F32, 0);
    assert_ptr_equal(build_binary(b, MAP_MUL, x, build_real(b, TYPE_F32, 1)), x);
    assert_ptr_equal(build_binary(b, MAP_SUB, x, zero), x);
    assert_ptr_equal(build_cast(b, build_cast(b, x, TYPE_F64), TYPE_F32), x);
    // -0 + 0 is 0, NaN * 0 is NaN, and float16 rounds.
    assert_ptr_not_equal(build_binary(b, MAP_ADD, x, zero), x);
    assert_false(build_binary(b, MAP_MUL, x, zero)->known);
    assert_ptr_not_equal(build_cast(b, build_cast(b, x, TYPE_F16), TYPE_F32), x);
    assert_int_equal(build_binary(b, MAP_DIV, x, build_real(b, TYPE_F32, 8))->as.op, MAP_MUL);
    assert_int_equal(build_binary(b, MAP_DIV, x, build_real(b, TYPE_F32, 3))->as.op, MAP_DIV);
}

// Two casts in a row must give what each gives in turn, whether or not they are merged.
static void chains_of_casts_keep_their_values(void) {
    static const Type types[] = {TYPE_BOOL, TYPE_I4,  TYPE_U8,  TYPE_I8,     TYPE_I32,
                                 TYPE_U32,  TYPE_I64, TYPE_U64, TYPE_F8E5M2, TYPE_F16,
                                 TYPE_BF16, TYPE_F32, TYPE_F64};
    const Tensor reals = parse_tensor("float64[9] 0 1 -1 2.5 -129 300 16777217 -3e9 1e19");
    const size_t count = COUNT_OF(types);
    for (size_t i = 0; i < count * count * count; i++) {
        const Type first = types[i % count], second = types[i / count % count],
                   third = types[i / count / count];
        Arena *scratch = arena_child(arena);
        Builder *b = builder_new(scratch);
        const Value x = build_input(b, "x", first, SHAPE(fixed(reals.dims[0])));
        build_output(b, "y", build_cast(b, build_cast(b, x, second), third));
        Tensor given = tensor_new(scratch, first, 1, reals.dims);
        for (int64_t k = 0; k < reals.dims[0]; k++)
            tensor_set_real(&given, k, tensor_real(&reals, k));
        const Tensor *found = evaluate_module(scratch, b->module, &given, 0);
        for (int64_t k = 0; k < reals.dims[0]; k++) {
            const Scalar wanted =
                scalar_cast(third, second, scalar_cast(second, first, tensor_get(&given, k)));
            assert_true(tensor_real(found, k) == scalar_cast(TYPE_F64, third, wanted).f64);
        }
        arena_free(scratch);
    }
}

static void a_map_of_repeated_values_is_computed_once(void) {
    Builder *b = builder_new(arena);
    const Value x = matrix(b, fixed(1), fixed(3));
    const Value y = build_unary(b, MAP_EXP, build_broadcast(b, x, SHAPE(fixed(100), fixed(3))));
    assert_int_equal(y->primitive, PRIM_BROADCAST);
    assert_ptr_equal(y->inputs[0], build_unary(b, MAP_EXP, x));
}

static void a_free_dimension_may_broadcast_at_run_time(void) {
    Builder *b = builder_new(arena);
    const Value x = matrix(b, build_free_dim(b, "n", 9), fixed(1));
    build_output(b, "y",
                 build_binary(b, MAP_ADD, x, matrix(b, build_free_dim(b, "m", 9), fixed(1))));
    verify_module(b->module, "the test");
    assert_runs(b->module, "float32[1,1] 10; float32[2,1] 1 2", "float32[2,1] 11 12");
    assert_runs(b->module, "float32[2,1] 1 2; float32[1,1] 10", "float32[2,1] 11 12");
    assert_runs(b->module, "float32[1,1] 10; float32[0,1]", "float32[0,1]");
}

static void evenly_spaced_indices_become_a_slice(void) {
    Builder *b = builder_new(arena);
    const Value x = matrix(b, fixed(2), fixed(6));
    const Value even = build_constant(b, parse_tensor("int64[3] -1 3 1"), NULL);
    const Value beyond = build_constant(b, parse_tensor("int64[3] 2 4 6"), NULL);
    assert_int_equal(build_take(b, x, even, 1)->primitive, PRIM_SLICE);
    assert_int_equal(build_take(b, x, beyond, 1)->primitive, PRIM_GATHER);
}

static void folding_neither_widens_nor_swells_constants(void) {
    Builder *b = builder_new(arena);
    const Value small = build_constant(b, parse_tensor("float16[4] ramp"), NULL);
    assert_int_equal(build_cast(b, small, TYPE_F32)->primitive, PRIM_CONSTANT);
    assert_false(build_cast(b, build_constant(b, parse_tensor("float16[999] ramp"), NULL), TYPE_F32)
                     ->folded);
    assert_false(build_iota(b, fixed(1 << 30))->known);
}

// Arithmetic on sizes is done symbolically, and must give what the same maps give at run time.
static void symbolic_contents_agree_with_running(void) {
    static const MapOp maps[] = {MAP_ADD, MAP_SUB, MAP_MUL,   MAP_DIV,  MAP_REMAINDER, MAP_MODULO,
                                 MAP_MAX, MAP_MIN, MAP_EQUAL, MAP_LESS, MAP_AT_MOST};
    static const Type types[] = {TYPE_I64, TYPE_I32, TYPE_F32};
    for (size_t i = 0; i < COUNT_OF(maps) * COUNT_OF(types) * 4; i++) {
        const MapOp map = maps[i / 4 % COUNT_OF(maps)];
        const Type type = types[i / 4 / COUNT_OF(maps)];
        const int64_t left = i & 1 ? -4 : 0, right = i & 2 ? -2 : 1;
        Builder *b = builder_new(arena);
        const Size n = build_free_dim(b, "n", 99), m = build_free_dim(b, "m", 99);
        matrix(b, n, m);
        build_output(b, "y",
                     build_binary(b, map, build_size(b, type, size_plus(n, left)),
                                  build_size(b, type, size_plus(m, right))));
        for (int64_t point = 0; point < 40; point++) {
            const Tensor x = tensor_new(arena, TYPE_F32, 2, (int64_t[]){point / 5, point % 5});
            const Tensor *found = evaluate_module(arena, b->module, &x, 0);
            const Scalar a = scalar_cast(type, TYPE_I64, (Scalar){.i = x.dims[0] + left});
            const Scalar other = scalar_cast(type, TYPE_I64, (Scalar){.i = x.dims[1] + right});
            const double wanted =
                scalar_cast(TYPE_F64, found->type, map_apply(map, type, a, other)).f64;
            assert_true(isnan(wanted) ? isnan(tensor_real(found, 0))
                                      : tensor_real(found, 0) == wanted);
        }
    }
}

// A shape that is cast to a narrower type wraps or rounds, as any other integer does.
static void narrow_symbolic_contents_wrap_and_round(void) {
    Builder *b = builder_new(arena);
    const Size n = build_free_dim(b, "n", MAX_FREE_DIM);
    matrix(b, n, fixed(0));
    const Value wrapped =
        build_binary(b, MAP_MUL, build_size(b, TYPE_I32, n), build_integer(b, TYPE_I32, 1 << 30));
    build_output(b, "wrapped", build_cast(b, wrapped, TYPE_I64));
    assert_runs(b->module, "float32[5,0]", "int64[] 1073741824");
}

static void requirements_narrow_dimensions_or_wait_for_the_run(void) {
    Builder *b = builder_new(arena);
    const Size n = build_free_dim(b, "n", 99), m = build_free_dim(b, "m", 99);
    require_at_most(b, fixed(3), n, "too short");
    assert_int_equal(size_lowest(n), 3);
    assert_int_equal(b->module->node_count, 0);
    require_at_most(b, n, m, "too long");
    assert_int_equal(b->module->graph->nodes.items[0]->primitive, PRIM_REQUIRE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED(equal_nodes_merge_and_views_cancel),
        SANDBOXED(only_exact_identities_apply),
        SANDBOXED(chains_of_casts_keep_their_values),
        SANDBOXED(a_map_of_repeated_values_is_computed_once),
        SANDBOXED(a_free_dimension_may_broadcast_at_run_time),
        SANDBOXED(evenly_spaced_indices_become_a_slice),
        SANDBOXED(folding_neither_widens_nor_swells_constants),
        SANDBOXED(symbolic_contents_agree_with_running),
        SANDBOXED(narrow_symbolic_contents_wrap_and_round),
        SANDBOXED(requirements_narrow_dimensions_or_wait_for_the_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
