// Trains the model of gpt.py with no Python: `gpt` is its loss and gradients, `adamw` its
// optimizer.
//
//     train_gpt TEXT WEIGHTS.safetensors TRAINED.safetensors [STEPS [BATCH]]
#include "adamw.h"
#include "gpt.h"

#include <cjson/cJSON.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CUDA(call) require_success(call, #call)

enum { N_FIELDS = gpt_field_count + adamw_field_count };

static graphopt_field fields[N_FIELDS];
static void *memory[N_FIELDS];

static void require(int ok, const char *what, const char *why) {
    if (ok)
        return;
    fprintf(stderr, "train_gpt: %s: %s\n", what, why);
    exit(1);
}

static void require_success(cudaError_t error, const char *what) {
    require(error == cudaSuccess, what, cudaGetErrorString(error));
}

static char *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    require(file && fseek(file, 0, SEEK_END) == 0, path, "cannot open it");
    char *data = malloc((*size = (size_t)ftell(file)) + 1);
    rewind(file);
    require(data && fread(data, 1, *size, file) == *size, path, "cannot read it");
    fclose(file);
    return data;
}

static int find_field(const char *name) {
    int i = 0;
    while (i < N_FIELDS && strcmp(fields[i].name, name) != 0)
        i++;
    require(i < N_FIELDS, name, "the model has no such tensor");
    return i;
}

// Fields with one name share their memory, which starts as zeros.
static void allocate(int i, void *inputs, void *outputs) {
    const graphopt_field *field = &fields[i];
    int first = find_field(field->name);
    if (first < i) {
        require(fields[first].bytes == field->bytes, field->name, "the graphs differ on its size");
        memory[i] = memory[first];
    } else if (field->role != GRAPHOPT_FIELD_VIEW) {
        CUDA(cudaMalloc(&memory[i], field->bytes));
        CUDA(cudaMemset(memory[i], 0, field->bytes));
    }
    char *owner = field->role == GRAPHOPT_FIELD_INPUT ? inputs : outputs;
    memcpy(owner + field->offset, &memory[i], sizeof *memory);
}

// A safetensors file is the length of a JSON header, that header, and the tensors' bytes. This
// copies each tensor from the file's image to the device, or back.
static void exchange_weights(const char *path, char *image, size_t size, int to_device) {
    uint64_t length = 0;
    memcpy(&length, image, size < sizeof length ? 0 : sizeof length);
    require(length && length <= size - sizeof length, path, "not a safetensors file");
    cJSON *header = cJSON_ParseWithLength(image + sizeof length, length), *entry;
    require(cJSON_IsObject(header), path, "not a safetensors file");
    int missing = 0;
    for (int i = 0; i < gpt_field_count; i++)
        missing += strncmp(fields[i].name, "model_", strlen("model_")) == 0;
    cJSON_ArrayForEach(entry, header) {
        if (strcmp(entry->string, "__metadata__") == 0)
            continue;
        char name[256];
        snprintf(name, sizeof name, "model_%s", entry->string);
        for (char *dot; (dot = strchr(name, '.'));)
            *dot = '_';
        int i = find_field(name);
        const char *dtype = cJSON_GetStringValue(cJSON_GetObjectItem(entry, "dtype"));
        const cJSON *span = cJSON_GetObjectItem(entry, "data_offsets");
        double start = cJSON_GetNumberValue(cJSON_GetArrayItem(span, 0));
        double end = cJSON_GetNumberValue(cJSON_GetArrayItem(span, 1));
        require(dtype && strcmp(dtype, "F32") == 0 && end - start == (double)fields[i].bytes,
                entry->string, "its dtype or size is not the model's");
        require(start >= 0 && end <= (double)(size - sizeof length - length), path, "cut short");
        char *host = image + sizeof length + length + (size_t)start;
        CUDA(to_device ? cudaMemcpy(memory[i], host, fields[i].bytes, cudaMemcpyHostToDevice)
                       : cudaMemcpy(host, memory[i], fields[i].bytes, cudaMemcpyDeviceToHost));
        missing--;
    }
    require(!missing, path, "it lacks some of the model's weights");
    cJSON_Delete(header);
}

