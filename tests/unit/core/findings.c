// Replays what the fuzzers have found: testdata/fuzz/TARGET/*.
#include "tests/unit/harness.h"

#include "tests/fuzz/targets.h"

#include <glob.h>

Test(findings, none_comes_back, .timeout = 120) {
    size_t replayed = 0;
    for (const FuzzTarget *target = fuzz_targets; target->name; target++) {
        glob_t files = {0};
        glob(arena_printf(test_context()->arena, "testdata/fuzz/%s/*", target->name), 0, NULL,
             &files);
        for (size_t i = 0; i < files.gl_pathc; i++, replayed++) {
            Context *ctx = context_new();
            Bytes bytes;
            cr_assert_eq(file_read(ctx->arena, &ctx->diags, files.gl_pathv[i], &bytes), STATUS_OK);
            const char *problem = target->run(ctx, bytes);
            cr_expect_null(problem, "%s: %s", files.gl_pathv[i], problem);
            context_free(ctx);
        }
        globfree(&files);
    }
    cr_assert_gt(replayed, 0);
}
