// What the public functions share: their handles, and the step from unwinding to error values.
#ifndef TEMPRA_API_API_H
#define TEMPRA_API_API_H

#include "base/uses.h"
#include "formats/onnx/model.h"
#include "session/specialise.h"
#include "tempra.h"

// A session that builds as it runs holds on to its model and options. Options only ever add to
// their arena, so a copy of their fields stays valid.
struct tempra_options {
    _Atomic int holders;
    Arena *arena;
    CompileOptions compile; // The name and the target's name are NULL, and threads 0, until set.
    SessionOptions session;
    bool shared;
    const char *needs_onnx; // The last option set that a saved library cannot honour, or NULL.
    FileUses *files;        // Those that were read for it.
};

struct tempra_model {
    _Atomic int holders;
    Arena *arena;
    const char *name;      // The default for --name.
    const OnnxModel *onnx; // NULL for a saved library.
    const char *library;
    bool borrowed;      // The bytes are the caller's, and may go with the model.
    const char *folder; // Of their external data, or NULL.
    FileUses *files;    // Those that it was read from.
    tempra_model_info info;
};

struct tempra_session {
    Arena *arena;
    const Session *session;      // NULL if it is deferred,
    const char *reason;          // and then why.
    Specialiser *specialiser;    // NULL if `session` serves every input.
    struct Namesakes *namesakes; // NULL unless axes of its inputs share a name.
    tempra_session_info info;
};

// What a session is built from. The options have their defaults filled in.
typedef struct {
    const OnnxModel *onnx;
    CompileOptions compile;
    SessionOptions session;
} Blueprint;

// A handle that owns the arena. All that the blueprint refers to must outlive it.
tempra_session *api_open_blueprint(Arena *arena, const Blueprint *blueprint);

// Runs body(arena, data) in a new root arena, which carries its own Errors, and then frees it.
tempra_error *api_call(void (*body)(Arena *arena, void *data), void *data);
// The same for a function that returns a handle, which then owns the arena. `result` is the address
// of the caller's pointer, and gets NULL after a failure.
tempra_error *api_make(void *(*make)(Arena *arena, void *data), void *data, void *result);
// Runs body(data), which works in the arena of an existing handle.
tempra_error *api_attempt(Arena *arena, void (*body)(void *data), void *data);

// The failure that `errors` holds, as a value.
tempra_error *api_error(const Errors *errors);

// A copy for tempra_text_free().
char *api_text(Arena *arena, const char *text);

// A public struct that is freed by api_result_free(), together with its root arena.
void *api_result(Arena *arena, size_t bytes);
void api_result_free(void *result);

// A run, with the build that suits its inputs. `outputs` may be NULL.
tempra_error *api_perform(const tempra_session *session, Run *run, tempra_tensors **outputs);

// `options`, or the defaults if that is NULL.
const tempra_options *api_options(const tempra_options *options);
// The options with every default filled in.
CompileOptions api_compile_options(Arena *arena, const tempra_options *options, const char *name);
// The same, with the state that the model itself declares.
CompileOptions api_model_options(Arena *arena, const tempra_options *options,
                                 const OnnxModel *model, const char *name);

// Until the arena is freed, nothing may replace the files of the options, or of the model if there
// is one, nor any other that is read.
void api_guard_files(Arena *arena, const tempra_model *model, const tempra_options *options);

// Loads a saved library, after refusing options that only a new build could honour.
Session *api_load_library(Arena *arena, const tempra_model *model, const tempra_options *options);

#endif