// Windows from all over the text, as gpt.py takes them.
static void upload_batch(const unsigned char *text, size_t size, int64_t step) {
    int i = find_field("text");
    int64_t rows = fields[i].shape[0], length = fields[i].shape[1];
    int64_t *tokens = malloc(fields[i].bytes), windows = (int64_t)size - length + 1;
    require(tokens && windows > 0, "the text", "it is shorter than the context");
    for (int64_t row = 0; row < rows; row++)
        for (int64_t at = 0; at < length; at++)
            tokens[row * length + at] = text[(step * rows + row) * 7919 % windows + at];
    CUDA(cudaMemcpy(memory[i], tokens, fields[i].bytes, cudaMemcpyHostToDevice));
    CUDA(cudaMemcpy(memory[find_field("seed")], &step, sizeof step, cudaMemcpyHostToDevice));
    free(tokens);
}

int main(int argc, char **argv) {
    require(argc >= 4 && argc <= 6, "usage", "train_gpt TEXT WEIGHTS TRAINED [STEPS [BATCH]]");
    const int64_t steps = argc > 4 ? strtoll(argv[4], NULL, 10) : 50;
    const gpt_sizes sizes = {argc > 5 ? strtoll(argv[5], NULL, 10) : 16};
    size_t text_size, weights_size;
    char *text = read_file(argv[1], &text_size), *weights = read_file(argv[2], &weights_size);

    static gpt_context gpt;
    static adamw_context adamw;
    require(gpt_load(&gpt) == GRAPHOPT_STUB_OK, "gpt", gpt.error);
    require(adamw_load(&adamw) == GRAPHOPT_STUB_OK, "adamw", adamw.error);
    require(gpt_describe(&sizes, fields) && adamw_describe(NULL, fields + gpt_field_count), "BATCH",
            "it is out of range");

    gpt_forward_inputs in;
    gpt_forward_outputs out;
    gpt_backward_inputs tangents;
    gpt_backward_outputs gradients;
    adamw_inputs state;
    adamw_outputs updated;
    for (int i = 0; i < N_FIELDS; i++) {
        if (i >= gpt_field_count)
            allocate(i, &state, &updated);
        else if (fields[i].backward)
            allocate(i, &tangents, &gradients);
        else
            allocate(i, &in, &out);
    }
    const float one = 1;
    CUDA(cudaMemcpy(memory[find_field("tangents_1")], &one, sizeof one, cudaMemcpyHostToDevice));
    exchange_weights(argv[2], weights, weights_size, 1);

    // The optimizer runs after the backward, so one workspace serves both.
    size_t bytes = gpt_workspace_bytes(&sizes);
    bytes = bytes > adamw_workspace_bytes(NULL) ? bytes : adamw_workspace_bytes(NULL);
    void *workspace;
    CUDA(cudaMalloc(&workspace, bytes));
    for (int64_t step = 0; step < steps; step++) {
        gpt_saved saved;
        float loss;
        upload_batch((unsigned char *)text, text_size, step);
        require(!gpt_forward(&gpt, &sizes, &in, &out, &saved, workspace, bytes, NULL) &&
                    !gpt_backward(&gpt, &saved, &tangents, &gradients, NULL),
                "gpt", gpt.error);
        require(!adamw_run(&adamw, NULL, &state, &updated, workspace, bytes, NULL), "adamw",
                adamw.error);
        CUDA(cudaMemcpy(&loss, out.output_0, sizeof loss, cudaMemcpyDeviceToHost));
        printf("step %lld: loss %.4f\n", (long long)step, loss);
    }

    exchange_weights(argv[2], weights, weights_size, 0);
    FILE *file = fopen(argv[3], "wb");
    require(file && fwrite(weights, 1, weights_size, file) == weights_size && fclose(file) == 0,
            argv[3], "cannot write it");
    adamw_unload(&adamw);
    gpt_unload(&gpt);
    free(weights);
    free(text);
    return 0;
}
