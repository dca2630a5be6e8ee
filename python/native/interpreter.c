#include <sys/syscall.h>
#include <unistd.h>

#include "native.h"

typedef ls_python_object object;

/* From Python's stable ABI, which the interpreter supplies when it loads us. They are declared here
 * so that installing needs no Python headers, and one build serves every version. */
LS_BEGIN_DECLS
int PyGILState_Ensure(void);
void PyGILState_Release(int state);
int PyErr_CheckSignals(void);
void PyErr_Fetch(object **type, object **value, object **traceback);
void PyErr_Restore(object *type, object *value, object *traceback);
void PyErr_WriteUnraisable(object *context);
object *PyObject_CallMethod(object *self, const char *name, const char *format, ...);
int PyObject_IsTrue(object *value);
char *PyBytes_AsString(object *bytes);
ssize_t PyBytes_Size(object *bytes);
object *PyBytes_FromStringAndSize(const char *data, ssize_t size);
void Py_DecRef(object *value);
LS_END_DECLS

bool ls_python_is_handling_signals;

static _Thread_local struct {
    object *type;
    object *value;
    object *traceback;
} kept;

static bool is_main_thread(void) {
    return syscall(SYS_gettid) == getpid();
}

/* Takes the exception that is set. The first one stands. */
static void keep_exception(void) {
    if (kept.type == NULL) {
        PyErr_Fetch(&kept.type, &kept.value, &kept.traceback);
    } else {
        PyErr_WriteUnraisable(NULL);
    }
}

void ls_python_raise(void) {
    if (kept.type != NULL) {
        object *type = kept.type;
        kept.type = NULL;
        PyErr_Restore(type, kept.value, kept.traceback);
    }
}

/* ---- Hooks ---- */

/* Drops the result and the GIL. The library's own threads have no caller to raise to. */
static void end_hook(object *result, int state) {
    if (result == NULL && is_main_thread()) {
        keep_exception();
    } else if (result == NULL) {
        PyErr_WriteUnraisable(NULL);
    }
    Py_DecRef(result);
    PyGILState_Release(state);
}

static void on_note(const char *text, void *module) {
    int state = PyGILState_Ensure();
    end_hook(PyObject_CallMethod(module, "note", "y", text), state);
}

static bool is_interrupted(void *module) {
    (void)module;
    if (!is_main_thread() || ls_python_is_handling_signals) {
        return false;
    }
    int state = PyGILState_Ensure();
    ls_python_is_handling_signals = true;
    if (kept.type == NULL && PyErr_CheckSignals() != 0) {
        keep_exception();
    }
    ls_python_is_handling_signals = false;
    PyGILState_Release(state);
    return kept.type != NULL;
}

static bool thread_may_call(int thread_id, void *module) {
    int state = PyGILState_Ensure();
    object *answer = PyObject_CallMethod(module, "thread_may_call", "i", thread_id);
    bool may_call = answer == NULL || PyObject_IsTrue(answer) != 0;
    end_hook(answer, state);
    return may_call;
}

static void locate_call(char *text, size_t capacity, void *module) {
    int state = PyGILState_Ensure();
    object *site = PyObject_CallMethod(module, "locate_call", "n", (ssize_t)capacity - 1);
    if (site != NULL) {
        snprintf(text, capacity, "%s", PyBytes_AsString(site));
    }
    end_hook(site, state);
}

ls_status ls_python_set_hooks(object *module) {
    ls_comm_hooks hooks = *LS_OPTS(ls_comm_hooks, .user = module, .on_note = on_note,
                                   .is_interrupted = is_interrupted,
                                   .thread_may_call = thread_may_call, .locate_call = locate_call);
    return ls_comm_set_hooks(module == NULL ? NULL : &hooks);
}

/* ---- The store ---- */

static ls_status end_store_call(object *result, int state) {
    if (result == NULL) {
        keep_exception();
        ls_error_set(LS_ERR_SYSTEM, "the store raised an exception");
    }
    Py_DecRef(result);
    PyGILState_Release(state);
    return ls_error_code();
}

/* An empty value reads as an absent key, which is what it means to ls_group_from_store. */
static ls_status store_get(void *store, const char *key, ls_store_reply *reply) {
    int state = PyGILState_Ensure();
    object *value = PyObject_CallMethod(store, "read", "s", key);
    if (value != NULL && PyObject_IsTrue(value) == 1) {
        ls_store_answer(reply, PyBytes_AsString(value), (size_t)PyBytes_Size(value));
    }
    return end_store_call(value, state);
}

static ls_status store_set(void *store, const char *key, const void *value, size_t size) {
    int state = PyGILState_Ensure();
    object *bytes = PyBytes_FromStringAndSize(value, (ssize_t)size);
    return end_store_call(PyObject_CallMethod(store, "write", "sN", key, bytes), state);
}

ls_group *ls_python_join(object *store, int rank, int size, const ls_group_opts *opts) {
    ls_store *view = ls_store_from_callbacks(
        LS_OPTS(ls_store_callbacks, .get = store_get, .set = store_set), store);
    ls_group *group = ls_group_from_store(view, rank, size, opts);
    ls_store_destroy(view);
    return group;
}
