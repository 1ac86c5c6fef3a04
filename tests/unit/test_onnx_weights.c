// Initializers in every encoding, and external data.
#include "onnx_messages.h"

#include <fcntl.h>

static const OnnxTensor *initializer(uint64_t number, Bytes tensor) {
    return parse_model(MODEL(FIELD(number, tensor)))->graph.initializers;
}

static Tensor dense(Type type, int64_t size, Bytes data) {
    return onnx_tensor_dense(arena, initializer(5, vector(type, size, data)));
}

static void weights_in_memory_layout_are_not_copied(void) {
    const Bytes tensors[] = {vector(TYPE_F32, 2, FIELD(9, ARRAY(float, 1, 2))),
                             vector(TYPE_F32, 2, FIELD(4, ARRAY(float, 1, 2))),
                             vector(TYPE_F64, 1, FIELD(10, ARRAY(double, 3)))};
    for (size_t i = 0; i < COUNT_OF(tensors); i++) {
        const Bytes bytes = JOIN(integer(1, 2), FIELD(7, FIELD(5, tensors[i])));
        assert_ptr_equal(parse_model(bytes)->graph.initializers[0].tensor.data,
                         bytes.data + bytes.length - 8);
    }
}

static void typed_fields_are_decoded(void) {
    assert_tensor(dense(TYPE_F32, 3, JOIN(real(4, 1), FIELD(4, ARRAY(float, 2, 3)))), "float32[3]",
                  ARRAY(float, 1, 2, 3));
    assert_tensor(dense(TYPE_I16, 2, JOIN(integer(5, -300), integer(5, 7))), "int16[2]",
                  ARRAY(int16_t, -300, 7));
    assert_tensor(dense(TYPE_F16, 1, integer(5, 0xbc00)), "float16[1]", ARRAY(uint16_t, 0xbc00));
    assert_tensor(dense(TYPE_U32, 1, integer(11, UINT32_MAX)), "uint32[1]",
                  ARRAY(uint32_t, UINT32_MAX));
    assert_tensor(dense(TYPE_I64, 1, integer(7, INT64_MIN)), "int64[1]", ARRAY(int64_t, INT64_MIN));
    assert_tensor(dense(TYPE_BOOL, 2, FIELD(5, varint(256), varint(0))), "bool[2]",
                  LITERAL("\1\0"));
    assert_tensor(dense(TYPE_COMPLEX64, 1, FIELD(4, ARRAY(float, 1, 2))), "complex64[1]",
                  ARRAY(float, 1, 2));
    const String *strings = dense(TYPE_STRING, 2, JOIN(string(6, ""), string(6, "hi"))).data;
    assert_int_equal(strings[0].length, 0);
    assert_string_equal(strings[1].data, "hi");
}

static void narrow_types_stay_packed_until_asked_for(void) {
    const OnnxTensor *stored = initializer(5, vector(TYPE_I4, 3, FIELD(9, LITERAL("\x8f\x07"))));
    assert_null(stored->tensor.data);
    assert_int_equal(stored->packed.length, 2);
    assert_tensor(onnx_tensor_dense(arena, stored), "int4[3]", ARRAY(int8_t, -1, -8, 7));
    assert_tensor(dense(TYPE_U4, 2, integer(5, 0x8f)), "uint4[2]", ARRAY(uint8_t, 15, 8));
    assert_tensor(dense(TYPE_I2, 5, FIELD(9, LITERAL("\x1b\x02"))), "int2[5]",
                  ARRAY(int8_t, -1, -2, 1, 0, -2));
}

static void faulty_tensors_are_refused_without_taking_memory(void) {
    assert_refused(
        MODEL(FIELD(5, vector(TYPE_I32, INT64_C(1) << 37, integer(5, 1)))), ERROR_INPUT,
        "tensor 'w': int32[137438953472] takes 549755813888 bytes, but the file holds 4");
    assert_refused(MODEL(FIELD(5, vector(TYPE_STRING, INT32_MAX, NOTHING))), ERROR_INPUT,
                   "holds 0");
    assert_refused(MODEL(FIELD(5, vector(TYPE_F32, INT64_MAX, NOTHING))), ERROR_UNSUPPORTED,
                   "1 TiB");
    assert_refused(MODEL(FIELD(5, vector(TYPE_F32, -1, NOTHING))), ERROR_INPUT, "negative");
    assert_refused(MODEL(FIELD(5, vector(TYPE_COUNT, 0, NOTHING))), ERROR_UNSUPPORTED,
                   "element type");
    assert_refused(MODEL(FIELD(5, vector(TYPE_F32, 0, string(1, "1111111111111111")))),
                   ERROR_UNSUPPORTED, "rank 17");
}

