#include "draw/caption.h"

#include "ir/effects.h"
#include "support/arith.h"
#include "support/units.h"
#include "triton/launch.h"

enum { OPS_SHOWN = 3, WIDEST_OPS = 28 };

typedef struct CaptionWriter {
    Arena *arena;
    const Diagram *d;
    const DiagramBox *box;
    const Context *ctx;
    Caption caption;
    VEC(const SceneItem *) shown; // the members that the rows describe: one repetition's
} CaptionWriter;

const char *state_name(NodeState state) {
    static const char *const names[] = {
        [STATE_INVALID] = "invalid",     [STATE_PATH] = "path to invalid",
        [STATE_REPAIRED] = "repaired",   [STATE_REMOVED] = "removed",
        [STATE_SAVED] = "saved",         [STATE_RECOMPUTED] = "recomputed",
        [STATE_COPY_KEPT] = "copy kept", [STATE_IN_PLACE] = "in place",
    };
    return names[state];
}

static const SceneItem *member(const CaptionWriter *w, uint32_t i) {
    return &w->d->scene->items.items[w->box->members.items[i]];
}

static void add_row(CaptionWriter *w, RowKind kind, NodeState state, const char *text) {
    if (text && *text)
        VEC_PUSH(w->arena, w->caption.rows, (CaptionRow){kind, state, text});
}

static const char *op_title(Arena *arena, const Node *node) {
    if (node_is_launch(node))
        return launch_label(arena, node);
    const Op *op = node_called_op(node);
    return op_has(op, OP_CUSTOM) || !op_has(op, OP_KNOWN) ? op->packet : op->brief;
}

static const char *describe_type(const CaptionWriter *w, const Type *type) {
    if (type->kind == TYPE_UNKNOWN || type->kind == TYPE_NONE)
        return NULL;
    const char *text = type->kind == TYPE_TUPLE ? arena_printf(w->arena, "%u result%s", type->count,
                                                               type->count == 1 ? "" : "s")
                                                : type_brief(w->arena, w->ctx, type);
    int64_t bytes = type_bytes_hint(w->ctx, type);
    return bytes ? arena_printf(w->arena, "%s · %s", text, format_bytes(bytes).text) : text;
}

static const char *input_title(const SceneItem *item) {
    const Node *node = item->node;
    if (item->kind == ITEM_FROM_FORWARD || node->role == ROLE_SAVED)
        return "from the forward";
    if (node->op->code == OP_ATTR)
        return node->detail->subgraph ? "subgraph" : "constant";
    return node->role == ROLE_TANGENT  ? "tangent"
           : node->flags & NODE_STATIC ? "parameter"
                                       : "input";
}

// As mul_7 is of mul.
static bool is_numbered(const char *name, const char *stem) {
    const char *rest = text_starts(name, stem) ? name + strlen(stem) : NULL;
    return rest && (!*rest || (*rest == '_' && !rest[1 + strspn(rest + 1, "0123456789")]));
}

static void describe_node(CaptionWriter *w, const SceneItem *item) {
    const Node *node = item->node;
    const Value *key = node->op->code == OP_GETITEM ? value_at(&node->call->args, 1) : NULL;
    const char *title = item_is_source(item) ? input_title(item) : op_title(w->arena, node);
    if (value_text(key))
        title = arena_printf(w->arena, "result %s", key->text);
    else if (key && key->kind == VALUE_INT)
        title = arena_printf(w->arena, "result %lld", (long long)key->integer);
    bool says_op = is_numbered(node->name, title);
    add_row(w, ROW_TITLE, STATES, says_op ? node->name : title);
    Str target = item->kind == ITEM_INPUT ? node->detail->target : NULL;
    if (target && target != node->name)
        add_row(w, ROW_CODE, STATES, arena_printf(w->arena, "%s (%s)", node->name, target));
    else if (!says_op)
        add_row(w, ROW_CODE, STATES, node->name);
    add_row(w, ROW_DETAIL, STATES, describe_type(w, node->type));
    w->caption.is_input = item_is_source(item);
    const char *reason = w->caption.reason = item->remark ? item->remark->reason : NULL;
    w->caption.tooltip =
        arena_printf(w->arena, "%s%s%s%s%s", node->name, reason ? ": " : "", reason ? reason : "",
                     node->source ? "\n" : "", source_brief(w->arena, node->source));
}

