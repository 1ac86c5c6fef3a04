// Which Tempra this is. The build writes the definitions.
#ifndef TEMPRA_SESSION_BUILD_ID_H
#define TEMPRA_SESSION_BUILD_ID_H

extern const char build_version[];
// A hash of src/ and kernels/, so that a changed Tempra never takes an older one's cache entries.
extern const char build_sources[];

#endif
