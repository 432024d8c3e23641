/* Lets any thread of jaxlib call a function that needs the GIL, at any time in the life of the process. */
#ifndef XLACORE_DOORS_H
#define XLACORE_DOORS_H

#include <Python.h>
#include <pthread.h>
#include <unistd.h>

#include "machine.h"

/* Called with the GIL and the door's number. */
static void *(*xla_inside)(int door, void *arguments);
/* Called instead once Python is shutting down. */
static void *(*xla_too_late)(int door);

/* Python ends a daemon thread that wants the GIL during shutdown, and unwinding jaxlib's frames would abort. */
static void xla_sleep_for_good(void *unused) {
    for (;;) pause();
}

static void *xla_call_with_gil(int door, void *arguments) {
    void *error;
    pthread_cleanup_push(xla_sleep_for_good, NULL);
    PyGILState_STATE state = PyGILState_Ensure();
    error = xla_inside(door, arguments);
    PyGILState_Release(state);
    pthread_cleanup_pop(0);
    return error;
}

/* jaxlib joins its own threads during shutdown, so none of them may be put to sleep. From Python's exit handlers on,
 * they free nothing, and the exit waits for those that are inside. */
static int64_t xla_is_exiting, xla_visitors;
static int (*xla_only_frees)(int door);

static void *xla_enter(int door, void *arguments) {
    if (!Py_IsInitialized()) return xla_too_late(door);
    if (PyGILState_GetThisThreadState()) return xla_call_with_gil(door, arguments);
    xla_add(&xla_visitors, 1);
    void *error = xla_load(&xla_is_exiting) && xla_only_frees(door) ? NULL : xla_call_with_gil(door, arguments);
    xla_add(&xla_visitors, -1);
    return error;
}

/* C has no closures, so each door is a function that knows its own number, written here in octal. */
#define XLA_EIGHT(F, n) F(n##0) F(n##1) F(n##2) F(n##3) F(n##4) F(n##5) F(n##6) F(n##7)
#define XLA_EACH_DOOR(F) XLA_EIGHT(F, 00) XLA_EIGHT(F, 01) XLA_EIGHT(F, 02) XLA_EIGHT(F, 03) XLA_EIGHT(F, 04)
#define XLA_DEFINE_DOOR(n) static void *xla_door##n(void *arguments) { return xla_enter(n, arguments); }
#define XLA_LIST_DOOR(n) (void *)xla_door##n,

XLA_EACH_DOOR(XLA_DEFINE_DOOR)
static void *const xla_doors[] = {XLA_EACH_DOOR(XLA_LIST_DOOR)};
enum { XLA_DOOR_COUNT = sizeof xla_doors / sizeof *xla_doors };

#endif