// How much an op says about the box that holds it.
static int interest(const Node *node) {
    const Op *op = node_called_op(node);
    if (op->cost != COST_NONE || node_is_launch(node) ||
        op_has(op, OP_CUSTOM | OP_COLLECTIVE | OP_HIGHER_ORDER))
        return 4;
    if (op->code == OP_GETITEM || op_has(op, OP_SCALAR | OP_METADATA))
        return 0;
    return op_has(op, OP_IS_VIEW) || op->code == OP_CAST ? 1 : op_has(op, OP_POINTWISE) ? 2 : 3;
}

static bool says_more(const CaptionWriter *w, const Node *a, const Node *b) {
    if (interest(a) != interest(b))
        return interest(a) > interest(b);
    return type_bytes_hint(w->ctx, a->type) > type_bytes_hint(w->ctx, b->type);
}

// "3 mm, silu, mul + 9 more"
static const char *list_ops(const CaptionWriter *w) {
    Buf text = {.arena = w->arena};
    const char *listed[OPS_SHOWN];
    uint32_t n_listed = 0, counted = 0;
    for (int level = 4; level >= 0 && (level > 1 || !n_listed); level--) {
        for (uint32_t i = 0; i < w->shown.count && n_listed < OPS_SHOWN; i++) {
            const Node *node = w->shown.items[i]->node;
            const char *title = interest(node) == level ? op_title(w->arena, node) : NULL;
            for (uint32_t k = 0; title && k < n_listed; k++)
                title = text_is(title, listed[k]) ? NULL : title;
            if (!title || (n_listed && text.size + strlen(title) > WIDEST_OPS))
                continue;
            uint32_t count = 0;
            for (uint32_t k = i; k < w->shown.count; k++)
                count += text_is(op_title(w->arena, w->shown.items[k]->node), title);
            buf_puts(&text, n_listed ? ", " : "");
            if (count > 1)
                buf_printf(&text, "%s ", format_count(count).text);
            buf_puts(&text, title);
            listed[n_listed++] = title;
            counted += count;
        }
    }
    if (counted < w->shown.count)
        buf_printf(&text, " + %s more", format_count(w->shown.count - counted).text);
    return buf_text(&text);
}

// What the modules of all members have in common. A component in which only repetitions differ
// becomes a star.
static const char *common_module(const CaptionWriter *w) {
    const char *first = NULL, *other = NULL;
    size_t length = 0;
    for (uint32_t i = 0; i < w->shown.count; i++) {
        Str module = w->shown.items[i]->node->module;
        if (module) {
            length = first ? module_common_length(first, length, module) : strlen(module);
            first = first ? first : module;
        }
    }
    for (uint32_t i = 0;
         w->box->frame != NO_FRAME && i + w->box->n_followers < w->box->members.count; i++)
        if (!item_is_source(member(w, i)) && member(w, i)->node->module)
            other = member(w, i)->node->module;
    if (!length)
        return NULL;
    size_t same = other ? module_common_length(first, length, other) : length;
    size_t start = same ? same + 1 : 0, end = start;
    while (end < length && char_is_digit(first[end]))
        end++;
    if (end == start || (end < length && first[end] != '.'))
        return arena_strndup(w->arena, first, length);
    return arena_printf(w->arena, "%.*s*%.*s", (int)start, first, (int)(length - end), first + end);
}

// "model.py:64–67", with the function if its name says anything.
static const char *describe_lines(const CaptionWriter *w, const Source *lead) {
    if (!lead || !lead->file)
        return NULL;
    uint32_t low = lead->line, high = lead->line;
    bool elsewhere = false;
    Str function = NULL; // the last, which tends to be the caller of the others
    for (uint32_t i = 0; i < w->shown.count; i++) {
        const Source *source = w->shown.items[i]->node->source;
        elsewhere |= source && source->file != lead->file;
        if (source && source->file == lead->file) {
            function = source->function;
            low = source->line < low ? source->line : low;
            high = source->line > high ? source->line : high;
        }
    }
    const char *slash = strrchr(lead->file, '/');
    Buf text = {.arena = w->arena};
    buf_printf(&text, "%s:%u", slash ? slash + 1 : lead->file, low);
    if (high > low)
        buf_printf(&text, "–%u", high);
    if (elsewhere)
        buf_puts(&text, " and others");
    else if (function && !text_is(function, "forward") &&
             text.size + strlen(function) + strlen(" in ") <= WIDEST_ROW)
        buf_printf(&text, " in %s", function);
    return buf_text(&text);
}

