// The webdataset reader: neighbouring members of a tar file that share a name up to its first dot
// are one sample, and the rest of a name is the member's field: "a.left.jpg" is a's "left.jpg".
#include "base/text.h"
#include "formats/number.h"
#include "formats/tensor_file.h"
#include "pipeline/readers/folder.h"
#include "pipeline/readers/tar.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

enum { DATA, LABEL, MOST_FIELDS = 256, MOST_LISTED = 20 };

typedef struct {
    TarPlace place;
    size_t field;
} Member;

typedef struct {
    const char *key;
    size_t shard, first_member;
} Group;

typedef struct {
    Shards shards;
    VECTOR(Group) groups;
    VECTOR(Member) members;
    size_t field_end; // Among the outputs.
} TarReader;

static const char *last_extension(const char *field) {
    const char *dot = strrchr(field, '.');
    return dot ? dot + 1 : field;
}

static bool is_kind(const char *field, const char *extensions) {
    return word_index(extensions, last_extension(field)) >= 0;
}

#define INTEGERS "cls cls2 index inx id"
#define TEXTS "txt text transcript json"

#define FOR_PLAIN_IMAGES "if each image is a sample, use the image_tar reader"

static void list_field(Text *list, const Instance *instance, size_t field, size_t place) {
    if (place < MOST_LISTED)
        text_printf(list, "%s%s", place ? ", " : "",
                    printable(list->arena, instance->outputs.items[field]->name));
    else if (place == MOST_LISTED)
        text_put(list, " and so on");
}

static const char *all_fields(const Instance *instance, Arena *arena) {
    Text list = {.arena = arena};
    for (size_t i = LABEL + 1; i < ((const TarReader *)instance->self)->field_end; i++)
        list_field(&list, instance, i, i - LABEL - 1);
    return text_string(&list);
}

