// Long sums in a product that has too few tiles to fill the device, as a late layer has at batch 1.
// Several groups then each take a part of the depth for the same tile, and store their sums. A
// second kernel adds those up in order, and runs the epilogue. So there are no atomics, and results
// are the same in every run. With free dimensions, each run works out the number of parts.
#include "backend/gpu/gpu.h"

#include "backend/gpu/product.h"
#include "target/hints.h"

bool is_split(const Kernel *kernel) {
    return is_scratch(&kernel->operands.items[kernel->operands.count - 1]);
}

static Size parts_in_run(Arena *arena, const Module *module, Extent e, GpuTile tile) {
    const Size tiles = size_mul(e.batch, size_mul(size_ceil_div(e.rows, fixed(tile.rows)),
                                                  size_ceil_div(e.columns, fixed(tile.columns))));
    if (size_overflowed(tiles) || size_highest(e.depth) < (int64_t)2 * GPU_SHORTEST_PART ||
        size_evaluate(size_values_new(arena, module->sizes, 1), tiles) > GPU_PROCESSORS / 2)
        return fixed(1);
    return size_max(size_min(size_div(fixed(GPU_PROCESSORS), size_max(tiles, fixed(1))),
                             size_div(e.depth, fixed(GPU_SHORTEST_PART))),
                    fixed(1));
}

Tiles choose_tiles(Arena *arena, const Module *module, const CompileOptions *options,
                   const Kernel *kernel, bool may_split) {
    const Extent e = product_extent(kernel);
    const bool is_fixed = shape_is_fixed(SHAPE(e.batch, e.rows, e.columns, e.depth));
    const int64_t rows =
        size_is_fixed(e.rows)
            ? e.rows.constant
            : size_evaluate(size_values_new(arena, module->sizes, LIKELY_IN_GRIDS), e.rows);
    const TileRequest request = {typical_size(e.batch),
                                 max_int(rows, typical_size(e.rows)),
                                 typical_size(e.columns),
                                 typical_size(e.depth),
                                 (int)type_bytes(sum_type(kernel->anchor->type)),
                                 may_split,
                                 wants_variant(options, "large_tiles")};
    int64_t parts;
    const GpuTile tile = gpu_tile(gpu_limits(options), request, &parts);
    return (Tiles){tile,
                   is_fixed || !may_split ? fixed(parts) : parts_in_run(arena, module, e, tile)};
}

static void split(Arena *scratch, Plan *plan, const CompileOptions *options, Kernel *kernel) {
    Arena *arena = plan->module->arena;
    const Tiles t = choose_tiles(scratch, plan->module, options, kernel, true);
    if (size_is(t.parts, 1) || size_is(runs_in_tiles(kernel), 0))
        return;
    const Extent e = product_extent(kernel);
    const int64_t most =
        size_highest(size_mul(shape_count(SHAPE(e.batch, e.rows, e.columns)),
                              fixed(min_int(size_highest(t.parts), GPU_PROCESSORS))));
    const int64_t count =
        min_int(max_int(most, 1), (int64_t)GPU_PROCESSORS * t.tile.rows * t.tile.columns);
    const Type type = sum_type(kernel->anchor->type);
    Buffer *buffer = NEW(arena, Buffer);
    *buffer = (Buffer){.kind = BUFFER_FIXED,
                       .type = type,
                       .bytes = fixed(count * (int64_t)type_bytes(type)),
                       .first = -1};
    PUSH(arena, &plan->buffers, buffer);
    const Access access = {buffer, fixed(0), NEW_ARRAY(arena, Size, kernel->shape.rank)};
    PUSH(arena, &kernel->operands,
         ((Operand){.access = access, .written = true, .part_bytes = buffer->bytes}));
}

void split_sums(Plan *plan, const CompileOptions *options) {
    for (size_t i = 0; i < plan->steps.count; i++) {
        Kernel *kernel = plan->steps.items[i].kernel;
        if (!kernel || !kernel->anchor ||
            ((const GpuForm *)kernel->anchor->form)->write != write_gpu_product)
            continue;
        Arena *scratch = arena_child(plan->module->arena);
        split(scratch, plan, options, kernel);
        arena_free(scratch);
    }
}