static Bytes sparse(int64_t rows, Bytes indices) {
    return JOIN(FIELD(1, vector(TYPE_I8, 2, FIELD(9, LITERAL("\5\6")))), FIELD(2, indices),
                integer(3, rows), integer(3, 3));
}

static Bytes positions(uint64_t first, uint64_t second) {
    return vector(TYPE_I64, 2, FIELD(7, varint(first), varint(second)));
}

static void try_dense(void *stored) {
    onnx_tensor_dense(arena, stored);
}

static void sparse_tensors_are_checked_and_made_dense_on_request(void) {
    const Bytes expected = LITERAL("\0\5\0\0\0\6");
    assert_tensor(onnx_tensor_dense(arena, initializer(15, sparse(2, positions(1, 5)))),
                  "int8[2, 3]", expected);
    const Bytes pairs = JOIN(integer(1, 2), vector(TYPE_I64, 2, FIELD(7, LITERAL("\0\1\1\2"))));
    assert_tensor(onnx_tensor_dense(arena, initializer(15, sparse(2, pairs))), "int8[2, 3]",
                  expected);
    assert_refused(MODEL(FIELD(15, sparse(2, positions(1, 6)))), ERROR_INPUT, "out of range");
    assert_refused(MODEL(FIELD(15, sparse(2, positions(1, 1)))), ERROR_INPUT, "ascend");
    assert_refused(MODEL(FIELD(15, sparse(2, vector(TYPE_I64, 1, integer(7, 0))))), ERROR_INPUT,
                   "indices are int64[1]");
    const OnnxTensor *huge = initializer(15, sparse(INT64_C(1) << 36, positions(1, 5)));
    assert_null(huge->tensor.data);
    assert_fails(try_dense, (void *)huge, ERROR_UNSUPPORTED, "2 GiB");
}

static Bytes entry(const char *key, const char *value) {
    return FIELD(13, string(1, key), string(2, value));
}

// An initializer of four bytes.
static Bytes external(const char *name, const char *location, const char *offset) {
    return FIELD(5, vector(TYPE_U8, 4, integer(14, 1)), string(8, name),
                 entry("location", location), entry("offset", offset), entry("length", "4"));
}

static void external_data_is_found_beside_the_model_and_mapped_once(void) {
    save("in/a.bin", LITERAL("0123456789"));
    save("in/sub/b.bin", LITERAL("abcd"));
    save("a.bin", LITERAL("the wrong file"));
    save("in/m.onnx", MODEL(external("p", "a.bin", "5"), external("q", "sub/b.bin", "0"),
                            external("r", "./sub/../a.bin", "2")));
    const OnnxModel *model = onnx_read_file(arena, "in/m.onnx");
    const OnnxTensor *tensors = model->graph.initializers;
    assert_tensor(tensors[0].tensor, "uint8[4]", LITERAL("5678"));
    assert_tensor(tensors[1].tensor, "uint8[4]", LITERAL("abcd"));
    assert_ptr_equal((char *)tensors[2].tensor.data + 3, tensors[0].tensor.data);
    assert_int_equal(model->external_count, 2);
    assert_int_equal(model->external[0].length, 7);
}

static void external_data_may_lie_past_4_gib(void) {
    const int file = open("big.bin", O_WRONLY | O_CREAT, 0600);
    assert_int_equal(pwrite(file, "tail", 4, 5000000000), 4);
    close(file);
    const Bytes bytes = MODEL(external("w", "big.bin", "5000000000"));
    assert_tensor(onnx_read_bytes(arena, bytes, "m", ".")->graph.initializers[0].tensor, "uint8[4]",
                  LITERAL("tail"));
}

