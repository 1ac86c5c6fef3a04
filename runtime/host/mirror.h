/* How a host, whose tensors are in its own memory, runs a model on a GPU: each is mirrored on the
   device. It follows cuda.h or opencl.h. The sessions of one library share one mirror, and
   take turns. */
#ifndef TEMPRA_RUNTIME_HOST_MIRROR_H
#define TEMPRA_RUNTIME_HOST_MIRROR_H

#include "kernels/common/state.h"
#include "runtime/host/host_calls.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    const HostModel *(*model)(void);
    const unsigned char *element_bytes; /* For each input, and then each output. */
    const char *const *failures;        /* For each place that can fail on the device. */
    DeviceMemory *buffers;              /* For the same tensors, and then the workspace. */
    size_t *capacities;
    int *error;
    char *log;
    int32_t *failure; /* The status word and the next, as they were last read. */
    int (*load)(HostCall *call, DeviceQueue queue);
    int (*run)(HostCall *call);
    void (*unload)(void);
    DeviceMemory *state_memory; /* This and the next are the state that a run is given, or NULL. */
    int64_t *state_words;
    size_t word_bytes;
    int only_appends; /* A run that fails on the device leaves the state's old contents whole. */
} Mirrored;

/* A stream's state on the device. It has the layout of the host's, whose words it leaves unused. */
typedef struct {
    DeviceMemory memory;
    size_t bytes;
    pid_t process;
    int has_changed; /* Since the host's was the same. */
} MirroredState;

typedef struct {
    int users;
    pid_t process; /* That has loaded the model, or 0. */
    Device device;
    const void *paused; /* The host's workspace for the forward pass that the device's holds. */
    char failure[1200];
} Mirror;

static Mirror mirror;

static pthread_mutex_t mirror_lock = PTHREAD_MUTEX_INITIALIZER;

static inline size_t mirror_bytes(const Mirrored *m, const HostModel *model, const HostCall *call,
                                  int index) {
    const int output = index - model->input_count;
    if (output == model->output_count)
        return call->workspace_needed;
    const HostTensor *tensor = output < 0 ? &model->inputs[index] : &model->outputs[output];
    size_t bytes = m->element_bytes[index];
    for (int i = 0; i < tensor->rank; i++)
        bytes *= (size_t)(output >= 0               ? call->shapes[output][i]
                          : tensor->axes[i].dim < 0 ? tensor->axes[i].size
                                                    : call->dims[tensor->axes[i].dim]);
    return bytes;
}

/* With guards, every buffer goes both ways with its dirt and its trailing guard. */
static inline int mirror_copy(const Mirrored *m, const HostModel *model, const HostCall *call,
                              int back) {
    const int count = model->input_count + model->output_count;
    int status = STATUS_OK;
    for (int i = 0; i <= count && status == STATUS_OK; i++) {
        const int output = i - model->input_count, forward = output < 0
                                                                 ? i < model->forward_inputs
                                                                 : output < model->forward_outputs;
        if (i < count && call->phase == HOST_FORWARD && !forward)
            continue;
        void *host = i == count   ? call->workspace
                     : output < 0 ? (void *)call->inputs[i]
                                  : call->outputs[output];
        const size_t bytes = mirror_bytes(m, model, call, i) + call->guard_bytes;
        if (!back && (!m->buffers[i] || m->capacities[i] < bytes)) {
            device_free(&m->buffers[i]);
            status = device_allocate(&mirror.device, &m->buffers[i], bytes ? bytes : 1,
                                     i == count   ? "the workspace"
                                     : output < 0 ? model->inputs[i].name
                                                  : model->outputs[output].name);
            m->capacities[i] = bytes;
        }
        const int wanted =
            i < count && back == (output >= 0) && !(call->phase == HOST_BACKWARD && forward);
        if (status == STATUS_OK && bytes && (wanted || call->guard_bytes))
            status = back ? device_read(&mirror.device, host, m->buffers[i], 0, bytes)
                          : device_write(&mirror.device, m->buffers[i], host, bytes);
    }
    return status;
}

static inline int mirror_load(const Mirrored *m, HostCall *call) {
    mirror.device.error = m->error;
    mirror.device.log = m->log;
    int status = device_open(&mirror.device);
    if (status)
        return status;
    status = m->load(call, mirror.device.queue);
    if (status)
        device_close(&mirror.device);
    mirror.process = status ? 0 : getpid();
    return status;
}

