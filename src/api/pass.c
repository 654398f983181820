// A user's passes, from the host program or a plugin, wrapped so that they run like any other.
#include "api/handle.h"

#include <dlfcn.h>

typedef struct UserPass {
    Pass pass; // first, so that the manager's Pass leads back here
    graphopt_module *handle;
    graphopt_pass run;
    void *user;
} UserPass;

static Status run_user_pass(const Graph *g, Arena *scratch, const Graph **result) {
    const UserPass *own = g->module->running;
    graphopt_editor editor = {own->handle, scratch, g,
                              .edits = NEW(scratch, const struct Edit *, g->count)};
    graphopt_status status = own->run(own->user, (const graphopt_graph *)g, &editor);
    if (own->handle->out_of_memory || status == GRAPHOPT_NO_MEMORY)
        arena_out_of_memory(scratch);
    status = editor.misused ? GRAPHOPT_BAD_INPUT : status;
    if (status == GRAPHOPT_OK && editor.changed)
        *result = editor_apply(&editor);
    graph_free(editor.draft.to);
    if (status == GRAPHOPT_OK)
        return STATUS_OK;
    node_diag(g, NO_NODE, SEVERITY_ERROR, "pass-failed", "pass '%s' failed", own->pass.name);
    return status == GRAPHOPT_BAD_INPUT ? STATUS_BAD_INPUT : STATUS_FINDING;
}

static Status add_pass(graphopt_module *handle, void *arguments) {
    Context *home = handle->home;
    Diags *diags = &handle->ctx->diags;
    UserPass *own = NEW_COPY(home->arena, UserPass, arguments, 1);
    Str name = own->pass.name = intern(home, own->pass.name);
    if (!own->run || !name || !*name || strpbrk(name, " ,{}"))
        return diag_bad_input(
            diags, NOWHERE, "usage",
            "a pass needs a function, and a name without spaces, commas or braces");
    const Pass *other;
    for (uint32_t i = 0; (other = pipeline_pass(handle->pipeline, i)); i++)
        if (text_is(other->name, name))
            return diag_bad_input(diags, NOWHERE, "usage", "there is a pass '%s' already", name);
    own->pass.summary =
        arena_printf(home->arena, "from %s", handle->plugin ? handle->plugin : "the host program");
    VEC_PUSH(home->arena, handle->pipeline->extra_passes, &own->pass);
    return STATUS_OK;
}

graphopt_status graphopt_add_pass(graphopt_module *module, const char *name, unsigned flags,
                                  graphopt_pass pass, void *user) {
    UserPass own = {{name, .rewrite = run_user_pass, .uses_algebra = flags & GRAPHOPT_PASS_TRUSTED,
                     .external = true},
                    module,
                    pass,
                    user};
    return api_guard(module, add_pass, &own);
}

// The library stays loaded: other modules may use it too.
static Status load_plugin(graphopt_module *handle, void *argument) {
    const char *path = argument ? argument : "";
    Context *ctx = handle->ctx;
    // Given a bare name, dlopen would search the system's folders instead of the current one.
    void *library =
        dlopen(strchr(path, '/') ? path : arena_printf(ctx->arena, "./%s", path), RTLD_NOW);
    if (!library)
        return diag_bad_input(&ctx->diags, NOWHERE, "bad-plugin", "cannot load a plugin: %s",
                              dlerror());
    __typeof__(graphopt_plugin_init) *init;
    *(void **)&init = dlsym(library, "graphopt_plugin_init");
    const char *outer = handle->plugin;
    handle->plugin = path;
    graphopt_status status = init ? init(handle) : GRAPHOPT_BAD_INPUT;
    handle->plugin = outer;
    if (handle->out_of_memory)
        arena_out_of_memory(ctx->arena);
    if (status == GRAPHOPT_OK)
        return STATUS_OK;
    return diag_bad_input(&ctx->diags, NOWHERE, "bad-plugin", "cannot load a plugin: %s: %s", path,
                          init ? "its graphopt_plugin_init failed"
                               : "it has no graphopt_plugin_init");
}

graphopt_status graphopt_load_plugin(graphopt_module *module, const char *path) {
    return api_guard(module, load_plugin, (void *)path);
}