static void try_path(void *path) {
    onnx_read_file(arena, path);
}

static void assert_location_refused(const char *location, const char *offset, const char *words) {
    save("in/m.onnx", MODEL(external("w", location, offset)));
    assert_fails(try_path, "in/m.onnx", ERROR_INPUT, words);
}

static void faulty_external_data_is_refused(void) {
    save("in/a.bin", LITERAL("012345"));
    save("in/pointer.bin", LITERAL("version https://git-lfs.github.com/spec/v1\n"));
    save("inner/a.bin", LITERAL("012345"));
    assert_int_equal(symlink("../inner/a.bin", "in/link.bin"), 0);
    assert_int_equal(symlink("../inner", "in/folder"), 0);
    assert_location_refused("b.bin", "0",
                            "tensor 'w': cannot open its external data file in/b.bin");
    assert_location_refused("a.bin", "3", "too short");
    assert_location_refused("a.bin", "18446744073709551615", "too short");
    assert_location_refused("a.bin", "-1", "not a number");
    assert_location_refused("", "0", "no location");
    assert_location_refused(".", "0", "not a regular file");
    assert_location_refused("pointer.bin", "0", "git lfs pull");
    assert_location_refused("../inner/a.bin", "0", "leaves the model's folder");
    assert_location_refused("link.bin", "0", "link that leaves");
    assert_location_refused("folder/a.bin", "0", "link that leaves");
    char here[4096];
    assert_non_null(getcwd(here, sizeof here));
    assert_location_refused(path_join(arena, here, "in/a.bin"), "0", "absolute");
    assert_refused(MODEL(external("w", "a.bin", "0")), ERROR_INPUT, "read from memory");
    assert_refused(MODEL(FIELD(5, vector(TYPE_U8, 4, integer(14, 1)), entry("location", "a.bin"),
                               entry("length", "5"))),
                   ERROR_INPUT, "has the length 5");
}

static void a_hugging_face_snapshot_of_links_reads(void) {
    save("blobs/1", MODEL(external("w", "m.data", "0")));
    save("blobs/2", LITERAL("data"));
    make_directories(arena, "snapshots/main", 0777);
    assert_int_equal(symlink("../../blobs/1", "snapshots/main/m.onnx"), 0);
    assert_int_equal(symlink("../../blobs/2", "snapshots/main/m.data"), 0);
    assert_tensor(onnx_read_file(arena, "snapshots/main/m.onnx")->graph.initializers[0].tensor,
                  "uint8[4]", LITERAL("data"));
}

static Digest digest_with(const char *name, Bytes data) {
    save("a.bin", data);
    Hasher hasher = hasher_start();
    onnx_digest(onnx_read_bytes(arena, MODEL(external(name, "a.bin", "1")), "m", "."), &hasher);
    return hasher_finish(&hasher);
}

static void the_digest_covers_the_model_and_the_external_bytes_in_use(void) {
    const Digest first = digest_with("w", LITERAL("012345"));
    const Digest unused = digest_with("w", LITERAL("x1234x"));
    const Digest used = digest_with("w", LITERAL("0123x5"));
    const Digest renamed = digest_with("v", LITERAL("012345"));
    assert_string_equal(first.hex, unused.hex);
    assert_string_not_equal(first.hex, used.hex);
    assert_string_not_equal(first.hex, renamed.hex);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED(weights_in_memory_layout_are_not_copied),
        SANDBOXED(typed_fields_are_decoded),
        SANDBOXED(narrow_types_stay_packed_until_asked_for),
        SANDBOXED(faulty_tensors_are_refused_without_taking_memory),
        SANDBOXED(sparse_tensors_are_checked_and_made_dense_on_request),
        SANDBOXED(external_data_is_found_beside_the_model_and_mapped_once),
        SANDBOXED(external_data_may_lie_past_4_gib),
        SANDBOXED(faulty_external_data_is_refused),
        SANDBOXED(a_hugging_face_snapshot_of_links_reads),
        SANDBOXED(the_digest_covers_the_model_and_the_external_bytes_in_use),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
