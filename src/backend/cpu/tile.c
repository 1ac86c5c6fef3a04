// The cost of register tiles. At each step along the depth, a tile of 4 rows by 3 vectors issues 12
// multiply-adds, and loads 3 vectors of weights and 4 inputs. The larger count decides,
// but a microcontroller takes the sum of the two.
#include "backend/cpu/tile.h"

// These match the arrays of kernels/cpu/product.h. Eight row pointers still fit x86's registers.
enum { MOST_ROWS = 8, MOST_VECTORS = 8 };

// A tile keeps its sums, one row of weights and one broadcast input in registers. Helium takes the
// input from a general register. AArch64 keeps a vector of inputs for each row, and two of weights.
static int rows_that_fit(const Target *target, int vectors) {
    if (target->lanes == 1)
        return vectors <= 4 ? 4 : 1;
    if (target->instructions->by_lanes)
        return (int)min_int(MOST_ROWS, (target->registers - 2) / (vectors + 1));
    const int spare = target->registers - !target->instructions->helium - vectors;
    return (int)max_int(1, min_int(MOST_ROWS, spare / vectors));
}

// In multiply-adds, for one step. The small terms break ties: weights come from further away than
// inputs do, and the loop itself takes a little.
static double tile_cost(const Machine *machine, int64_t rows, int64_t vectors) {
    if (!rows || !vectors)
        return 0;
    if (!has_cache(machine))
        return (double)(rows * vectors) +
               machine->multiply_adds *
                   ((double)(rows + vectors) * machine->in_order.load + machine->in_order.branch);
    // Five to seven sums cannot hide the latency. Fewer are kept in several sets.
    const int64_t sums = rows * vectors > 4 ? max_int(rows * vectors, 9) : rows * vectors;
    return (double)max_int(sums, rows + vectors) + 0.25 * (double)vectors + 0.05 * (double)rows +
           0.5;
}

static double panel_cost(const Target *target, int64_t rows, int height, int64_t vectors) {
    const int64_t whole = rows / height;
    return (double)whole * tile_cost(&target->machine, height, vectors) +
           tile_cost(&target->machine, rows % height, vectors);
}

int tile_rows(const Target *target, int vectors, int64_t rows) {
    int best = rows_that_fit(target, vectors);
    for (int height = best - 1; height >= 1; height--)
        if (panel_cost(target, rows, height, vectors) < panel_cost(target, rows, best, vectors))
            best = height;
    return (int)max_int(min_int(best, rows), 1);
}

double row_step_cycles(const Target *target, int vectors, int64_t rows) {
    return panel_cost(target, rows, tile_rows(target, vectors, rows), vectors) /
           (double)max_int(rows, 1) / target->machine.multiply_adds;
}

bool suits_tiles(const Target *target, int vectors, int64_t columns) {
    const int64_t needed = max_int(ceil_div(columns, target->lanes), 1);
    const int width = vectors * target->lanes, panel = target->shared_panel;
    if (vectors > needed || vectors > MOST_VECTORS ||
        (target->lanes > 1 && vectors > target->registers / 2))
        return false;
    return vectors == needed || !panel || width % panel == 0 || panel % width == 0;
}

// A step of all the tiles in a panel. One that does not stay in the first cache is read again for
// each, which low tiles have too little arithmetic to hide. It should also leave room in the second
// for the inputs and for the next panel.
static double panel_cycles(const Target *target, int64_t rows, int height, int64_t vectors,
                           int64_t depth) {
    const Machine *machine = &target->machine;
    const double bytes = 4 * (double)vectors * target->lanes, panel = bytes * (double)depth;
    const double reading = !has_cache(machine) || 2 * panel <= (double)machine->l1_bytes ? 0
                           : 2 * panel <= (double)machine->l2_bytes ? bytes / machine->l2_rate
                                                                    : 2 * bytes / machine->l2_rate;
    const int64_t whole = rows / height, rest = rows % height;
    return (double)whole *
               overlapped(tile_cost(machine, height, vectors) / machine->multiply_adds, reading) +
           (rest ? overlapped(tile_cost(machine, rest, vectors) / machine->multiply_adds, reading)
                 : 0);
}

static double step_cycles(const Target *target, int64_t rows, int64_t depth, int64_t columns,
                          int vectors) {
    const int64_t needed = ceil_div(columns, target->lanes), whole = needed / vectors;
    const int height = tile_rows(target, vectors, rows);
    return (double)whole * panel_cycles(target, rows, height, vectors, depth) +
           panel_cycles(target, rows, height, needed % vectors, depth);
}

int tile_vectors(const Target *target, int64_t rows, int64_t depth, int64_t columns) {
    int best = 1;
    double least = 0;
    for (int vectors = 1; vectors <= MOST_VECTORS; vectors++) {
        if (!suits_tiles(target, vectors, columns))
            continue;
        // A narrower last panel doubles a kernel's code, and the time to build it. One row reads
        // each weight once, whatever its tile.
        const double cost = step_cycles(target, rows, rows > 1 ? depth : 0, columns, vectors) *
                            (ceil_div(columns, target->lanes) % vectors ? 1.015 : 1);
        if (vectors == 1 || cost < least) {
            best = vectors;
            least = cost;
        }
    }
    return best;
}

double product_cycles(const Target *target, int64_t rows, int64_t depth, int64_t columns) {
    const int vectors = tile_vectors(target, rows, depth, columns);
    return step_cycles(target, rows, 0, columns, vectors) * (double)depth;
}
