// Finding an operator's row.
#include "ops/core/operators.h"

#include "formats/tflite/tflite.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const Family *const families[] = {
#define FAMILY(name) &name##_family,
#include "ops/core/families.def"
#undef FAMILY
};

// The versions of onnx 1.24.
static const struct {
    const char *domain;
    int newest;
} domains[] = {
    {"", 29},         {"ai.onnx.ml", 5},    {"ai.onnx.preview", 1}, {"ai.onnx.preview.training", 1},
    {"ai.tempra", 1}, {"com.microsoft", 1}, {TFLITE_DOMAIN, 1},     {TFLITE_CUSTOM_DOMAIN, 1},
};

// Rows of one name.
typedef struct Namesake {
    const Operator *row;
    const struct Namesake *next;
} Namesake;

const Operator *operator_at(size_t index) {
    for (size_t i = 0; i < COUNT_OF(families); index -= families[i++]->count)
        if (index < families[i]->count)
            return &families[i]->rows[index];
    return NULL;
}

int newest_opset(const char *domain) {
    for (size_t i = 0; i < COUNT_OF(domains); i++)
        if (strcmp(domains[i].domain, domain) == 0)
            return domains[i].newest;
    return 0;
}

Table operator_index(Arena *arena) {
    Table index = {.arena = arena};
    const Operator *row;
    for (size_t i = 0; (row = operator_at(i)); i++) {
        const Namesake entry = {row, table_get(&index, row->name)};
        table_put(&index, row->name, arena_copy(arena, &entry, sizeof entry));
    }
    return index;
}

const Operator *operator_find(const Table *index, const char *domain, const char *name,
                              int64_t opset, const char **reason) {
    bool known = false;
    for (const Namesake *entry = table_get(index, name); entry; entry = entry->next) {
        const Operator *row = entry->row;
        if (strcmp(operator_domain(row), domain) != 0)
            continue;
        known = true;
        if (opset >= row->first && opset <= (row->last ? row->last : newest_opset(domain)))
            return row;
    }
    if (known && !opset)
        *reason = "the model does not import its domain";
    else if (known)
        *reason = arena_printf(index->arena, "it is not part of opset %" PRId64, opset);
    else
        *reason = "";
    return NULL;
}

bool operator_understands(const Operator *row, int opset, const char *attribute) {
    // ONNX reserves names like "__x" for tools. consumed_inputs was a hint about reusing memory.
    if (strncmp(attribute, "__", 2) == 0 ||
        (!row->domain && opset < 6 && strcmp(attribute, "consumed_inputs") == 0))
        return true;
    for (const char *word = row->attributes; word && *word; word += strspn(word, " ")) {
        const size_t length = strcspn(word, " <");
        if (strncmp(word, attribute, length) == 0 && !attribute[length])
            return word[length] != '<' || opset < strtol(word + length + 1, NULL, 10);
        word += strcspn(word, " ");
    }
    return false;
}
