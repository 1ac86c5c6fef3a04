// Adding kernels to a source, once for each distinct text.
#include "emit/kernel.h"

#include <string.h>

const char *operand_type(Arena *arena, const Operand *operand) {
    const Buffer *buffer = operand->access.buffer;
    if (buffer->kind == BUFFER_COUNTER)
        return "int64_t ";
    return arena_printf(arena, "%s%s *", operand->written ? "" : "const ", c_type(buffer->type));
}

const char *kernel_title(Arena *arena, const Kernel *kernel) {
    return arena_printf(arena, "%s %s", kernel_kind(arena, kernel),
                        shape_text(arena, kernel->shape));
}

// Where lines were broken depends on how long the names in them were.
static const char *on_one_line(Arena *arena, const char *text) {
    char *line = arena_printf(arena, "%s", text), *end = line;
    for (; *text; text++)
        if (!strchr(" \n", *text) || !text[1] || !strchr(" \n", text[1]))
            *end++ = (char)(*text == '\n' ? ' ' : *text);
    *end = '\0';
    return line;
}

int add_kernel_text(KernelSet *set, Arena *scratch, const char *text, const char *title) {
    const char *key = on_one_line(scratch, text);
    const int *known = table_get(&set->by_text, key), number = (int)set->by_text.count;
    if (known)
        return *known;
    table_put(&set->by_text, key, arena_copy(set->arena, &number, sizeof number));
    Writer heading = {.text = {.arena = scratch}};
    comment(&heading, title);
    text_put(&set->text, heading.text.data);
    for (const char *mark; (mark = strchr(text, '@')); text = mark + 1 + (mark[1] == '#'))
        text_printf(&set->text, "%.*s%s%d", (int)(mark - text), text,
                    mark[1] == '#' ? "" : "kernel_", number);
    text_put(&set->text, text);
    return number;
}
