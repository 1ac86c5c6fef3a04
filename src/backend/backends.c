// The table of back ends.
#include "backend/backend.h"

#include "backend/cpu/cpu.h"
#include "backend/gpu/gpu.h"
#include "backend/variants.h"

const Backend *backend_of(const Target *target) {
    static const Backend backends[] = {
        [BACKEND_CPU] = {simplify_for_cpu, prepare_for_cpu, share_tied_tables, join_for_cpu, NULL,
                         &c_emitter},
        [BACKEND_CUDA] = {NULL, prepare_for_gpu, NULL, join_for_gpu, check_for_gpu, &cuda_emitter},
        [BACKEND_OPENCL] = {NULL, prepare_for_gpu, NULL, join_for_gpu, check_for_gpu,
                            &opencl_emitter},
    };
    return &backends[target->backend];
}

// NULL past the last. Several forms may answer to one word.
static const char *variant_name(size_t index) {
    static const char *const others[] = {"threaded", "blocks", "turns", "large_tiles"};
    return index < COUNT_OF(others) ? others[index] : form_variant(index - COUNT_OF(others));
}

bool is_variant(const char *name) {
    size_t i = 0;
    while (variant_name(i) && strcmp(variant_name(i), name) != 0)
        i++;
    return variant_name(i) || is_candidate(name);
}

const char *variant_names(Arena *arena) {
    Text names = {.arena = arena};
    for (size_t i = 0; variant_name(i); i++)
        if (!strstr(text_string(&names), variant_name(i)))
            list_add(&names, "%s", variant_name(i));
    return names.data;
}
