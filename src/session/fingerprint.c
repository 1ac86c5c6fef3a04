// Remembering the hashes of large models.
#include "session/fingerprint.h"

#include "session/cache.h"

// Hashing this much takes about a millisecond.
enum { LEAST_REMEMBERED_BYTES = 1 << 20 };

static Digest hash_contents(const OnnxModel *model) {
    Hasher hasher = hasher_start();
    onnx_digest(model, &hasher);
    return hasher_finish(&hasher);
}

static Digest key_of(const OnnxModel *model) {
    Hasher hasher = hasher_start();
    hasher_add_string(&hasher, "fingerprint");
    hasher_add_string(&hasher, onnx_stamp(model).hex);
    // Machines may share a cache, and number their devices alike.
    for (size_t i = 0; i < model->stamp_count; i++)
        hasher_add_string(&hasher, model->stamps[i].path);
    if (model->stamps[0].mapping.data != model->bytes.data)
        hasher_add(&hasher, model->bytes.data, model->bytes.length);
    return hasher_finish(&hasher);
}

Digest model_fingerprint(Arena *parent, const OnnxModel *model) {
    // A file that has since been moved or removed may have been written first, under our mapping.
    if (!model->stamp_count || onnx_total_bytes(model) < LEAST_REMEMBERED_BYTES ||
        !stamps_hold(model->stamps, model->stamp_count))
        return hash_contents(model);
    Arena *arena = arena_child(parent);
    Cache *cache = cache_open(arena);
    const char *name = "fingerprint", *path = path_join(arena, cache_scratch(cache), name);
    const Digest key = key_of(model);
    const Bytes kept = cache_fetch(cache, &key, name) ? file_map_unlisted(arena, path) : (Bytes){0};
    Digest digest;
    if (kept.length == sizeof digest) {
        memcpy(&digest, kept.data, sizeof digest);
    } else {
        const bool has_settled = stamps_settle(model->stamps, model->stamp_count);
        digest = hash_contents(model);
        if (has_settled && stamps_hold(model->stamps, model->stamp_count)) {
            file_write(arena, path, &digest, sizeof digest);
            cache_store(cache, &key, name);
        }
    }
    arena_free(arena);
    return digest;
}