// The largest value that goes on to another box; failing that, the last.
static const Node *result_of(const CaptionWriter *w) {
    const Node *result = VEC_LAST(w->shown)->node;
    int64_t most = 0;
    for (uint32_t i = 0; i < w->shown.count; i++) {
        const SceneItem *item = w->shown.items[i];
        int64_t bytes = type_bytes_hint(w->ctx, item->node->type);
        bool leaves = item->last_user != NO_ITEM &&
                      (&w->d->boxes.items[w->d->box_of[item->last_user]] != w->box ||
                       w->d->repetition[item->first_user] !=
                           w->d->repetition[item - w->d->scene->items.items]);
        if (leaves && bytes >= most) {
            result = item->node;
            most = bytes;
        }
    }
    return result;
}

static void describe_group(CaptionWriter *w) {
    const Node *lead = w->shown.items[0]->node, *first = lead, *last = VEC_LAST(w->shown)->node;
    if (item_is_source(w->shown.items[0])) {
        w->caption.is_input = true;
        add_row(w, ROW_TITLE, STATES,
                arena_printf(w->arena, "%s inputs", format_count(w->shown.count).text));
        add_row(w, ROW_CODE, STATES, arena_printf(w->arena, "%s … %s", first->name, last->name));
        return;
    }
    for (uint32_t i = 1; i < w->shown.count; i++) {
        const Node *node = w->shown.items[i]->node;
        if (node->source && (!lead->source || says_more(w, node, lead)))
            lead = node;
    }
    const char *title = common_module(w), *lines = describe_lines(w, lead->source);
    const char *span =
        first == last ? first->name : arena_printf(w->arena, "%s … %s", first->name, last->name);
    add_row(w, ROW_TITLE, STATES, title ? title : lines ? lines : span);
    add_row(w, ROW_CODE, STATES, lead->source ? lead->source->code : NULL);
    add_row(w, ROW_DETAIL, STATES, list_ops(w));
    const char *result = describe_type(w, result_of(w)->type);
    add_row(w, ROW_DETAIL, STATES, result ? arena_printf(w->arena, "→ %s", result) : NULL);
    w->caption.tooltip = arena_printf(w->arena, "%s%s%s", span, lead->source ? "\n" : "",
                                      source_brief(w->arena, lead->source));
}

// The calls of the first repetition; failing that its removed nodes, or its inputs.
static void choose_shown(CaptionWriter *w) {
    static const ItemKind kinds[] = {ITEM_CALL, ITEM_REMOVED, ITEM_INPUT, ITEM_FROM_FORWARD};
    for (size_t k = 0; k < COUNT_OF(kinds) && !w->shown.count; k++) {
        uint32_t repetition = 0;
        for (uint32_t i = 0; i + w->box->n_followers < w->box->members.count; i++) {
            uint32_t own = w->d->repetition[w->box->members.items[i]];
            if (member(w, i)->kind != kinds[k] || (w->shown.count && own != repetition))
                continue;
            repetition = own;
            VEC_PUSH(w->arena, w->shown, member(w, i));
        }
    }
}

typedef struct StateCount {
    uint32_t count, repetitions;
    int64_t bytes;
} StateCount;

// In a group, a view or an input that is saved or recomputed is not worth a word, as it is free.
static bool is_free(const CaptionWriter *w, const SceneItem *item, NodeState state) {
    return w->d->grouped && (state == STATE_SAVED || state == STATE_RECOMPUTED) && item->remark &&
           !item->bytes[state] && type_bytes_hint(w->ctx, item->node->type);
}

static StateCount tally(const CaptionWriter *w, NodeState state) {
    StateCount t = {0};
    Map seen = {0};
    for (uint32_t i = 0; i < w->box->members.count; i++) {
        const SceneItem *item = member(w, i);
        if (!item_is(item, state) || is_free(w, item, state))
            continue;
        t.count++;
        t.bytes = sat_add(t.bytes, item->bytes[state]);
        map_put(w->arena, &seen, w->d->repetition[w->box->members.items[i]], 1);
    }
    t.repetitions = seen.count;
    return t;
}

