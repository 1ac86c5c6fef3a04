/* What host_fixture.c and the tests that drive it agree on. */
#ifndef TEMPRA_TESTS_HOST_FIXTURE_H
#define TEMPRA_TESTS_HOST_FIXTURE_H

enum { MOST_ROWS = 100, REFUSED_ROWS = 13 };

enum {
    MODE_GOOD,
    MODE_BAD_INDEX,
    MODE_PAST_OUTPUT,
    MODE_BEFORE_OUTPUT,
    MODE_PAST_WORKSPACE,
    MODE_CHANGE_INPUT,
    MODE_READ_DIRT,
    MODE_STRAY_OUTPUT,
    MODE_CRASH,
    MODE_HANG,
    MODE_HUNGRY, /* Wants a large workspace, but only ever asks for one more byte. */
    MODE_INSATIABLE
};

#endif