static size_t field_of(Instance *instance, Arena *scratch, const char *extension) {
    TarReader *reader = instance->self;
    // The reader's own outputs keep their names.
    char *name =
        arena_printf(scratch, word_index("data label", extension) < 0 ? "%s" : "%s_", extension);
    for (char *c = name; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    size_t field = LABEL + 1;
    while (field < instance->outputs.count &&
           strcmp(instance->outputs.items[field]->name, name) != 0)
        field++;
    if (field == MOST_FIELDS)
        REFUSE_SPEC(instance,
                    "a sample's name ends at its first dot, which leaves over %d fields: "
                    "%s; " FOR_PLAIN_IMAGES,
                    MOST_FIELDS, all_fields(instance, scratch));
    if (field == instance->outputs.count)
        add_output(instance, name)->is_file = !is_kind(name, INTEGERS " " TEXTS " npy");
    reader->field_end = instance->outputs.count;
    return field;
}

// WebDataset keeps names such as __meta__, at the top, for what is no sample.
static bool is_passed_over(Arena *scratch, const char *path) {
    const size_t top = strcspn(path, "./");
    return (top >= 4 && !strncmp(path, "__", 2) && !strncmp(path + top - 2, "__", 2)) ||
           is_litter(path_name(path)) || strstr(arena_printf(scratch, "/%s", path), "/__MACOSX/") ||
           word_index("README LICENSE LICENCE COPYING NOTICE", path_name(path)) >= 0;
}

static void add_member(Instance *instance, size_t shard, const TarListing *listing,
                       const TarNode *member) {
    Arena *arena = instance->settings.arena, *scratch = listing->nodes.arena;
    TarReader *reader = instance->self;
    const TarNode *file = tar_follow(listing, member);
    if ((file && file->kind == TAR_FOLDER) || is_passed_over(scratch, member->path))
        return;
    const char *name = member->name + (strncmp(member->name, "./", 2) == 0 ? 2 : 0);
    const char *dot = strchr(path_name(name), '.'), *path = reader->shards.paths.items[shard];
    if (!file || !dot)
        REFUSE_SPEC(instance, "%s: the member %s %s", printable(arena, path),
                    printable(arena, name),
                    file ? "has no extension to name its field; give it one, or move it into a "
                           "folder __meta__"
                         : "is a link to what the tar does not hold; pack it with tar "
                           "--dereference");
    const size_t length = (size_t)(dot - name), field = field_of(instance, scratch, dot + 1);
    const Group *last =
        reader->groups.count ? &reader->groups.items[reader->groups.count - 1] : NULL;
    if (!last || last->shard != shard || strlen(last->key) != length ||
        memcmp(last->key, name, length) != 0)
        PUSH(arena, &reader->groups,
             (Group){arena_string(arena, name, length), shard, reader->members.count});
    last = &reader->groups.items[reader->groups.count - 1];
    for (size_t i = last->first_member; i < reader->members.count; i++)
        if (reader->members.items[i].field == field)
            REFUSE_SPEC(instance, "%s: the sample %s has the field %s twice; remove or rename one",
                        printable(arena, path), printable(arena, last->key),
                        printable(arena, instance->outputs.items[field]->name));
    PUSH(arena, &reader->members, (Member){file->place, field});
}

static void create(Instance *instance) {
    const Settings *settings = &instance->settings;
    TarReader *reader = instance->self = NEW(settings->arena, TarReader);
    reader->shards = shards_of(settings);
    add_output(instance, "data")->is_file = true;
    add_output(instance, "label");
    for (size_t shard = 0; shard < reader->shards.paths.count; shard++) {
        Arena *scratch = arena_child(settings->arena);
        watch_file(instance, reader->shards.paths.items[shard]);
        const TarListing listing = tar_list(&reader->shards, scratch, shard);
        for (size_t i = 0; i < listing.members.count; i++)
            add_member(instance, shard, &listing, &listing.members.items[i]);
        arena_free(scratch);
    }
    instance->sample_count = (int64_t)reader->groups.count;
    instance->keys_are_files = true;
}

static size_t members_end(const TarReader *reader, int64_t index) {
    return (size_t)index + 1 < reader->groups.count ? reader->groups.items[index + 1].first_member
                                                    : reader->members.count;
}

static const char *fields_of(const Instance *instance, Arena *arena, int64_t index) {
    const TarReader *reader = instance->self;
    const size_t first = reader->groups.items[index].first_member;
    Text list = {.arena = arena};
    for (size_t i = first; i < members_end(reader, index); i++)
        list_field(&list, instance, reader->members.items[i].field, i - first);
    return text_string(&list);
}

static const char *origin(const Instance *instance, Arena *arena, int64_t index) {
    const TarReader *reader = instance->self;
    const Group *group = &reader->groups.items[index];
    return arena_printf(arena, "%s, sample %s",
                        printable(arena, reader->shards.paths.items[group->shard]),
                        printable(arena, group->key));
}

// "data" stands for a sample's image, and "label" for its class. Returns how many members fit. A
// WebP is the image only where there is no other, as it is often a small copy of that.
static int find_member(const Instance *instance, int64_t index, size_t output,
                       const Member **found) {
    const TarReader *reader = instance->self;
    const Member *webp = NULL;
    int count = 0;
    for (size_t i = reader->groups.items[index].first_member; i < members_end(reader, index); i++) {
        const Member *member = &reader->members.items[i];
        const char *field = instance->outputs.items[member->field]->name;
        if (output == member->field || (output == DATA && word_index("jpg jpeg png", field) >= 0) ||
            (output == LABEL && word_index("cls", field) >= 0)) {
            *found = member;
            count++;
        } else if (output == DATA && !strcmp(field, "webp")) {
            webp = member;
        }
    }
    if (count || !webp)
        return count;
    *found = webp;
    return 1;
}

static void prepare(Instance *instance) {
    Arena *arena = instance->settings.arena;
    for (size_t output = DATA; output <= LABEL; output++) {
        const Port *port = instance->outputs.items[output];
        bool exists = false;
        for (int64_t i = 0; port->slot >= 0 && i < instance->sample_count; i++) {
            const int count = find_member(instance, i, output, &(const Member *){NULL});
            if (count > 1)
                REFUSE_SPEC(instance,
                            "its \"data\" is used, but %s has several images among its fields: %s; "
                            "name one of them, or " FOR_PLAIN_IMAGES,
                            origin(instance, arena, i), fields_of(instance, arena, i));
            exists |= count;
        }
        if (port->slot >= 0 && !exists)
            REFUSE_SPEC(
                instance,
                "its \"%s\" is used, but no sample has the field %s. A field is all after a "
                "name's first dot, and these are: %s; name one of them, or " FOR_PLAIN_IMAGES,
                port->name, output == DATA ? "jpg, jpeg, png or webp" : "cls",
                all_fields(instance, arena));
    }
}

static void put_member(Sample *sample, size_t output, const Member *member) {
    Arena *arena = sample->arena;
    const TarReader *reader = sample->instance->self;
    const Port *port = sample->instance->outputs.items[output];
    char *bytes =
        datum_shape(arena, port->is_file ? sample_output(sample, output) : sample->scratch, TYPE_U8,
                    1, &(int64_t){member->place.size});
    tar_read(&reader->shards, arena, reader->groups.items[sample->index].shard, member->place,
             bytes);
    String text = {bytes, member->place.size};
    if (port->is_file)
        return;
    if (is_kind(port->name, "npy")) {
        const Tensor tensor = tensor_file_parse(
            arena, (Bytes){(unsigned char *)bytes, member->place.size}, port->name);
        put_tensor(sample, output, &tensor);
    } else if (is_kind(port->name, TEXTS)) {
        put_string(sample, output, text);
    } else {
        Number number;
        while (text.length && isspace((unsigned char)text.data[text.length - 1]))
            text.length--;
        if (!parse_number(text, '.', 0, &number) || !number.is_integer)
            REFUSE_SAMPLE(sample, "its \"%s\" is '%s', not a whole number",
                          printable(arena, port->name),
                          printable(arena, arena_string(arena, text.data, text.length)));
        put_integer(sample, output, number.integer);
    }
}

static void run(Sample *sample) {
    const Instance *instance = sample->instance;
    for (size_t i = 0; i < instance->outputs.count; i++) {
        const Port *port = instance->outputs.items[i];
        if (port->slot < 0 || port->is_annotation)
            continue;
        const Member *member = NULL;
        find_member(instance, sample->index, i, &member);
        if (!member)
            REFUSE_SAMPLE(sample,
                          "it has no member for \"%s\", only for %s; a sample's members must be "
                          "neighbours, as tar --sort=name makes them",
                          printable(sample->arena, port->name),
                          fields_of(instance, sample->arena, sample->index));
        put_member(sample, i, member);
    }
}

static const char *key(const Instance *instance, Arena *arena, int64_t index) {
    const TarReader *reader = instance->self;
    const Group *group = &reader->groups.items[index];
    return path_join(arena, path_name(reader->shards.paths.items[group->shard]), group->key);
}

static void identify(const Instance *instance, Arena *arena, Hasher *hasher) {
    (void)arena;
    const TarReader *reader = instance->self;
    for (size_t i = 0; i < reader->groups.count; i++)
        hasher_add_string(hasher, reader->groups.items[i].key);
    for (size_t i = 0; i < reader->members.count; i++) {
        char size[16];
        snprintf(size, sizeof size, "%" PRIu32, reader->members.items[i].place.size);
        hasher_add_string(hasher, size);
    }
}

const OperatorKind webdataset_kind = {"webdataset",
                                      "path",
                                      0,
                                      create,
                                      run,
                                      .parses = true,
                                      .prepare = prepare,
                                      .key = key,
                                      .origin = origin,
                                      .identify = identify};