static const char *word_tag(const CaptionWriter *w, NodeState state, StateCount t, bool is_group) {
    Buf text = {.arena = w->arena};
    bool reads = is_group && state == STATE_SAVED && w->box->panel == 1;
    buf_puts(&text, reads ? "reads " : "");
    if (is_group || t.count > 1)
        buf_printf(&text, "%s ", format_count(t.count).text);
    if (state == STATE_PATH)
        buf_puts(&text, "on the path");
    else
        buf_puts(&text,
                 state == STATE_COPY_KEPT && t.count > 1 ? "copies kept" : state_name(state));
    const SceneItem *first = w->shown.items[0];
    int64_t own = is_group ? 0 : type_bytes_hint(w->ctx, first->node->type);
    if (t.bytes && t.bytes != own)
        buf_printf(&text, " · %s", format_bytes(t.bytes).text);
    if (own && !t.bytes && first->remark && (state == STATE_SAVED || state == STATE_RECOMPUTED))
        buf_puts(&text, ", at no cost");
    if (state == STATE_SAVED && is_group && !reads && w->caption.saved_share >= 0.01)
        buf_printf(&text, " · %d%%", (int)(100 * w->caption.saved_share + 0.5));
    if (w->box->frame != NO_FRAME && t.repetitions < w->d->frames.items[w->box->frame].count)
        buf_printf(&text, " (in %u of %u)", t.repetitions, w->d->frames.items[w->box->frame].count);
    return buf_text(&text);
}

static void add_states(CaptionWriter *w, bool is_group) {
    for (NodeState state = 0; state < STATES; state++) {
        StateCount t = tally(w, state);
        if (!t.count)
            continue;
        if (state == STATE_SAVED && w->d->scene->saved_bytes)
            w->caption.saved_share = (double)t.bytes / (double)w->d->scene->saved_bytes;
        // A group that lost some nodes still runs, and one that reads saved values saves none.
        bool shapes =
            !is_group || (state == STATE_REMOVED ? w->shown.items[0]->kind == ITEM_REMOVED
                                                 : state != STATE_SAVED || !w->box->panel);
        if (shapes && w->caption.state == STATES)
            w->caption.state = state;
        if (state != STATE_PATH || is_group)
            add_row(w, ROW_TAG, state, word_tag(w, state, t, is_group));
    }
}

static void add_outputs(CaptionWriter *w) {
    const SceneItem *returned = NULL;
    uint32_t count = 0;
    for (uint32_t i = 0; i < w->box->members.count; i++) {
        if (member(w, i)->output != NOT_RETURNED) {
            returned = member(w, i);
            count++;
        }
    }
    if (!returned)
        return;
    bool joint = w->d->scene->n_panels > 1 && !w->d->scene->module->forward;
    const char *noun = returned->gradient ? "gradient" : joint ? "forward output" : "output";
    add_row(w, ROW_TAG, STATES,
            count == 1 ? arena_printf(w->arena, "%s %u", noun, returned->output)
                       : arena_printf(w->arena, "%s %ss", format_count(count).text, noun));
}

Caption caption_box(Arena *arena, const Diagram *d, const DiagramBox *box) {
    CaptionWriter w = {arena, d, box, d->scene->module->ctx, {.state = STATES, .saved_share = -1}};
    choose_shown(&w);
    const SceneItem *first = w.shown.items[0];
    uint32_t telling = 1U << STATE_INVALID | 1U << STATE_PATH | 1U << STATE_REPAIRED;
    bool lone = box->members.count == 1 &&
                (item_is_source(first) || !first->node->source || first->states & telling);
    bool is_group = d->grouped && !lone;
    if (is_group)
        describe_group(&w);
    else
        describe_node(&w, first);
    add_states(&w, is_group);
    add_outputs(&w);
    if (box->hidden_neighbours)
        add_row(&w, ROW_DETAIL, STATES,
                arena_printf(arena, "+ %s not shown", format_count(box->hidden_neighbours).text));
    return w.caption;
}

const char *caption_frame(Arena *arena, const Diagram *d, uint32_t frame) {
    const Outline *o = d->outline;
    const RepeatedLayer *repeat = &o->repeats.items[d->frames.items[frame].repeat];
    Map modules = {0}; // by twin: a node of the first repetition
    for (NodeId n = repeat->start; n < repeat->end; n++) {
        if (!o->repetition[n])
            map_put(arena, &modules, o->twin[n], n);
        NodeId early =
            o->repetition[n] + 1 == repeat->count ? map_get(&modules, o->twin[n]) : NO_NODE;
        Str first = early == NO_NODE ? NULL : o->graph->nodes[early].module;
        Str last = o->graph->nodes[n].module;
        if (!first || !last)
            continue;
        size_t same = module_common_length(first, strlen(first), last), start = same ? same + 1 : 0;
        if (start < strlen(first) && start < strlen(last))
            return arena_printf(arena, "%.*s to %.*s (× %u)",
                                (int)(start + strcspn(first + start, ".")), first,
                                (int)strcspn(last + start, "."), last + start, repeat->count);
    }
    return arena_printf(arena, "repeated × %s", format_count(repeat->count).text);
}
