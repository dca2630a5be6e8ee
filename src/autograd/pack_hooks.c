/* The saver that calls a program's own pack and unpack. */
#include "autograd/saved.h"
#include "base/options.h"

typedef struct hooked_saver {
    ls__saver saver;
    ls_pack_hooks hooks;
} hooked_saver;

static void *pack(ls__saver *saver, ls_tensor *tensor, const ls__node *owner) {
    (void)owner;
    const ls_pack_hooks *hooks = &((hooked_saver *)saver)->hooks;
    return hooks->pack(tensor, hooks->user);
}

static ls_tensor *unpack(ls__saver *saver, void *packed) {
    const ls_pack_hooks *hooks = &((hooked_saver *)saver)->hooks;
    return hooks->unpack(packed, hooks->user);
}

static void release(ls__saver *saver, void *packed) {
    const ls_pack_hooks *hooks = &((hooked_saver *)saver)->hooks;
    if (hooks->release != NULL) {
        hooks->release(packed, hooks->user);
    }
}

/* Held by the scope alone, so it ends with the scope, while the saver lasts as graphs need it. */
typedef struct term {
    ls__object object;
    ls__saver *saver;
    ls__saver *enclosing;
} term;

static void end_term(void *object) {
    term *ended = object;
    ls__this_thread.saver = ended->enclosing;
    ls_release(ended->saver);
}

ls_status ls_scope_pack_saved(const ls_pack_hooks *given) {
    static const ls__saver_type type = {pack, unpack, release};
    ls_pack_hooks hooks = LS_DEFAULTS(ls_pack_hooks);
    if (ls__options_read("scope_pack_saved", &hooks, given) &&
        (hooks.pack == NULL || hooks.unpack == NULL)) {
        ls_error_set(LS_ERR_ARGUMENT, "scope_pack_saved: needs both pack and unpack");
    }
    hooked_saver *saver = ls__object_new(sizeof *saver, NULL);
    term *begun = ls__object_new(sizeof *begun, end_term);
    if (saver != NULL && begun != NULL) {
        saver->saver.type = &type;
        saver->hooks = hooks;
        begun->saver = ls_retain(saver);
        begun->enclosing = ls__this_thread.saver;
        ls__this_thread.saver = &saver->saver;
    }
    return ls_error_code();
}
