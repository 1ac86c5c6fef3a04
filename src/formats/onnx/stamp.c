// Noticing that a model's files were written after it was read. They are mapped, not copied, so a
// write would show through, and a later build would take weights that the model never had.
#include "formats/onnx/model.h"

#include "base/text.h"

Digest onnx_stamp(const OnnxModel *model) {
    Hasher hasher = hasher_start();
    for (size_t i = 0; i < model->stamp_count; i++) {
        hasher_add(&hasher, model->stamps[i].file, sizeof model->stamps[i].file);
        hasher_add(&hasher, model->stamps[i].state, sizeof model->stamps[i].state);
    }
    return hasher_finish(&hasher);
}

void onnx_require_unchanged(Arena *arena, const OnnxModel *model) {
    for (size_t i = 0; i < model->stamp_count; i++)
        if (stamp_was_written(&model->stamps[i]))
            fail(arena_errors(arena), ERROR_INPUT,
                 "%s has changed since the model was opened; open it again",
                 printable(arena, model->stamps[i].path));
}

void onnx_give_back_pages(const OnnxModel *model) {
    for (size_t i = 0; i < model->stamp_count; i++)
        stamp_give_back_pages(&model->stamps[i]);
}