static inline void mirror_release(void *copy) {
    MirroredState *state = (MirroredState *)copy;
    if (state->process == getpid())
        device_free(&state->memory);
    free(state);
}

static inline int mirror_upload(HostCall *call) {
    MirroredState *state = (MirroredState *)calloc(1, sizeof *state);
    if (!state) {
        snprintf(mirror.device.log, DEVICE_LOG_BYTES, "the host is out of memory");
        return STATUS_DRIVER;
    }
    state->bytes = call->state_bytes;
    state->process = getpid();
    int status = device_allocate(&mirror.device, &state->memory, state->bytes, "the state");
    status =
        status ? status : device_write(&mirror.device, state->memory, call->state, state->bytes);
    if (status)
        mirror_release(state);
    else
        *call->state_copy = state;
    return status;
}

static inline int mirror_fetch(const Mirrored *m, void *host, MirroredState *state) {
    if (state->process != getpid())
        return STATUS_DRIVER;
    int status = STATUS_OK;
    pthread_mutex_lock(&mirror_lock);
    if (state->has_changed && state->bytes > m->word_bytes)
        status = device_read(&mirror.device, (char *)host + m->word_bytes, state->memory,
                             m->word_bytes, state->bytes - m->word_bytes);
    state->has_changed = status != STATUS_OK;
    pthread_mutex_unlock(&mirror_lock);
    return status;
}

/* Runs the model, and waits for what the device has to say. */
static inline int mirror_execute(const Mirrored *m, const HostModel *model, HostCall *call) {
    MirroredState *state = m->state_words ? (MirroredState *)*call->state_copy : NULL;
    if (state) {
        *m->state_memory = state->memory;
        memcpy(m->state_words, call->state, m->word_bytes);
        state->has_changed = 1;
    }
    m->failure[0] = 0;
    const int queued = m->run(call);
    const int status = queued ? queued
                              : device_read(&mirror.device, m->failure,
                                            m->buffers[model->input_count + model->output_count], 0,
                                            2 * sizeof *m->failure);
    /* The device goes on after a failure, so what it has written into the state is wrong. */
    const int went_wrong = status == STATUS_DRIVER || (!queued && m->failure[0]);
    if (state && went_wrong && !m->only_appends)
        ((int64_t *)call->state)[STATE_MARK] = 0;
    else if (state && !went_wrong)
        memcpy(call->state, m->state_words, m->word_bytes);
    return m->failure[0] ? host_failure(call, m->failure[0], m->failures[m->failure[1]]) : status;
}

static inline int mirror_turn(const Mirrored *m, const HostModel *model, HostCall *call) {
    if (mirror.process && mirror.process != getpid())
        return host_failure(call, STATUS_DRIVER, "a GPU cannot be used in a child of fork()");
    if (call->phase == HOST_BACKWARD && mirror.paused != call->workspace)
        call->phase = HOST_BOTH;
    mirror.paused = call->phase == HOST_FORWARD ? call->workspace : NULL;
    int status = mirror.process ? STATUS_OK : mirror_load(m, call);
    if (!status && m->state_words && !*call->state_copy)
        status = mirror_upload(call);
    status = status ? status : mirror_copy(m, model, call, 0);
    if (!status) {
        status = mirror_execute(m, model, call);
        /* Guards are checked after a failure too. */
        const int copied = !status || m->failure[0] ? mirror_copy(m, model, call, 1) : STATUS_OK;
        if (copied && !status && m->state_words)
            ((int64_t *)call->state)[STATE_MARK] = 0;
        status = copied ? copied : status;
    }
    if (status != STATUS_DRIVER)
        return status;
    snprintf(mirror.failure, sizeof mirror.failure, "%s (error %d)", m->log, *m->error);
    return host_failure(call, status, mirror.failure);
}

static inline int mirror_run(const Mirrored *m, HostCall *call) {
    pthread_mutex_lock(&mirror_lock);
    const int status = mirror_turn(m, m->model(), call);
    pthread_mutex_unlock(&mirror_lock);
    return status;
}

static inline void mirror_hold(const Mirrored *m, int change) {
    pthread_mutex_lock(&mirror_lock);
    mirror.users += change;
    if (!mirror.users && mirror.process == getpid()) {
        for (int i = 0; i <= m->model()->input_count + m->model()->output_count; i++)
            device_free(&m->buffers[i]);
        m->unload();
        device_close(&mirror.device);
        mirror.process = 0;
        mirror.paused = NULL;
    }
    pthread_mutex_unlock(&mirror_lock);
}

#endif
