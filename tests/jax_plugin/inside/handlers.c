/* FFI handlers for test_ffi.py, against the header that jaxlib ships. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "xla/ffi/api/c_api.h"

#define ARGS(name, ...) (&(name##_Args){name##_Args_STRUCT_SIZE, NULL, __VA_ARGS__})

static XLA_FFI_Buffer *operand(XLA_FFI_CallFrame *frame) { return frame->args.args[0]; }
static XLA_FFI_Buffer *result(XLA_FFI_CallFrame *frame) { return frame->rets.rets[0]; }

static void *attribute(XLA_FFI_Attrs *attributes, const char *name, XLA_FFI_AttrType type) {
    for (int64_t k = 0; k < attributes->size; k++) {
        XLA_FFI_ByteSpan *key = attributes->names[k];
        if (key->len == strlen(name) && !memcmp(key->ptr, name, key->len) && attributes->types[k] == type)
            return attributes->attrs[k];
    }
    abort();
}

/* Reports its attributes and their types, as ten floats. */
XLA_FFI_Error *describe(XLA_FFI_CallFrame *frame) {
    XLA_FFI_Scalar *scale = attribute(&frame->attrs, "scale", XLA_FFI_AttrType_SCALAR);
    XLA_FFI_Array *sizes = attribute(&frame->attrs, "sizes", XLA_FFI_AttrType_ARRAY);
    XLA_FFI_ByteSpan *text = attribute(&frame->attrs, "text", XLA_FFI_AttrType_STRING);
    XLA_FFI_Scalar *flag = attribute(attribute(&frame->attrs, "more", XLA_FFI_AttrType_DICTIONARY), "flag", 3);
    float facts[] = {
        scale->dtype == XLA_FFI_DataType_F32, *(float *)scale->value,
        sizes->dtype == XLA_FFI_DataType_S32, sizes->size, ((int32_t *)sizes->data)[2],
        text->len, (unsigned char)text->ptr[1],
        flag->dtype == XLA_FFI_DataType_PRED && *(char *)flag->value,
        operand(frame)->dtype == XLA_FFI_DataType_BF16, operand(frame)->dims[1],
    };
    memcpy(result(frame)->data, facts, sizeof facts);
    return NULL;
}

/* Adds to each float its place in memory. */
XLA_FFI_Error *add_places(XLA_FFI_CallFrame *frame) {
    int64_t count = 1;
    for (int64_t axis = 0; axis < operand(frame)->rank; axis++) count *= operand(frame)->dims[axis];
    for (int64_t k = 0; k < count; k++) ((float *)result(frame)->data)[k] = ((float *)operand(frame)->data)[k] + k;
    return NULL;
}

XLA_FFI_Error *mark_if_aliased(XLA_FFI_CallFrame *frame) {
    ((float *)result(frame)->data)[0] = operand(frame)->data == result(frame)->data;
    return NULL;
}

static void *refuse(void *argument) {
    XLA_FFI_CallFrame *frame = argument;
    XLA_FFI_Error *error = frame->api->XLA_FFI_Error_Create(ARGS(XLA_FFI_Error_Create, "not today", 3));
    return frame->api->XLA_FFI_Future_SetError(ARGS(XLA_FFI_Future_SetError, frame->future, error));
}

XLA_FFI_Error *fail_on_another_thread(XLA_FFI_CallFrame *frame) {
    XLA_FFI_Future_Create_Args *args = ARGS(XLA_FFI_Future_Create, NULL);
    frame->api->XLA_FFI_Future_Create(args);
    frame->future = args->future;
    pthread_t thread;
    pthread_create(&thread, NULL, refuse, frame);
    pthread_detach(thread);
    return NULL;
}

int live_counters;
XLA_FFI_TypeId counter_id;

static void free_counter(void *counter) {
    live_counters--;
    free(counter);
}

XLA_FFI_TypeInfo counter_info = {XLA_FFI_TypeInfo_STRUCT_SIZE, NULL, free_counter};

XLA_FFI_Error *make_counter(XLA_FFI_CallFrame *frame) {
    live_counters++;
    void *counter = calloc(1, sizeof(int32_t));
    return frame->api->XLA_FFI_State_Set(ARGS(XLA_FFI_State_Set, frame->ctx, frame->stage, &counter_id, counter));
}

XLA_FFI_Error *count(XLA_FFI_CallFrame *frame) {
    XLA_FFI_State_Get_Args *args = ARGS(XLA_FFI_State_Get, frame->ctx, XLA_FFI_ExecutionStage_INSTANTIATE, &counter_id);
    XLA_FFI_Error *error = frame->api->XLA_FFI_State_Get(args);
    if (!error) *(int32_t *)result(frame)->data = ++*(int32_t *)args->state;
    return error;
}
