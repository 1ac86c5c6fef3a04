// tempra inspect: what a model takes, holds and costs.
#include "cli/cli.h"

#include <stdio.h>
#include <string.h>

enum { WIDEST_COLUMN = 40 };

static void print_values(Arena *arena, const char *title, const tempra_value_summary *const *values,
                         size_t count) {
    int64_t width = 0;
    for (size_t i = 0; i < count; i++)
        width = max_int(width, (int64_t)strlen(printable(arena, values[i]->name)));
    printf("%s:%s\n", title, count ? "" : " none");
    for (size_t i = 0; i < count; i++)
        printf("  %-*s  %s\n", (int)min_int(width, WIDEST_COLUMN),
               printable(arena, values[i]->name), printable(arena, values[i]->type));
}

static void print_operators(Arena *arena, const tempra_summary *summary) {
    size_t nodes = 0;
    for (size_t i = 0; i < summary->operator_count; i++)
        nodes += summary->operators[i]->count;
    printf("Operators: %zu node%s\n", nodes, nodes == 1 ? "" : "s");
    for (size_t i = 0; i < summary->operator_count; i++)
        printf("  %6zu  %s\n", summary->operators[i]->count,
               printable(arena, summary->operators[i]->name));
}

static void print_costs(Arena *arena, const tempra_summary *summary) {
    printf("Target:     %s%s\n", printable(arena, summary->target),
           summary->is_library ? " (a saved library)" : "");
    if (!summary->is_library)
        printf("Work:       %s in %zu kernel%s\n", format_operations(arena, summary->operations),
               summary->kernel_count, summary->kernel_count == 1 ? "" : "s");
    if (!summary->is_library || summary->weights_bytes)
        printf("Weights:    %s\n", format_bytes(arena, summary->weights_bytes));
    printf("Workspace:  %s\n", format_bytes(arena, summary->workspace_bytes));
    for (size_t i = 0; i < summary->free_dim_count; i++)
        printf("%s%s", i ? ", " : "Free dimensions, counted above as 1: ",
               printable(arena, summary->free_dims[i]));
    if (summary->free_dim_count)
        puts(" (--dim NAME=N sets one)");
}

static void free_summary(void *summary) {
    tempra_summary_free(summary);
}

static int inspect(const Invocation *invocation) {
    Arena *arena = invocation->arena;
    tempra_summary *summary;
    check(arena, tempra_inspect(open_model(invocation), invocation->options, &summary));
    arena_defer(arena, free_summary, summary);
    print_values(arena, "Inputs", summary->inputs, summary->input_count);
    print_values(arena, "Outputs", summary->outputs, summary->output_count);
    if (!summary->is_library)
        print_operators(arena, summary);
    if (!summary->unsupported) {
        print_costs(arena, summary);
        return 0;
    }
    puts("Unsupported:");
    print_indented(2, summary->unsupported);
    return 1;
}

const Command inspect_command = {
    .name = "inspect",
    .summary = "show inputs, outputs, operators, work, memory and anything unsupported",
    .usage = "MODEL [OPTIONS]",
    .description = "Plans the model without building it, and prints a summary. The exit status is "
                   "1 if\nsomething in it is unsupported.",
    .example = "tempra inspect bert.onnx --dim batch=1 --dim sequence=128",
    .flags = {model_flags},
    .fewest_operands = 1,
    .most_operands = 1,
    .run = inspect};
