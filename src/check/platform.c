// Probes a target once for all its cases, and answers their requirements.
#include "check/platform.h"

#include "base/text.h"
#include "session/device.h"

#include <string.h>

void platform_probe(Arena *arena, Platform *platform, const SessionOptions *options) {
    ask_device(arena, &platform->target, options);
    const tempra_target_info info = probe_target(arena, &platform->target, options);
    *(platform->target.tools->no_device && info.can_build ? &platform->no_device
                                                          : &platform->problem) = info.problem;
    platform->emulated = info.runner != NULL;
}

const char *platform_lack(Arena *arena, const Platform *platform, const char *requirement) {
    const Target *target = &platform->target;
    const struct {
        const char *name, *meaning;
        bool met;
    } known[] = {
        {"os", "an operating system", !target->cross.startup},
        {"threads", "threads", !target->cross.is_standalone},
        {"hardware", "real hardware, not an emulator", !platform->emulated},
        {"vectors", "vector instructions", target->lanes > 1},
        {"gpu", "a GPU target", target_is_gpu(target)},
    };
    Text choices = {.arena = arena};
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (strcmp(known[i].name, requirement) == 0)
            return known[i].met ? NULL : arena_printf(arena, "it requires %s", known[i].meaning);
        text_printf(&choices, "%s%s", i ? ", " : "", known[i].name);
    }
    for (const Feature *f = all_features; f->name; f++) {
        if (strcmp(f->name, requirement) == 0)
            return target->features & f->bit
                       ? NULL
                       : arena_printf(arena, "it requires the %s feature", f->name);
        text_printf(&choices, ", %s", f->name);
    }
    fail(arena_errors(arena), ERROR_INPUT, "unknown requirement '%s'; a case may require %s",
         printable(arena, requirement), text_string(&choices));
}
