// Axes of inputs that have one name but not always one size. Exporters write such names, and ONNX
// Runtime never compares the sizes. A session first takes each name at its word, which gives the
// fastest code. Inputs that disagree get a build in which those axes have names of their own.
#ifndef TEMPRA_API_NAMESAKES_H
#define TEMPRA_API_NAMESAKES_H

#include "api/api.h"

typedef struct Namesakes Namesakes;

// NULL if no name is shared, other than those whose size the options fix. State is sized by names,
// so a model with state has none either.
Namesakes *namesakes_find(Arena *arena, const Blueprint *blueprint);
// Gives them what to build from. All that it refers to must outlive them.
void namesakes_keep(Namesakes *namesakes, const Blueprint *blueprint);

// The blueprint with a name for each of those axes.
Blueprint namesakes_all_apart(Arena *arena, const Namesakes *namesakes, const Blueprint *blueprint);

bool namesakes_have_parted(const Namesakes *namesakes);

// The session itself, or one that it owns and that suits the run's inputs. `dispute` is then NULL,
// or says where they disagree. Safe from several threads at once.
const tempra_session *namesakes_choose(Arena *arena, const tempra_session *session, const Run *run,
                                       const char **dispute);

#endif
