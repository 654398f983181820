// The ways in which generated code names a graph's inputs.
#include "read/text/parser.h"

#include <strings.h>

// Dynamo's graphs open with `l_x_ = L_x_`: the node's name, then the argument's.
void add_alias(FxParser *p, Target target, Value value) {
    if (value.kind == VALUE_NODE && !p->inputs_added) {
        Node *input = &p->inputs.items[value.node];
        size_t length = str_length(input->name);
        if (!input->detail && line_length(target.name) >= length &&
            strncasecmp(input->name, target.name.text, length) == 0) {
            NodeDetail *detail = NEW(p->ctx->arena, NodeDetail, 1);
            detail->target = input->name;
            input->detail = detail;
            input->name = intern_line(p->ctx, target.name);
            p->hints.generated = true;
        }
    }
    bind(p, target.name, value);
}

static void describe_input(Node *input, Line comment) {
    if (line_starts(comment, "# ParamAOTInput") || line_starts(comment, "# BufferAOTInput"))
        input->flags |= NODE_STATIC;
}

// `primals_1: "f32[4]"` on its own declares the type of an input that is unpacked later.
void parse_declaration(FxParser *p, Target target) {
    if (p->inputs_added || !target.type) {
        skip_stray_line(p);
        return;
    }
    Node declared = {.name = intern_line(p->ctx, target.name), .type = target.type};
    if (*p->at == '#')
        describe_input(&declared, scan_line(p));
    map_put(p->arena, &p->declared_index, MAP_KEY(declared.name), p->declared.count);
    VEC_PUSH(p->arena, p->declared, declared);
}

// `a, b, = fx_pytree.tree_flatten_spec([primals, tangents], self._in_spec)` and `a, b, = args`
// name the real inputs, which replace the parameters.
bool parse_unpacking(FxParser *p) {
    p->at = p->statement;
    if (p->inputs_added || p->unpacked || (*p->at != '(' && !line_find(rest_of_line(p), "= ")))
        return false;
    p->depth = *p->at == '(' && !p->skipped; // may span lines
    Line text = scan_source(p, "=");
    p->depth = 0;
    Line rest = rest_of_line(p);
    bool flattens = line_find(rest, "tree_flatten") || line_find(rest, "tree_leaves") ||
                    line_find(rest, "_in_shuffle_graph");
    if (*p->at != '=' || (!flattens && (p->inputs.count != 1 ||
                                        !lookup(p, line_trim((Line){rest.text + 1, rest.end})))))
        return false;
    p->unpacked = true;
    p->hints.generated |= flattens;
    p->inputs.count = 0;
    p->names = (Map){0};
    p->at = text.text + (*text.text == '(');
    for (p->depth = 1; !p->failed && is_name_start(peek(p)); accept(p, ',')) {
        begin_statement(p);
        Target target = parse_target(p);
        Node *input = declare_input(p, target.name, target.type);
        uint32_t index = map_get(&p->declared_index, MAP_KEY(input->name));
        if (index != MAP_NONE) {
            input->type = p->declared.items[index].type;
            input->flags = p->declared.items[index].flags;
        }
    }
    p->at = rest.text + 1;
    scan_source(p, ";#");
    p->depth = 0;
    return true;
}

// The boxed calling convention: `args_iter = iter(args_list)`, `x = next(args_iter)`, ...
bool parse_boxed_input(FxParser *p, Target target) {
    if (p->inputs_added)
        return false;
    if (line_is(target.name, "args_iter") && accept_text(p, "iter(")) {
        p->inputs.count = 0;
        p->names = (Map){0};
        scan_line(p);
        return true;
    }
    if (!accept_text(p, "next(args_iter)"))
        return false;
    declare_input(p, target.name, target.type);
    return true;
}

void parse_signature(FxParser *p) {
    accept_text(p, "def forward(");
    p->depth = 1;
    if (!accept_text(p, "self"))
        fail_expected(p, "`self`");
    while (!p->failed && accept(p, ',')) {
        while (is_blank(*p->at))
            p->at++;
        if (*p->at == '#' && p->inputs.count)
            describe_input(&VEC_LAST(p->inputs), scan_line(p));
        if (peek(p) == ')')
            break;
        while (accept(p, '*') || accept(p, '/'))
            ;
        if (peek(p) == ',')
            continue;
        begin_statement(p);
        Target target = parse_target(p);
        if (!line_length(target.name))
            fail_expected(p, "a parameter");
        else
            declare_input(p, target.name, target.type);
        if (accept(p, '='))
            scan_source(p, ",#");
    }
    expect(p, ')');
    p->depth = 0;
    if (accept_text(p, "->"))
        scan_source(p, ":");
    expect(p, ':');
    p->hints.joint_signature = p->inputs.count >= 2 &&
                               text_is(p->inputs.items[0].name, "primals") &&
                               text_is(p->inputs.items[1].name, "tangents");
}
