// A back end: the stages that differ between kinds of processor.
#ifndef TEMPRA_BACKEND_BACKEND_H
#define TEMPRA_BACKEND_BACKEND_H

#include "emit/emitter.h"
#include "ir/rewrite.h"

typedef struct {
    // More optimisations, or NULL.
    Module *(*simplify)(const Module *module, const CompileOptions *options);
    // Gives each anchor a form, or spells it without one. Its data is the CompileOptions. That
    // spoils the graph for other targets, and for further optimisation.
    Rule *prepare;
    Module *(*share)(const Module *module); // Drops weights that the forms hold too. May be NULL.
    // Joins neighbouring kernels, before memory is planned.
    void (*join)(Plan *plan, const CompileOptions *options);
    // Refuses a finished plan that it cannot run, or gives it limits. May be NULL.
    void (*check)(Plan *plan, const CompileOptions *options);
    const Emitter *emitter;
} Backend;

const Backend *backend_of(const Target *target);

#endif
